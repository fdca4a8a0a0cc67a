"""The releases that the table has canaries for: which requests go to the canary, and each revision's results."""

import math
import random
import time
from collections import defaultdict, deque
from dataclasses import dataclass

from workerpool.api.endpoint_table import Comparison, Table
from workerpool.endpoint.conversations import Conversations, Turn
from workerpool.endpoint.recent import Recent
from workerpool.endpoint.results import Clock, Company, Sample, Tally

# A Service takes a moment to lead to its first router, which is no fault of the revision.
REACHABLE_SECONDS = 10
# Some clients drop old turns, make up a history or write a new system prompt each time, so that nearly every request
# seems to go on from something before the release. Such requests are timed once that has had this long to show itself.
JOINING_SECONDS = 120
JOINING_SHARE = 0.8
JOINING_WINDOW = 50
# A second adds little to the counts of an hour. So a report stands for this share of the time so far, up to a limit.
REPORT_SHARE = 1 / 20
LONGEST_REPORT_SECONDS = 60


class Split:
    """Picks one request in every 1 / share, so the share is exact to one request.

    Which one is left to chance. A fixed rhythm could fall in with a client's, and give the canary only long prompts.
    """

    def __init__(self) -> None:
        self._owed, self._next = 0.0, random.random()

    def picks(self, share: float) -> bool:
        self._owed += share
        if not share or self._owed <= self._next:
            return False
        self._next = math.floor(self._next) + 1 + random.random()
        return True


@dataclass(frozen=True)
class Assignment:
    """Whose share a request is."""

    to_canary: bool
    sample: Sample
    names_stored_response: bool
    """Only the engine that gave that response has it, whichever revision that was."""
    has_begun: bool
    """Whether both revisions have had the time to be reachable."""


class Release:
    def __init__(self, name: str, clock: Clock) -> None:
        self.stable, self.canary = Tally(clock), Tally(clock)
        self.stable_probes, self.canary_probes = Tally(clock), Tally(clock)
        self.part_of_cells: float | None = None  # the canary's
        self._clock, self._began = clock, clock()
        self._conversations = Conversations(name)
        self._splits: defaultdict[str, Split] = defaultdict(Split)  # by served name
        self._sent_to = Recent(set[Tally])  # by conversation or shared prefix
        self._joined_late: deque[bool] = deque(maxlen=JOINING_WINDOW)
        self._report, self._report_due = Comparison(), 0.0

    @property
    def seconds(self) -> float:
        return self._clock() - self._began

    def assign(self, name: str, path: str, body: bytes | bytearray, share: float) -> Assignment:
        turn = self._conversations.turn_of(name, body)
        if turn.names_stored_response:
            to_canary = False
        elif turn.conversation:
            to_canary = int.from_bytes(turn.conversation[:4]) < share * 2**32
        else:
            to_canary = self._splits[name].picks(share)
        tally = self.canary if to_canary else self.stable
        cache = self._cache_state(turn, tally)
        kind = cache and f"{name} {path} {cache} {len(body).bit_length()} {turn.new_bytes.bit_length()}"
        sample = self.sample(tally, path, kind)
        if turn.names_stored_response:
            sample.leave_out()
        return Assignment(to_canary, sample, turn.names_stored_response, self.seconds >= REACHABLE_SECONDS)

    def sample(self, tally: Tally, path: str, kind: str | None = "") -> Sample:
        """For a request that is about to be sent to the revision of `tally`."""
        return Sample(tally, path, kind, self._company_at(tally))

    def _company_at(self, tally: Tally) -> Company | None:
        part = self.part_of_cells
        if not part or part == 1:
            return None

        at_stable = len(self.stable.in_flight) + len(self.stable_probes.in_flight)
        at_canary = len(self.canary.in_flight) + len(self.canary_probes.in_flight)
        stable_cells_for_each = (1 - part) / part
        if tally in (self.canary, self.canary_probes):
            return Company(at_canary, at_stable / stable_cells_for_each)
        return Company(at_stable, at_canary * stable_cells_for_each)

    def _cache_state(self, turn: Turn, tally: Tally) -> str | None:
        """How much of the prompt the revision has had before, or nothing if the other one would have had more."""
        had_prefix = self._sent_to[turn.shared_prefix]
        had_conversation = self._sent_to[turn.conversation] if turn.conversation else set()
        joins_late = turn.follows_answer and not had_conversation
        self._joined_late.append(joins_late or not had_prefix)
        state: str | None
        if had_conversation:
            state = "conversation" if tally in had_conversation else None
        elif joins_late:  # It may have begun before the release, and then only the stable revision has it.
            state = "history" if self._is_joining_usual() else None
        elif had_prefix:
            state = "prefix" if tally in had_prefix else None
        else:  # The same goes for a system prompt that is new to this replica.
            state = "nothing" if self._is_joining_usual() else None
        had_prefix.add(tally)
        had_conversation.add(tally)
        return state

    def _is_joining_usual(self) -> bool:
        return self.seconds >= JOINING_SECONDS and sum(self._joined_late) > JOINING_SHARE * JOINING_WINDOW

    def report(self) -> Comparison:
        seconds = self.seconds
        if seconds < self._report_due:
            return self._report

        self._report_due = seconds + min(int(seconds * REPORT_SHARE), LONGEST_REPORT_SECONDS)
        self._report = Comparison(
            stable=self.stable.results(),
            canary=self.canary.results(),
            stable_probes=self.stable_probes.results(),
            canary_probes=self.canary_probes.results(),
            seconds=int(seconds),
        )
        return self._report


class Releases:
    def __init__(self, clock: Clock = time.monotonic) -> None:
        self._clock = clock
        self._releases: dict[str, Release] = {}

    def follow(self, table: Table) -> None:
        canaries = {route.canary.release: route.canary for route in table.routes.values() if route.canary}
        self._releases = {name: self._releases.get(name) or Release(name, self._clock) for name in canaries}
        for name, canary in canaries.items():
            self._releases[name].part_of_cells = canary.part_of_cells

    def __getitem__(self, name: str) -> Release:
        return self._releases[name]

    def report(self) -> dict[str, Comparison]:
        return {name: release.report() for name, release in self._releases.items()}
