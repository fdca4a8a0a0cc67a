"""A compile cache as a stream: a line that lists its files, their contents, and a signature of both.

The signature comes last, and only if no file changed meanwhile. An engine can write to the folder, so no link in it is
followed.
"""

import hmac
import os
import stat
import time
from collections.abc import Callable, Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple

import msgspec

from workerpool.weights.peers import calls

QUIET_SECONDS = 2  # A cache that was written to more recently may be in the middle of a compilation.
CHUNK_BYTES = 2**20


class Member(NamedTuple):
    name: str
    size: int
    modified_ns: int  # Ninja builds again what is older than its sources.
    executable: bool


def send(folder: Path, key: str, write: Callable[[bytes], object]) -> None:
    """Raises OSError, and signs nothing, if the cache is being written to or cannot be read in full."""
    members = _settled(folder)
    signed = calls.signer(key)
    for chunk in _stream(folder, members):
        signed.update(chunk)
        write(chunk)
    if _members(folder) != members:
        raise OSError("the compile cache changed while it was sent")
    write(signed.digest())


def receive(stream: BufferedIOBase, key: str, folder: Path, make_room: Callable[[int], None]) -> int:
    """Returns the size of the files. Unless it does, what is in the folder must not be used."""
    line = stream.readline(calls.MAX_ANSWER_BYTES)
    signed = calls.signer(key)
    signed.update(line)
    members = msgspec.json.decode(line, type=list[Member])
    size = sum(member.size for member in members)
    make_room(size)

    for member in members:
        if member.size < 0 or {"", ".", ".."} & set(member.name.split("/")):
            raise ValueError("it lists a file that is not a plain path")
        _write(stream, signed, member, folder / member.name)
    if not hmac.compare_digest(stream.read(signed.digest_size), signed.digest()):
        raise ValueError("the copy is incomplete or damaged")
    return size


def _write(stream: BufferedIOBase, signed: hmac.HMAC, member: Member, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        while left := member.size - file.tell():
            chunk = stream.read(min(left, CHUNK_BYTES))
            if not chunk:
                raise ValueError("the copy is incomplete")
            signed.update(chunk)
            file.write(chunk)
    path.chmod(0o777 if member.executable else 0o666)  # The engine may run as any user.
    os.utime(path, ns=(member.modified_ns, member.modified_ns))


def _settled(folder: Path) -> list[Member]:
    members = _members(folder)
    age = time.time() - max((member.modified_ns for member in members), default=0) / 1e9
    if age < QUIET_SECONDS:
        time.sleep(QUIET_SECONDS - max(age, 0))
        if _members(folder) != members:
            raise OSError("the compile cache is being written to")
    return members


def _stream(folder: Path, members: list[Member]) -> Iterator[bytes]:
    yield msgspec.json.encode(members) + b"\n"
    for member, parent in _walk(folder):
        name = member.name.rpartition("/")[2]
        with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent), "rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk


def _members(folder: Path) -> list[Member]:
    return [member for member, _ in _walk(folder)]


def _walk(folder: Path) -> Iterator[tuple[Member, int]]:
    """Each regular file with its open folder. A copied lock file would look like a compilation that never ends."""

    def refuse(error: OSError) -> None:
        raise error

    for parent, folders, names, descriptor in os.fwalk(folder, onerror=refuse):
        folders.sort()
        for name in sorted(names):
            found = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
            if stat.S_ISREG(found.st_mode) and name.rpartition(".")[2] != "lock":
                inside = os.path.relpath(os.path.join(parent, name), folder)
                yield Member(inside, found.st_size, found.st_mtime_ns, bool(found.st_mode & 0o100)), descriptor
