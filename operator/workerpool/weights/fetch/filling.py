"""Fills files from other nodes and from the source, over many connections.

One thread decides, under a lock, which bytes come from where. The others copy or hash. The source is asked only for
what no peer has, and by one node at a time. Bytes are passed on unchecked, but a file is accepted only as a whole.
"""

import itertools
import logging
import os
import random
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from workerpool.weights import eviction, spans
from workerpool.weights.cache import CacheEntry
from workerpool.weights.failure import DOWNLOAD_FAILED, DownloadError, explain
from workerpool.weights.fetch import election
from workerpool.weights.fetch.arrival import Arrival, boot
from workerpool.weights.fetch.progress import ProgressReporter
from workerpool.weights.fetch.remote import CONNECTIONS
from workerpool.weights.fetch.source import SourceReader
from workerpool.weights.fetch.swarm import Neighbour, Swarm
from workerpool.weights.peers import calls, offer
from workerpool.weights.peers.offer import Claim, Offer
from workerpool.weights.spans import Span

MIB = 2**20
SMALLEST_RANGE, LARGEST_RANGE = 4 * MIB, 64 * MIB  # of one request to the source
PIECE_BYTES = 16 * MIB  # of one request to a peer, which has `peer_seconds` for it
PER_PEER = 4  # connections
CHOICE = 32  # A piece is chosen at random among the first so many, so that nodes have different ones to swap.
HASH_BYTES, HASHES = 16 * MIB, 4
SHORTEST_ROUND, LONGEST_ROUND = 0.005, 0.1
log = logging.getLogger(__name__)


@dataclass(eq=False)
class SourceCopy:
    arrival: Arrival
    span: Span
    is_writing: bool = False


class Filling:
    def __init__(
        self,
        entry: CacheEntry,
        arrivals: Sequence[Arrival],
        source: SourceReader,
        swarm: Swarm,
        leave_free: int,
        progress: ProgressReporter,
    ) -> None:
        self._entry, self._arrivals, self._source, self._swarm = entry, arrivals, source, swarm
        self._leave_free, self._progress = leave_free, progress
        self._claim, self._claimed_at = Claim(rank=secrets.token_hex(8)), 0.0
        self._from_source = 0  # copies that are under way
        self._wanted: set[SourceCopy] = set()  # those of them that still have their spans
        self._from_peers = 0
        self._received_at = 0.0
        self._boot = boot()
        self._noted, self._noted_at = Offer(), 0.0
        self._failure: Exception | None = None
        self._lock, self._changed = threading.Lock(), threading.Event()
        self._threads = ThreadPoolExecutor(
            2 * CONNECTIONS + HASHES
        )  # Not waited for after a failure: the process ends.

    def run(self) -> None:
        for arrival in self._arrivals:
            arrival.path.parent.mkdir(parents=True, exist_ok=True)
            arrival.path.touch()
        try:
            while not all(arrival.recorded for arrival in self._arrivals):
                self._changed.wait(LONGEST_ROUND)
                time.sleep(SHORTEST_ROUND)
                self._changed.clear()
                with self._lock:
                    self._round()
        finally:
            with self._lock:
                self._set_claim(Claim("following", self._claim.term, self._claim.rank))
                self._write_journal()

    def _round(self) -> None:
        if self._failure:
            raise self._failure
        neighbours = self._swarm.neighbours()
        for arrival in self._arrivals:
            if arrival.verdict and not arrival.recorded and not arrival.taken:
                self._conclude(arrival, neighbours)

        unfinished = [arrival for arrival in self._arrivals if not arrival.recorded]
        self._start_checks(unfinished)
        self._start_peer_copies(unfinished, neighbours)

        lacking = {arrival: _lacking(arrival, neighbours) for arrival in unfinished}
        self._elect([arrival for arrival in unfinished if lacking[arrival]], neighbours)
        if self._claim.role == "reading":
            self._start_source_copies(lacking)
        else:
            self._give_up_source_copies()
        if time.monotonic() - self._noted_at >= LONGEST_ROUND:
            self._write_journal()

    def _elect(self, lacking: Sequence[Arrival], neighbours: Sequence[Neighbour]) -> None:
        if not lacking:
            self._set_claim(Claim("following", self._claim.term, self._claim.rank))
            return
        rivals = []
        for neighbour in neighbours:
            if self._is_rival(neighbour, lacking):
                rivals.append(neighbour.offer.claim)
        highest_term = max((neighbour.offer.claim.term for neighbour in neighbours), default=0)
        all_asked = self._swarm.all_asked_since(self._claimed_at)
        self._set_claim(election.next_claim(self._claim, rivals, highest_term, all_asked))

    def _is_rival(self, neighbour: Neighbour, lacking: Sequence[Arrival]) -> bool:
        """Only a node that read all of a file without a sum can accept it, so its slow reader keeps the turn."""
        offers = {arrival.file: offered for arrival in lacking if (offered := neighbour.has(arrival.file))}
        if neighbour.works:
            return bool(offers)
        if neighbour.offer.claim.role != "reading" or not neighbour.advances:
            return False
        return any(offered.spans and self._source.may_lack_sum(file) for file, offered in offers.items())

    def _set_claim(self, claim: Claim) -> None:
        if claim != self._claim:
            self._claim = claim
            self._write_journal()
            self._claimed_at = time.monotonic()
            self._changed.set()

    def _write_journal(self) -> None:
        files = {arrival.file.name: arrival.offered() for arrival in self._arrivals if not arrival.is_repair}
        now = Offer(files, self._claim, self._progress.work, self._boot)
        if now != self._noted:
            offer.write_journal(self._entry, now)
        self._noted, self._noted_at = now, time.monotonic()

    def _start_source_copies(self, lacking: dict[Arrival, list[Span]]) -> None:
        free = {arrival: spans.without(wanted, arrival.taken) for arrival, wanted in lacking.items()}
        left = sum(spans.size(each) for each in free.values())
        for arrival, wanted in free.items():
            while wanted and self._from_source < CONNECTIONS:
                # Ranges shrink toward the end, so that all connections finish together.
                length = min(max(left // CONNECTIONS, SMALLEST_RANGE), LARGEST_RANGE)
                span = (wanted[0][0], min(wanted[0][1], wanted[0][0] + length))
                if not self._source.remote.takes_ranges:
                    if arrival.taken:
                        break
                    span = (span[0], arrival.file.size)
                    arrival.have = spans.without(arrival.have, [span])
                wanted = spans.without(wanted, [span])
                left -= spans.size([span])
                arrival.taken.append(span)
                self._from_source += 1
                copy = SourceCopy(arrival, span)
                self._wanted.add(copy)
                self._start(partial(self._copy_from_source, copy))

    def _copy_from_source(self, copy: SourceCopy) -> None:
        def write(position: int, chunk: bytes) -> bool:
            with self._lock:
                if copy not in self._wanted:
                    return False
                copy.is_writing = True
            self._write(copy.arrival, file.fileno(), position, chunk, None)
            copy.is_writing = False
            return self._claim.role == "reading"

        try:
            with copy.arrival.path.open("r+b", buffering=0) as file:
                self._source.copy(copy.arrival.file, copy.span, write, lambda: copy in self._wanted)
        except Exception:
            if copy in self._wanted:
                raise
        with self._lock:
            self._release(copy)
            self._from_source -= 1

    def _give_up_source_copies(self) -> None:
        """A copy may wait for a silent source for long. Peers get its span meanwhile, and it writes no more."""
        for copy in [copy for copy in self._wanted if not copy.is_writing]:
            self._release(copy)
            self._changed.set()

    def _release(self, copy: SourceCopy) -> None:
        if copy in self._wanted:
            self._wanted.remove(copy)
            copy.arrival.taken.remove(copy.span)

    def _start_peer_copies(self, unfinished: Sequence[Arrival], neighbours: Sequence[Neighbour]) -> None:
        useful = [neighbour for neighbour in neighbours if not neighbour.is_paused and neighbour.copies < PER_PEER]
        while useful and self._from_peers < CONNECTIONS:
            neighbour = min(useful, key=_demand_on)
            found = _choose_piece(unfinished, neighbour)
            if found:
                arrival, span = found
                arrival.taken.append(span)
                arrival.suppliers.add(neighbour)
                neighbour.copies += 1
                self._from_peers += 1
                self._start(partial(self._copy_from_peer, arrival, span, neighbour))
            if not found or neighbour.copies == PER_PEER:
                useful.remove(neighbour)

    def _copy_from_peer(self, arrival: Arrival, span: Span, neighbour: Neighbour) -> None:
        position, end = span
        began = time.monotonic()
        query: dict[str, str | int] = {"entry": self._entry.name, "name": arrival.file.name}
        query |= {"start": position, "end": end}
        try:
            with (
                arrival.path.open("r+b", buffering=0) as file,
                calls.call(neighbour.peer, calls.FILE, self._swarm.patience, **query) as response,
            ):
                while position < end:
                    chunk = response.read1(min(end - position, MIB))
                    if not chunk:
                        raise ConnectionError("its answer ended early")
                    self._write(arrival, file.fileno(), position, chunk, neighbour)
                    position += len(chunk)
            neighbour.note_success()
        except calls.Busy as error:  # That is no fault while bytes come from anywhere.
            if self._received_at > began - self._swarm.patience / 2:
                neighbour.note_success()
            neighbour.note_failure(began, error)
        except calls.FAILURES as error:
            neighbour.note_failure(began, error)

        with self._lock:
            arrival.taken.remove(span)
            neighbour.copies -= 1
            self._from_peers -= 1

    def _write(self, arrival: Arrival, file: int, position: int, chunk: bytes, supplier: Neighbour | None) -> None:
        # Images and logs grow meanwhile. The next attempt evicts what it can.
        eviction.check_disk(arrival.path, len(chunk), self._leave_free)
        written = 0
        try:
            while written < len(chunk):
                written += os.pwrite(file, chunk[written:], position + written)
        except OSError as error:
            raise explain(error) from error  # It must not pass for a fault of the connection.

        with self._lock:
            arrival.have = spans.joined([*arrival.have, (position, position + written)])
            arrival.unproven = arrival.unproven or supplier is not None
            self._received_at = time.monotonic()
            self._progress.reach(arrival.file.name, spans.size(arrival.have), supplier.peer.url if supplier else "")

    def _start_checks(self, unfinished: Sequence[Arrival]) -> None:
        running = sum(arrival.is_checking for arrival in unfinished)
        for arrival in unfinished:
            if running == HASHES:
                return
            if arrival.is_checking or arrival.verdict:
                continue
            if arrival.unhashed >= HASH_BYTES or not arrival.missing:
                arrival.is_checking = True
                running += 1
                self._start(partial(self._check, arrival, arrival.hashed + arrival.unhashed))

    def _check(self, arrival: Arrival, end: int) -> None:
        arrival.hash_up_to(end, self._progress)
        verdict = self._source.verdict(arrival, self._progress) if end == arrival.file.size else None
        with self._lock:
            arrival.verdict, arrival.is_checking = verdict, False

    def _conclude(self, arrival: Arrival, neighbours: Sequence[Neighbour]) -> None:
        """Where the source has no sum, a peer's bytes must have the SHA-256 that a node noted when it accepted them."""
        if arrival.verdict == "right" or (arrival.verdict == "no sum" and not arrival.unproven):
            arrival.accept()
            return
        if arrival.verdict == "no sum":
            sums = _accepted_sums(arrival, neighbours)
            if arrival.digest.hexdigest() in sums:
                arrival.accept()
                return
            if not sums and (_is_being_checked(arrival, neighbours) or not self._swarm.all_asked_since(0)):
                return
        self._reject(arrival)

    def _reject(self, arrival: Arrival) -> None:
        name, from_source_alone = arrival.file.name, not arrival.unproven
        offers = [supplier.has(arrival.file) for supplier in arrival.suppliers]
        # Among several, or with one that only passed bytes on, it is not known who spoiled them.
        if arrival.wary or (len(offers) == 1 and offers[0] and offers[0].sha256):
            arrival.blamed |= arrival.suppliers
        suppliers = ", ".join(sorted(supplier.peer.url for supplier in arrival.suppliers)) or "an earlier attempt"
        arrival.begin_again()
        if from_source_alone:
            arrival.path.unlink()
            cause, fix = f"{name} does not match the server's checksum", "upload it again, or check the mirror or proxy"
            raise DownloadError(DOWNLOAD_FAILED, f"{cause}; if that lasts, {fix}")
        log.warning("%s, with bytes from %s, did not pass its check and is taken again", name, suppliers)
        self._progress.forget(name)

    def _start(self, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            except Exception as error:
                self._failure = self._failure or error
            self._changed.set()

        self._threads.submit(run)


def _lacking(arrival: Arrival, neighbours: Sequence[Neighbour]) -> list[Span]:
    """What only the source can give."""
    if arrival.wary and _is_being_checked(arrival, neighbours):
        return []
    lacking = arrival.missing
    for neighbour in neighbours:
        if lacking and (available := arrival.available_from(neighbour)):
            lacking = spans.without(lacking, available)
    return lacking


def _demand_on(neighbour: Neighbour) -> tuple[bool, int, float]:
    """Everyone needs the nodes that read the source or have it all, so the others are asked first."""
    return neighbour.peer.complete or neighbour.offer.claim.role == "reading", neighbour.copies, random.random()


def _choose_piece(unfinished: Sequence[Arrival], neighbour: Neighbour) -> tuple[Arrival, Span] | None:
    choice: list[tuple[Arrival, Span]] = []
    for arrival in unfinished:
        available = arrival.available_from(neighbour)
        if not available:
            continue
        if arrival.wary and any(other.counts for other in arrival.suppliers - {neighbour}):
            continue
        free = spans.common(spans.without(arrival.missing, arrival.taken), available)
        choice += [(arrival, span) for span in itertools.islice(spans.pieces(free, PIECE_BYTES), CHOICE)]
        if len(choice) >= CHOICE:
            break
    return random.choice(choice) if choice else None


def _accepted_sums(arrival: Arrival, neighbours: Sequence[Neighbour]) -> set[str]:
    offers = [neighbour.has(arrival.file) for neighbour in neighbours if neighbour not in arrival.blamed]
    return {offered.sha256 for offered in offers if offered and offered.sha256}


def _is_being_checked(arrival: Arrival, neighbours: Sequence[Neighbour]) -> bool:
    """Whether a peer has all of the file, and is about to say whether it is right."""
    for neighbour in neighbours:
        offered = neighbour.has(arrival.file)
        if offered and not offered.sha256 and neighbour.works and spans.size(offered.spans) == offered.size:
            return True
    return False
