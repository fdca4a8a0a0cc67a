"""All that an entry's source holds. Pods with different args share an entry, and each adds what it needs to it."""

from collections.abc import Sequence

import msgspec

from workerpool.api.downloads import Source
from workerpool.weights import cache, record
from workerpool.weights.cache import CacheEntry
from workerpool.weights.failure import DownloadError
from workerpool.weights.fetch import selection
from workerpool.weights.fetch.remote import File


def write(entry: CacheEntry, files: Sequence[File]) -> None:
    cache.write_durably(entry.listing, msgspec.json.encode(files))


def is_served(entry: CacheEntry, source: Source) -> bool:
    """Whether the entry's record has every file that the source needs. It asks no server."""
    recorded = record.read(entry)
    try:
        known = msgspec.json.decode(entry.listing.read_bytes(), type=list[File])
    except (FileNotFoundError, msgspec.DecodeError):  # Then the entry's own files are all that is known.
        known = [File(name, each.size, each.sha256) for name, each in recorded.items()]
    try:
        return all(file.name in recorded for file in selection.select(known, source))
    except DownloadError:
        return False
