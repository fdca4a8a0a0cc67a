"""The container's HTTP API. It uses the standard library, since every engine's pod pays for what is imported here."""

import hmac
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler
from typing import Any

import msgspec

from workerpool.api.downloads import PEERS_PATH, READY_PATH, STATE_PATH, Peers, Source, locate, peer_key
from workerpool.weights.holdings import HeldSources
from workerpool.weights.listener import Listener
from workerpool.weights.peers import calls
from workerpool.weights.peers.answers import PeerAnswers

MAX_BODY_BYTES = 2**20


def serve(holdings: HeldSources, port: int, token: str, pod_uid: str) -> None:
    """Answers in the background. Without the pod's UID, it answers no peer."""
    key = peer_key(token, pod_uid) if token and pod_uid else ""
    to_peers = PeerAnswers(key, holdings.model_entry, lambda: holdings.compile_entry)

    class DownloadsHandler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            if self.path == READY_PATH:
                self._answer(200 if holdings.ready() else 503, {})
            elif self.path.startswith(calls.PREFIX):
                to_peers.answer(self, partial(server.keep_open, self.connection))
            elif self._admit(STATE_PATH):
                self._answer(200, holdings.downloads())

        def do_PUT(self) -> None:
            if not self._admit(STATE_PATH, PEERS_PATH):
                return
            try:
                if self.path == PEERS_PATH:
                    holdings.set_peers(msgspec.json.decode(self._read_body(), type=Peers))
                else:
                    holdings.set_adapters(self._read_sources())
            except ValueError as error:
                self._answer(400, {"error": str(error)})
            else:
                self._answer(200, holdings.downloads())

        def _admit(self, *paths: str) -> bool:
            given = self.headers.get("Authorization", "").encode()
            if self.path not in paths:
                self._answer(404, {"error": "no such path"})
            elif not token or not hmac.compare_digest(given, f"Bearer {token}".encode()):
                self._answer(401, {"error": "the bearer token is missing or wrong"})
            else:
                return True
            return False

        def _read_body(self) -> bytes:
            length = int(self.headers.get("Content-Length", 0))
            if not 0 <= length <= MAX_BODY_BYTES:
                raise ValueError(f"Content-Length: must be at most {MAX_BODY_BYTES}")
            return self.rfile.read(length)

        def _read_sources(self) -> list[Source]:
            sources = msgspec.json.decode(self._read_body(), type=list[Source])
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

    server = Listener(port, DownloadsHandler)
    threading.Thread(target=server.serve_forever, args=[3600], daemon=True).start()
