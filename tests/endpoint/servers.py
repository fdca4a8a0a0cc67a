"""A router that does what each test tells it to, and a plain client."""

import contextlib
import http.client
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from testbed.cluster.control_plane import free_port

KEY = "sk-alices-key"
CHAT = "/v1/chat/completions"


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        router = self.server
        script = router.scripts.pop(0) if router.scripts else router.default
        router.requests.append(Received(self))
        with contextlib.suppress(ConnectionError):
            script(self)

    do_GET = do_PUT = do_DELETE = do_POST

    def log_message(self, *_):
        pass

    def answer(self, status=200, body=b'{"answer": 42}', **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def begin_stream(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def stream(self, *chunks):
        self.begin_stream()
        for data in (*chunks, b""):
            self.chunk(data)

    def hang_up(self):
        self.close_connection = True

    def wait_for_hang_up(self):
        self.close_connection = True
        with contextlib.suppress(ConnectionError):
            self.connection.recv(1)
        self.server.hang_ups.append(self.path)


def no_engine(exchange):
    """What vllm-router answers while it has no engine."""
    exchange.answer(503, b"No available workers (all circuits open or unhealthy)", Content_Type="text/plain")


class Received:
    def __init__(self, exchange):
        self.path, self.headers, self.body = exchange.path, exchange.headers, exchange.body
        self.client = exchange.client_address


class Router(ThreadingHTTPServer):
    """Each request takes the next of `scripts`, or else `default`. A script is a function of an Exchange."""

    request_queue_size = 256

    def __init__(self, port=None):
        super().__init__(("127.0.0.1", port or free_port()), Exchange)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.hang_ups, self.scripts, self.default = [], [], [], Exchange.answer
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def connect(replica):
    return http.client.HTTPConnection("127.0.0.1", replica.port, timeout=180)


def send(connection, body=None, path=CHAT, method="POST", key=KEY, **headers):
    data = body if isinstance(body, bytes) else json.dumps(body or {"model": "m"}).encode()
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    authorization = {"Authorization": f"Bearer {key}"} if key is not None else {}
    connection.request(method, path, data if method != "GET" else None, authorization | headers)
    return connection


def ask(replica, *args, **options):
    """The response, with its whole body as `data`."""
    with contextlib.closing(send(connect(replica), *args, **options)) as connection:
        response = connection.getresponse()
        response.data = response.read()
    return response


def error_of(response):
    body = response.data if hasattr(response, "data") else response.read()
    return response.status, json.loads(body)["error"]["code"]


def raw(replica, data):
    """Sends bytes that no HTTP client would, and returns the open socket."""
    sock = socket.create_connection(("127.0.0.1", replica.port), timeout=30)
    sock.sendall(data)
    return sock


def head(path=CHAT, **headers):
    lines = [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([f"POST {path} HTTP/1.1", "Host: x", f"Authorization: Bearer {KEY}", *lines, "", ""]).encode()


def response_on(sock):
    response = http.client.HTTPResponse(sock)
    response.begin()
    return response
