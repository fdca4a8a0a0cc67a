"""What the hub and the S3 server share: a way to count, slow, stop and spoil what they send."""

import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

Files = Mapping[str, bytes | Path]
CHUNK_BYTES = 64 * 1024


class Outflow:
    def __init__(self) -> None:
        self.sent = 0
        self.last_sent_at = 0.0  # on the clock of time.monotonic()
        self.bytes_per_second: float | None = None  # for each connection
        self.stop_at: int | None = None  # Nothing more is sent once `sent` has reached this.
        self.corrupt = False  # Changes the last byte of each large chunk.
        self._lock = threading.Lock()

    def admit(self, chunk: bytes) -> bytes:
        """Waits until the chunk may be sent."""
        while True:
            with self._lock:
                if self.stop_at is None or self.sent < self.stop_at:
                    self.sent += len(chunk)
                    break
            time.sleep(0.02)
        if rate := self.bytes_per_second:
            time.sleep(len(chunk) / rate)
        self.last_sent_at = time.monotonic()
        return chunk[:-1] + bytes([chunk[-1] ^ 1]) if self.corrupt and len(chunk) > 16384 else chunk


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
