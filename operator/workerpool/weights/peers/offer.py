"""What a node has of an entry. A download keeps it up to date, both to resume from and for other nodes to read."""

import contextlib
import hashlib
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec

from workerpool.weights import cache, record, spans
from workerpool.weights.cache import CacheEntry
from workerpool.weights.fetch.remote import File
from workerpool.weights.spans import Span


class Claim(msgspec.Struct, frozen=True):
    """A node's part in deciding which one reads the source. fetch/election.py has the rules."""

    role: Literal["following", "claiming", "reading"] = "following"
    term: int = 0
    rank: str = ""


class OfferedFile(msgspec.Struct, frozen=True):
    size: int
    tag: str  # empty for a file that was cached without its listing
    spans: list[Span]
    sha256: str = ""  # once the file has been checked
    unproven: bool = False  # whether some of its bytes are not known to be as the source sent them


class Offer(msgspec.Struct, frozen=True):
    files: dict[str, OfferedFile] = {}
    claim: Claim = Claim()
    work: int = 0  # the bytes that it has received or checked, which shows whether it gets anywhere
    boot: str = ""  # What was written before a node started again may never have reached the disk.


def journal(entry: CacheEntry) -> Path:
    return entry.state / "arriving.json"


def arriving_listing(entry: CacheEntry) -> Path:
    return entry.state / "arriving-listing.json"


def part(entry: CacheEntry, name: str) -> Path:
    """A file with holes. Under its own name, an earlier release would take its length for what has been downloaded."""
    return entry.partial / (hashlib.sha256(name.encode()).hexdigest() + cache.PART)


def read_journal(entry: CacheEntry) -> Offer:
    try:
        return msgspec.json.decode(journal(entry).read_bytes(), type=Offer)
    except (FileNotFoundError, msgspec.DecodeError):
        return Offer()


def write_journal(entry: CacheEntry, offer: Offer) -> None:
    with contextlib.suppress(OSError):  # A full disk is the download's to report.
        cache.write_atomically(journal(entry), msgspec.json.encode(offer))


def of(entry: CacheEntry) -> Offer:
    arriving = read_journal(entry)  # First, since it is removed after the record has been written.
    tags = {file.name: file.tag for file in listing(entry)}
    files = dict(arriving.files)
    for name, recorded in record.read(entry).items():
        if _is_untouched(entry.folder / name, recorded):
            whole = spans.joined([(0, recorded.size)])
            files[name] = OfferedFile(recorded.size, tags.get(name, ""), whole, recorded.sha256)
    return msgspec.structs.replace(arriving, files=files)


def listing(entry: CacheEntry) -> list[File]:
    """What the source listed or, for an entry that an earlier release cached, the entry's files without their sums."""
    for path in (arriving_listing(entry), entry.listing):
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode(path.read_bytes(), type=list[File])
    return [File(name, recorded.size, "") for name, recorded in record.read(entry).items()]


def open_span(entry: CacheEntry, name: str, span: Span) -> BinaryIO:
    """Raises FileNotFoundError unless these bytes are on offer, so a name cannot lead out of the entry."""
    arriving = read_journal(entry).files.get(name)
    recorded = record.read(entry).get(name)
    places: list[Path] = []
    if recorded and not spans.without([span], [(0, recorded.size)]):
        places = [entry.folder / name]
    elif arriving and not spans.without([span], arriving.spans):
        places = [part(entry, name), entry.partial / name, entry.folder / name]  # in the order in which it moves
    for path in places:
        with contextlib.suppress(FileNotFoundError):
            return path.open("rb")
    raise FileNotFoundError(name)


def _is_untouched(path: Path, recorded: record.Recorded) -> bool:
    try:
        stat = path.stat()
    except OSError:
        return False
    return (stat.st_size, stat.st_mtime_ns) == (recorded.size, recorded.modified_ns)
