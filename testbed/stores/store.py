"""What the hub and the S3 server share: a way to count, slow, stop and spoil what they send."""

import contextlib
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

Files = Mapping[str, bytes | Path]
CHUNK_BYTES = 64 * 1024


class Server(socketserver.ThreadingTCPServer):
    request_queue_size = 128  # A download opens many connections at once.


class Outflow:
    def __init__(self) -> None:
        self.sent = 0
        self.last_sent_at = 0.0  # on the clock of time.monotonic()
        self.bytes_per_second: float | None = None  # for each connection
        self.total_bytes_per_second: float | None = None  # for all together
        self._free_at = 0.0
        self.stop_at: int | None = None  # Nothing more is sent once `sent` has reached this.
        self.corrupt = False  # Changes the last byte of each large chunk.
        self._lock = threading.Lock()

    def admit(self, chunk: bytes, receiver: socket.socket | None = None) -> bytes:
        """Waits until the chunk may be sent. It is not counted if the receiver goes away while all is stopped."""
        while True:
            with self._lock:
                if self.stop_at is None or self.sent < self.stop_at:
                    self.sent += len(chunk)
                    due = self._due(len(chunk))
                    break
            time.sleep(0.02)
            with contextlib.suppress(BlockingIOError):
                if receiver and not receiver.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT):
                    raise ConnectionResetError
        time.sleep(max(due - time.monotonic(), 0))
        self.last_sent_at = time.monotonic()
        return chunk[:-1] + bytes([chunk[-1] ^ 1]) if self.corrupt and len(chunk) > 16384 else chunk

    def _due(self, size: int) -> float:
        now = time.monotonic()
        if self.total_bytes_per_second:
            self._free_at = max(self._free_at, now) + size / self.total_bytes_per_second
        return max(self._free_at, now + size / self.bytes_per_second if self.bytes_per_second else now)


def relay(client: socket.socket, port: int, outflow: Outflow) -> None:
    """Passes a connection on to a port of the loopback, and what comes back through the outflow."""
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
        threading.Thread(target=_copy, args=[client, server, bytes], daemon=True).start()
        _copy(server, client, outflow.admit)


def _copy(source: socket.socket, target: socket.socket, admit: Callable[[bytes], bytes]) -> None:
    with contextlib.suppress(OSError):
        while chunk := source.recv(CHUNK_BYTES):
            target.sendall(admit(chunk))
        target.shutdown(socket.SHUT_WR)


def chunks(content: bytes | Path, start: int = 0) -> Iterator[bytes]:
    if isinstance(content, bytes):
        yield from (content[offset : offset + CHUNK_BYTES] for offset in range(start, len(content), CHUNK_BYTES))
        return
    with content.open("rb") as file:
        file.seek(start)
        yield from iter(lambda: file.read(CHUNK_BYTES), b"")


def secret(name: str, variables: Mapping[str, str]) -> dict[str, Any]:
    """A manifest for `weights.secret`."""
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": dict(variables)}
