"""One file that is being filled, in any order, and hashed as its beginning grows."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from workerpool.weights import record, spans
from workerpool.weights.cache import CacheEntry
from workerpool.weights.fetch.progress import ProgressReporter
from workerpool.weights.fetch.remote import File
from workerpool.weights.fetch.swarm import Neighbour
from workerpool.weights.peers import offer
from workerpool.weights.peers.offer import Offer, OfferedFile
from workerpool.weights.record import Recorded
from workerpool.weights.spans import Span

Verdict = Literal["right", "wrong", "no sum"]  # the source's


def boot() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


class Arrival:
    def __init__(self, file: File, path: Path, checked_path: Path) -> None:
        self.file, self.path, self._checked_path = file, path, checked_path
        self.have: list[Span] = []
        self.taken: list[Span] = []  # by the copies that are under way
        self.unproven = False  # whether some of its bytes are not known to be as the source sent them
        self.suppliers: set[Neighbour] = set()
        # Once it has been wrong, it is taken only from a peer that has checked it, and from one such peer at a time.
        self.wary = False
        self.blamed: set[Neighbour] = set()
        self.accepted_before = ""  # the SHA-256 with which an earlier attempt accepted it
        self.is_checking = False
        self.hashed = 0
        self.digest = hashlib.sha256()
        self.verdict: Verdict | None = None
        self.recorded: Recorded | None = None

    @classmethod
    def repaired(cls, entry: CacheEntry, file: File) -> "Arrival":
        return cls(file, entry.folder / file.name, entry.folder / file.name)

    @classmethod
    def resumed(cls, entry: CacheEntry, file: File, journal: Offer) -> "Arrival":
        arrival = cls(file, offer.part(entry, file.name), entry.partial / file.name)
        noted = journal.files.get(file.name)
        if noted and (noted.size, noted.tag) != (file.size, file.tag):
            noted = None
        if arrival._checked_path.is_file():  # It was checked, or an earlier release wrote it from its beginning.
            arrival._checked_path.replace(arrival.path)
            arrival.have = spans.joined([(0, file.size)])
            arrival.accepted_before = noted.sha256 if noted else ""
        elif noted:
            arrival.have = noted.spans
            arrival.unproven = noted.unproven or journal.boot != boot()
        length = arrival.path.stat().st_size if arrival.path.exists() else 0
        arrival.have = spans.common(arrival.have, [(0, length)])
        return arrival

    @property
    def is_repair(self) -> bool:
        return self.path == self._checked_path

    @property
    def missing(self) -> list[Span]:
        return spans.without([(0, self.file.size)], self.have)

    @property
    def unhashed(self) -> int:
        """The bytes that can be hashed now."""
        if not self.have or self.have[0][0]:
            return 0
        return self.have[0][1] - self.hashed

    def offered(self) -> OfferedFile:
        sha256 = self.recorded.sha256 if self.recorded else self.accepted_before
        return OfferedFile(self.file.size, self.file.tag, self.have, sha256, self.unproven)

    def available_from(self, neighbour: Neighbour) -> Sequence[Span]:
        offered = neighbour.has(self.file)
        if not offered or neighbour in self.blamed:
            return ()
        if self.wary and not offered.sha256:
            return ()
        return offered.spans

    def hash_up_to(self, end: int, progress: ProgressReporter) -> None:
        """It also has the disk catch up, so that little is left to wait for after the last byte."""
        for chunk in progress.read(self.path, self.hashed, end - self.hashed):
            self.digest.update(chunk)
        self.hashed = end
        with self.path.open("r+b") as file:
            if end == self.file.size:
                file.truncate(end)
            os.fsync(file.fileno())

    def accept(self) -> None:
        self._checked_path.parent.mkdir(parents=True, exist_ok=True)
        self.path.replace(self._checked_path)
        self.recorded = record.describe(self._checked_path, self.digest.hexdigest())

    def begin_again(self) -> None:
        self.have, self.hashed, self.digest, self.verdict = [], 0, hashlib.sha256(), None
        self.unproven, self.suppliers, self.wary, self.accepted_before = False, set(), True, ""
