"""The container's HTTP API. It uses the standard library, since every engine's pod pays for what is imported here."""

import hmac
import socket
import socketserver
import threading
from http.server import BaseHTTPRequestHandler
from typing import Any

import msgspec

from workerpool.api.downloads import READY_PATH, STATE_PATH, Source, locate
from workerpool.weights.holdings import HeldSources

MAX_BODY_BYTES = 2**20


def serve(holdings: HeldSources, port: int, token: str) -> None:
    """Answers in the background."""

    class DownloadsHandler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            if self.path == READY_PATH:
                self._answer(200 if holdings.ready() else 503, {})
            elif self._admit():
                self._answer(200, holdings.downloads())

        def do_PUT(self) -> None:
            if not self._admit():
                return
            try:
                sources = self._read_sources()
            except ValueError as error:
                self._answer(400, {"error": str(error)})
            else:
                holdings.set_adapters(sources)
                self._answer(200, holdings.downloads())

        def _admit(self) -> bool:
            given = self.headers.get("Authorization", "").encode()
            if self.path != STATE_PATH:
                self._answer(404, {"error": "no such path"})
            elif not token or not hmac.compare_digest(given, f"Bearer {token}".encode()):
                self._answer(401, {"error": "the bearer token is missing or wrong"})
            else:
                return True
            return False

        def _read_sources(self) -> list[Source]:
            length = int(self.headers.get("Content-Length", 0))
            if not 0 <= length <= MAX_BODY_BYTES:
                raise ValueError(f"Content-Length: must be at most {MAX_BODY_BYTES}")
            sources = msgspec.json.decode(self.rfile.read(length), type=list[Source])
            for index, source in enumerate(sources):
                try:
                    locate(source.path)
                except ValueError as error:
                    raise ValueError(f"[{index}].path: {error}") from error
            return sources

        def _answer(self, status: int, body: object) -> None:
            data = msgspec.json.encode(body)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, format: str, *args: Any) -> None:
            """Probes would bury the lines that matter."""

    both = socket.has_dualstack_ipv6()
    listener = socket.create_server(("", port), family=socket.AF_INET6 if both else socket.AF_INET, dualstack_ipv6=both)
    server = socketserver.ThreadingTCPServer(("", port), DownloadsHandler, bind_and_activate=False)
    server.socket.close()
    server.socket, server.daemon_threads = listener, True
    threading.Thread(target=server.serve_forever, args=[3600], daemon=True).start()
