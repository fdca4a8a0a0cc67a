"""`python -m workerpool.weights.inventory`, which `workerpool weights` runs on each node. It prints JSON."""

import argparse
import re
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from workerpool.api.downloads import COMPILED, Cached
from workerpool.weights import cache, eviction
from workerpool.weights.cache import CacheEntry
from workerpool.weights.eviction import EntryUsage

_ENTRY_NAME = re.compile(r"[0-9a-z]{32}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m workerpool.weights.inventory", allow_abbrev=False)
    parser.add_argument("--cache", type=Path, required=True, help="the cache's folder")
    parser.add_argument("--of-namespace", help="only this namespace's entries")
    parser.add_argument("--prune", type=float, metavar="SECONDS", help="remove what no pod has used for so long")
    parser.add_argument("--dry-run", action="store_true", help="only mark what would be removed")
    args = parser.parse_args()

    found = []
    for usage in _ours(args.cache):
        described = _describe(usage)
        if args.of_namespace not in (None, described.namespace):
            continue
        if args.prune is not None and not usage.in_use and time.time() - usage.last_used >= args.prune:
            described = msgspec.structs.replace(described, removed=args.dry_run or eviction.remove(usage))
        found.append(described)
    print(msgspec.json.encode(found).decode())


def _ours(folder: Path) -> Iterator[EntryUsage]:
    """The directory may be shared with other programs, so only what a `weights` container has locked is touched."""
    for entry in cache.entries(folder):
        inside = all(path.resolve().is_relative_to(folder.resolve()) for path in (entry.state, entry.folder))
        if inside and _ENTRY_NAME.fullmatch(entry.name) and entry.use_lock.is_file():
            yield eviction.usage_of(entry)


def _describe(usage: EntryUsage) -> Cached:
    entry = usage.entry
    namespace, path = _label(entry)
    complete = entry.kind == COMPILED or entry.record.exists()
    return Cached(namespace, entry.kind, entry.name, path, usage.stored, int(usage.last_used), usage.in_use, complete)


def _label(entry: CacheEntry) -> tuple[str, str]:
    try:
        return msgspec.json.decode(entry.label.read_bytes(), type=tuple[str, str])
    except (OSError, msgspec.DecodeError):  # No pod of this release has used it.
        return entry.namespace, ""


if __name__ == "__main__":
    main()
