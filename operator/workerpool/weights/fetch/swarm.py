"""Follows what the other nodes have, and which of them are worth waiting for."""

import contextlib
import logging
import math
import random
import threading
import time

import msgspec

from workerpool.api.downloads import Peer
from workerpool.weights.attempt import POLL_SECONDS, CacheSettings
from workerpool.weights.cache import CacheEntry
from workerpool.weights.fetch.remote import File
from workerpool.weights.peers import calls, lists
from workerpool.weights.peers.offer import Offer, OfferedFile

ASK_SECONDS = 0.2
LEAST_BYTES_PER_SECOND = 10 * 2**20  # Another node takes over from a slower one. That costs little, and may help.
SET_ASIDE = 3  # for so many times `peer_seconds`
log = logging.getLogger(__name__)


class Neighbour:
    """One peer, as this download knows it."""

    def __init__(self, peer: Peer, entry: str, patience: float) -> None:
        self.peer = peer
        self.offer = Offer()
        self.listed_at = time.monotonic()
        self.copies = 0  # that are under way
        self._entry, self._patience = entry, patience
        self._asked_at = -math.inf  # when the call that brought `offer` began
        self._answers_until = time.monotonic() + patience
        self._worked_at, self._work = time.monotonic(), 0
        self._advanced_at = -math.inf
        self._failing_since = math.inf
        self._paused_until = self._set_aside_until = 0.0
        threading.Thread(target=self._keep_asking, daemon=True).start()

    @property
    def counts(self) -> bool:
        """A peer that has not answered yet counts too, for a while."""
        return self._set_aside_until <= time.monotonic() < self._answers_until

    @property
    def works(self) -> bool:
        return time.monotonic() - self._worked_at < self._patience

    @property
    def advances(self) -> bool:
        """However slowly."""
        return time.monotonic() - self._advanced_at < self._patience

    @property
    def is_paused(self) -> bool:
        return time.monotonic() < self._paused_until

    @property
    def is_forgotten(self) -> bool:
        return time.monotonic() - self.listed_at > SET_ASIDE * self._patience

    def was_asked_since(self, moment: float) -> bool:
        return self._asked_at >= moment

    def has(self, file: File) -> OfferedFile | None:
        """A bucket's less important files may change, and the peer then has another version."""
        offered = self.offer.files.get(file.name)
        if not offered or offered.size != file.size:
            return None
        if offered.tag and file.tag and offered.tag != file.tag:
            return None
        return offered

    def note_success(self) -> None:
        self._failing_since = math.inf

    def note_failure(self, began: float, error: Exception) -> None:
        now = time.monotonic()
        self._failing_since = min(self._failing_since, began)
        self._paused_until = now + ASK_SECONDS
        if now - self._failing_since >= self._patience and self.counts:
            log.warning("Taking nothing from %s for a while: %s", self.peer.url, error)
            self._set_aside_until = now + SET_ASIDE * self._patience
            self._failing_since = math.inf

    def _keep_asking(self) -> None:
        while not self.is_forgotten:
            began = time.monotonic()
            try:
                body = calls.read_signed(self.peer, calls.OFFER, self._patience, self._entry)
                self._note(msgspec.json.decode(body, type=Offer), began)
            except calls.FAILURES:
                may_be_starting = not self.peer.complete and self._asked_at == -math.inf
                if not may_be_starting:  # Its container may not listen yet, while another on its node downloads.
                    self._answers_until = 0
            time.sleep(ASK_SECONDS)

    def _note(self, offer: Offer, began: float) -> None:
        now = time.monotonic()
        gained = offer.work - self._work
        if offer.claim != self.offer.claim or gained < 0 or gained >= LEAST_BYTES_PER_SECOND * self._patience:
            self._worked_at, self._work = now, offer.work
        if offer.work > self.offer.work:
            self._advanced_at = now
        self.offer = offer
        self._asked_at = began
        self._answers_until = now + self._patience


class Swarm:
    """Only the download's main thread calls it."""

    def __init__(self, entry: CacheEntry, settings: CacheSettings) -> None:
        self.patience = settings.peer_seconds
        self._entry, self._due = entry, settings.peers_due
        self._known: dict[str, Neighbour] = {}  # by key, which is one pod's
        self._told = False
        self._read_at = -math.inf

    def neighbours(self) -> list[Neighbour]:
        if time.monotonic() - self._read_at >= POLL_SECONDS:
            self._read_list()
        return [neighbour for neighbour in self._known.values() if neighbour.counts]

    def all_asked_since(self, moment: float) -> bool:
        """False also while the operator may yet name peers."""
        if not self._told and time.time() < self._due:
            return False
        return all(neighbour.was_asked_since(moment) for neighbour in self._known.values() if neighbour.counts)

    def listing(self) -> list[File] | None:
        """The source's listing as some peer has kept it."""
        while True:
            neighbours = self.neighbours()
            if self.all_asked_since(0):
                break
            time.sleep(POLL_SECONDS)

        without_sums = None
        for neighbour in random.sample(neighbours, len(neighbours)):
            with contextlib.suppress(*calls.FAILURES):
                body = calls.read_signed(neighbour.peer, calls.LISTING, self.patience, self._entry.name)
                files = msgspec.json.decode(body, type=list[File])
                if files and all(file.tag for file in files):
                    return files
                without_sums = files or without_sums
        return without_sums

    def _read_list(self) -> None:
        self._read_at = time.monotonic()
        listed = lists.read(lists.of_weights(self._entry))
        self._known = {key: known for key, known in self._known.items() if not known.is_forgotten}
        if listed is None:  # While the operator is away, its last list stands.
            listed = [known.peer for known in self._known.values()]
        else:
            self._told = True
        for peer in listed:
            if peer.key not in self._known:
                self._known[peer.key] = Neighbour(peer, self._entry.name, self.patience)
            self._known[peer.key].listed_at = self._read_at
