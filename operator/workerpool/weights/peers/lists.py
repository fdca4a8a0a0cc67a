"""The peers that the operator has named. They are kept in a file, since any pod on the node may be the one to copy."""

import contextlib
import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from workerpool.api.downloads import Peer
from workerpool.weights.cache import CacheEntry

FRESH_SECONDS = 10  # The operator repeats a list every 2 s, so an older one is from an earlier start.


def of_weights(entry: CacheEntry) -> Path:
    return entry.state / "peers.json"


def write(path: Path, peers: Sequence[Peer]) -> None:
    with contextlib.suppress(OSError):  # A full disk is the download's to report.
        descriptor, unfinished = tempfile.mkstemp(dir=path.parent)  # Only its owner can read the keys.
        try:
            with open(descriptor, "wb") as file:
                file.write(msgspec.json.encode(peers))
            os.replace(unfinished, path)
        except OSError:
            os.unlink(unfinished)


def read(path: Path) -> list[Peer] | None:
    """None if the operator has not said anything lately."""
    try:
        if time.time() - path.stat().st_mtime > FRESH_SECONDS:
            return None
        return msgspec.json.decode(path.read_bytes(), type=list[Peer])
    except (OSError, msgspec.DecodeError):
        return None
