"""Answers other nodes. A caller with this pod's key gets its model and its compile cache, and nothing else."""

import contextlib
import hmac
import logging
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

import msgspec

from workerpool.weights.cache import CacheEntry
from workerpool.weights.peers import archive, calls, machine, offer

UPLOADS = 16  # A caller beyond these turns to another node, which is what spreads a model out.
log = logging.getLogger(__name__)


class PeerAnswers:
    def __init__(
        self, key: str, model: Callable[[], CacheEntry | None], compiled: Callable[[], CacheEntry | None]
    ) -> None:
        self._key, self._model, self._compiled = key, model, compiled
        self._uploads = threading.Semaphore(UPLOADS)

    def answer(self, request: BaseHTTPRequestHandler, keep_open: Callable[[], None]) -> None:
        """`keep_open` is called before an upload, which may take long."""
        given = request.headers.get("Authorization", "").encode()
        if not self._key or not hmac.compare_digest(given, calls.authorization(self._key).encode()):
            return _begin(request, 401)

        url = urlsplit(request.path)
        route, query = url.path.removeprefix(calls.PREFIX), dict(parse_qsl(url.query))
        entry = self._compiled() if route in (calls.MACHINE, calls.COMPILED) else self._model()
        if not entry or entry.name != query.get("entry"):
            return _begin(request, 404)

        match route:
            case calls.OFFER:
                self._send_signed(request, msgspec.json.encode(offer.of(entry)))
            case calls.LISTING:
                self._send_signed(request, msgspec.json.encode(offer.listing(entry)))
            case calls.MACHINE:
                self._send_signed(request, machine.kind().encode())
            case calls.FILE:
                self._send_span(request, entry, query, keep_open)
            case calls.COMPILED:
                keep_open()
                self._send_compiled(request, entry)
            case _:
                _begin(request, 404)
        return None

    def _send_signed(self, request: BaseHTTPRequestHandler, body: bytes) -> None:
        _begin(request, 200, {"Content-Length": str(len(body)), calls.SIGNATURE: calls.signature(self._key, body)})
        request.wfile.write(body)

    def _send_span(
        self, request: BaseHTTPRequestHandler, entry: CacheEntry, query: dict[str, str], keep_open: Callable[[], None]
    ) -> None:
        try:
            start, end = int(query["start"]), int(query["end"])
            if not 0 <= start < end:
                raise ValueError
            file = offer.open_span(entry, query["name"], (start, end))
        except (KeyError, ValueError, OSError):
            return _begin(request, 404)

        with file, self._upload(0) as admitted:
            if not admitted:
                return _begin(request, 503)
            keep_open()
            _begin(request, 200, {"Content-Length": str(end - start)})
            request.connection.sendfile(file, start, end - start)
        return None

    def _send_compiled(self, request: BaseHTTPRequestHandler, entry: CacheEntry) -> None:
        with self._upload(request.timeout or 0) as admitted:
            if not admitted:
                return _begin(request, 503)
            _begin(request, 200)
            try:
                archive.send(entry.folder, self._key, request.wfile.write)
            except (OSError, ValueError) as error:
                log.warning("Could not give %s the compile cache: %s", request.client_address[0], error)
        return None

    @contextlib.contextmanager
    def _upload(self, wait_seconds: float) -> Iterator[bool]:
        admitted = self._uploads.acquire(timeout=wait_seconds)
        try:
            yield admitted
        finally:
            if admitted:
                self._uploads.release()


def _begin(request: BaseHTTPRequestHandler, status: int, headers: dict[str, str] | None = None) -> None:
    request.send_response(status)
    for name, value in (headers or {}).items():
        request.send_header(name, value)
    request.end_headers()
