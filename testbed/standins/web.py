"""Just enough HTTP for the stand-ins. It uses the standard library alone, so that they start at once."""

import http.client
import json
import os
import select
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

Json = dict[str, Any]


class Request(NamedTuple):
    method: str
    path: str
    query: dict[str, str]
    body: bytes
    connection: socket.socket
    headers: dict[str, str]  # with names in lower case

    def hung_up(self) -> bool:
        """Whether the client has closed its connection."""
        poll = select.poll()
        poll.register(self.connection, select.POLLRDHUP)
        return bool(poll.poll(0))

    def json(self) -> Json:
        body: Json = json.loads(self.body or b"{}")
        return body


class Reply(NamedTuple):
    status: int = 200
    body: Json | bytes | Iterator[bytes] = b""  # an iterator is streamed
    content_type: str = "application/json"
    sent: Callable[[], None] = lambda: None  # called after the last byte, or when the client has gone


NOT_FOUND = Reply(404, {"detail": "Not Found"})


def field(request: Request, name: str) -> Any:
    """A field of the body, or None if it has none or is not a JSON object."""
    try:
        return request.json().get(name)
    except (ValueError, AttributeError):
        return None


def listen(port: int, host: str = "0.0.0.0") -> socket.socket:
    """Without SO_REUSEPORT, so that a port that is given out twice is a crash."""
    return socket.create_server((host, port), backlog=512)


def serve(listener: socket.socket, answer: Callable[[Request], Reply]) -> None:
    """Answers in the background."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def respond(self) -> None:
            url = urlsplit(self.path)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {name.lower(): value for name, value in self.headers.items()}
            reply = answer(Request(self.command, url.path, dict(parse_qsl(url.query)), body, self.connection, headers))
            try:
                _send(self, reply)
            except ConnectionError:
                self.close_connection = True
            finally:
                reply.sent()

        do_GET = do_POST = do_PUT = do_DELETE = respond

        def log_message(self, format: str, *args: Any) -> None:
            """Probes would bury the lines that matter."""

    server = socketserver.ThreadingTCPServer(listener.getsockname(), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket, server.daemon_threads = listener, True
    threading.Thread(target=server.serve_forever, args=[60], daemon=True).start()


def _send(handler: BaseHTTPRequestHandler, reply: Reply) -> None:
    body = json.dumps(reply.body).encode() if isinstance(reply.body, dict) else reply.body
    handler.send_response(reply.status)
    handler.send_header("Content-Type", reply.content_type)
    if handler.close_connection:
        handler.send_header("Connection", "close")
    if isinstance(body, bytes):
        handler.send_header("Content-Length", str(len(body)))
        handler.end_headers()
        handler.wfile.write(body)
        return
    handler.send_header("Transfer-Encoding", "chunked")
    handler.end_headers()
    for chunk in body:
        handler.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
    handler.wfile.write(b"0\r\n\r\n")


def call(method: str, url: str, body: bytes = b"", timeout: float | None = None) -> tuple[int, bytes, str]:
    """The status, the whole body and its type. Raises OSError if there is no complete answer."""
    parts = urlsplit(url)
    proxy = os.environ.get("http_proxy")  # Miles calls with httpx, which obeys it.
    connection = http.client.HTTPConnection(urlsplit(proxy or url).netloc, timeout=timeout)
    try:
        target = url if proxy else f"{parts.path}?{parts.query}".removesuffix("?")
        connection.request(method, target, body or None, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read(), response.getheader("Content-Type", "text/plain")
    except http.client.HTTPException as error:
        raise OSError(f"{url}: {error!r}") from error
    finally:
        connection.close()
