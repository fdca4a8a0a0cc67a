"""Reads `weights.secret`. It is mounted, and read for each attempt, so that a corrected token needs no new pod."""

import contextlib
import os
import re
from pathlib import Path

from workerpool.api.downloads import SECRET_VARIABLE

MAX_VARIABLE_BYTES = 64 * 1024  # A larger entry, such as a bundle of certificates, would keep a process from starting.


def variables() -> dict[str, str] | None:
    """None if a Secret is named and has no entries, which is how one that does not exist is mounted."""
    if not (folder := os.environ.get(SECRET_VARIABLE)):
        return {}
    found = {}
    for path in Path(folder).glob("*"):
        with contextlib.suppress(OSError):  # The kubelet may be replacing it.
            if re.fullmatch(r"\w+", path.name) and len(value := path.read_bytes()) <= MAX_VARIABLE_BYTES:
                found[path.name] = os.fsdecode(value.replace(b"\0", b"").strip())  # `echo` leaves a newline.
    return found or None
