"""Named keys, from a mounted Secret."""

import contextlib
import hashlib
import hmac
from collections.abc import Mapping
from pathlib import Path

from aiohttp import web


def read_secret(folder: Path) -> dict[str, str]:
    """A Secret's entries without the white space that editors and `echo` add. Empty entries are left out."""
    entries = {}
    for path in sorted(folder.glob("*")):
        # Besides the entries, the kubelet keeps folders here, and for a moment a link to an entry that was removed.
        with contextlib.suppress(IsADirectoryError, FileNotFoundError):
            entries[path.name] = path.read_text("utf-8-sig", "surrogateescape").strip()
    return {name: value for name, value in entries.items() if value}


class Keys:
    def __init__(self, entries: Mapping[str, str]) -> None:
        """An entry has one key on each line."""
        self.names = frozenset(entries)
        self._digests = []
        for name, lines in entries.items():
            self._digests += [(name, _digest(line.strip())) for line in lines.split("\n") if line.strip()]

    def __len__(self) -> int:
        return len(self.names)

    def name_of(self, request: web.BaseRequest) -> str | None:
        """The name of the request's key. It takes the same time whichever key matches, and however nearly."""
        scheme, _, key = request.headers.get("Authorization", "").partition(" ")
        digest = _digest(key.strip() if scheme.lower() == "bearer" else request.headers.get("X-Api-Key", ""))
        matches = [name for name, known in self._digests if hmac.compare_digest(digest, known)]
        return matches[0] if matches else None


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogateescape")).digest()
