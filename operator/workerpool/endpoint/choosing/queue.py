"""One replica's queue for one model. A request leaves it as soon as some engine has room and it is its client's turn.

Only a prompt that a full engine has cached lets room elsewhere pass, for a time that grows with what it would lose.

Each replica has a queue of its own, and is told what the others hold and place. If it is told late or not at all, an
engine gets a few requests too many, or a prompt misses its cache. No request is lost by that.
"""

import bisect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from workerpool.endpoint.choosing import choice
from workerpool.endpoint.choosing.fading import Fading
from workerpool.endpoint.choosing.prefixes import PrefixCache, Prompt
from workerpool.endpoint.choosing.shares import Shares
from workerpool.endpoint.choosing.working_set import WorkingSet

REUSE_HALF_LIFE_SECONDS = 120
RATE_HALF_LIFE_SECONDS = 2


class Load(Struct, array_like=True):
    """What has been sent to one target and has not ended."""

    requests: int = 0
    unread_tokens: int = 0
    context_tokens: int = 0

    def add(self, other: "Load", times: int = 1) -> None:
        self.requests += times * other.requests
        self.unread_tokens += times * other.unread_tokens
        self.context_tokens += times * other.context_tokens


class Line(Struct, array_like=True):
    """One client's waiting requests at one replica."""

    client: str
    length: int
    oldest: float


class Holdings(Struct, array_like=True):
    """What a replica tells the others about its queue."""

    loads: dict[str, Load]  # by URL
    lines: list[Line]


class Placed(Struct, array_like=True):
    """A request has left some replica's queue."""

    url: str
    client: str
    cost: float
    blocks: Sequence[int]
    cached_tokens: int


@dataclass(eq=False)
class Target:
    """Where a request can be sent: an engine, or a Service."""

    url: str
    limit: int
    usable: bool = True
    own: Load = field(default_factory=Load)
    total: Load = field(default_factory=Load)  # of all replicas
    cache: PrefixCache = field(default_factory=PrefixCache)
    reused_tokens: Fading = field(default_factory=lambda: Fading(REUSE_HALF_LIFE_SECONDS))
    working_set: WorkingSet = field(default_factory=WorkingSet)
    arrivals: Fading = field(default_factory=lambda: Fading(RATE_HALF_LIFE_SECONDS))

    @property
    def room(self) -> int:
        return max(0, self.limit - self.total.requests) if self.usable else 0


class Home(NamedTuple):
    """The engine that had most of a waiting request's prompt when it was first looked for."""

    url: str
    since: float


@dataclass(eq=False)
class Ticket:
    """A request's place in the queue. It keeps it when it comes back for another attempt."""

    client: str
    prompt: Prompt
    arrived: float  # by the wall clock, since replicas compare it
    cost: float = 0  # what its client's share is charged when it leaves
    only: str | None = None  # the URL of the one engine that can answer it
    tried: set[str] = field(default_factory=set)  # the URLs that have failed it
    times_passed_over: int = 0
    home: Home | None = None


@dataclass(eq=False)
class Placement:
    ticket: Ticket
    target: Target
    load: Load
    event: Placed

    def prompt_was_read(self) -> None:
        self._give_back(Load(unread_tokens=self.load.unread_tokens))

    def end(self) -> None:
        self._give_back(Load(self.load.requests, self.load.unread_tokens, self.load.context_tokens))

    def _give_back(self, part: Load) -> None:
        for load in (self.load, self.target.own, self.target.total):
            load.add(part, -1)


class Queue:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.targets: dict[str, Target] = {}
        self.shares = Shares()
        self._clock = clock
        self._lines: dict[str, list[Ticket]] = {}  # by client, the oldest first
        self._others: dict[str, Holdings] = {}  # by replica

    def __len__(self) -> int:
        return sum(map(len, self._lines.values()))

    @property
    def has_room(self) -> bool:
        return any(target.room for target in self.targets.values())

    def add(self, ticket: Ticket) -> None:
        bisect.insort(self._lines.setdefault(ticket.client, []), ticket, key=attrgetter("arrived"))

    def remove(self, ticket: Ticket) -> None:
        line = self._lines[ticket.client]
        line.remove(ticket)
        if not line:
            del self._lines[ticket.client]

    def next(self, gives_way: bool = True) -> Placement | None:
        """The next request that may go. With `gives_way`, room is left for those ahead of it at other replicas."""
        if not self._lines:
            return None
        with_room = [target for target in self.targets.values() if target.room]
        if not with_room:
            return None

        room = sum(target.room for target in with_room)
        for client, ahead in self._clients_in_turn():
            if gives_way and ahead >= room:
                return None
            ticket = self._next_of(self._lines[client], with_room)
            if ticket:
                self.remove(ticket)
                return self._place(ticket, self._targets_for(ticket, with_room))
        return None

    def holdings(self) -> Holdings:
        loads = {url: target.own for url, target in self.targets.items() if target.own.requests}
        return Holdings(loads, self._own_lines())

    def hear(self, replica: str, holdings: Holdings | None) -> None:
        """Takes another replica's holdings in place of its last. None is for one that has gone."""
        before = self._others.pop(replica, None)
        if before:
            self._add_to_totals(before.loads, -1)
        if holdings:
            self._others[replica] = holdings
            self._add_to_totals(holdings.loads, 1)

    def set_targets(self, targets: Collection[Target]) -> None:
        self.targets = {target.url: target for target in targets}
        for target in targets:
            target.total = Load()
            target.total.add(target.own)
        for holdings in self._others.values():
            self._add_to_totals(holdings.loads, 1)

    def record(self, placed: Placed) -> None:
        """Counts a request that this replica or another has placed."""
        now = self._clock()
        self.shares.charge(placed.client, placed.cost, now)
        self.shares.took_turn(placed.client, {*self._lines, *(line.client for line in self._others_lines())})
        target = self.targets.get(placed.url)
        if target:
            target.cache.add(placed.blocks)
            target.reused_tokens.add(placed.cached_tokens, now)
            target.working_set.add(placed.blocks, placed.cached_tokens, now)
            target.arrivals.add(1, now)

    def _add_to_totals(self, loads: Mapping[str, Load], times: int) -> None:
        for url, load in loads.items():
            if url in self.targets:
                self.targets[url].total.add(load, times)

    def _own_lines(self) -> list[Line]:
        return [Line(client, len(tickets), tickets[0].arrived) for client, tickets in self._lines.items()]

    def _others_lines(self) -> list[Line]:
        return [line for holdings in self._others.values() for line in holdings.lines]

    def _clients_in_turn(self) -> Iterator[tuple[str, int]]:
        """Those that wait here, each with how many requests at other replicas come before it."""
        own, others = self._own_lines(), self._others_lines()
        clients = {line.client for line in (*own, *others)}
        now = self._clock()
        ranks = {client: self.shares.rank(client, len(clients), now) for client in clients}

        def order(line: Line) -> tuple[tuple[int, float], float]:
            return ranks[line.client], line.oldest

        for line in sorted(own, key=order):
            yield line.client, sum(other.length for other in others if order(other) < order(line))

    def _next_of(self, line: Sequence[Ticket], with_room: Sequence[Target]) -> Ticket | None:
        if len(with_room) == sum(target.usable for target in self.targets.values()):
            return line[0]

        index = choice.choose_request([self._waiting(ticket, with_room) for ticket in line[: choice.LOOK_AHEAD]])
        if index is None:
            return None
        for ticket in line[:index]:
            ticket.times_passed_over += 1
        return line[index]

    def _waiting(self, ticket: Ticket, with_room: Sequence[Target]) -> choice.Waiting:
        prompt, now = ticket.prompt, self._clock()
        if ticket.home is None:  # It is slow with many engines, and changes little.
            usable = (target for target in self.targets.values() if target.usable)
            ticket.home = Home(max(usable, key=lambda target: target.cache.cached_tokens(prompt)).url, now)

        home = self.targets.get(ticket.home.url)
        lost = 0
        if home and home.usable and not home.room and not ticket.tried and not ticket.only:
            elsewhere = max(target.cache.cached_tokens(prompt) for target in with_room)
            lost = max(0, home.cache.cached_tokens(prompt) - elsewhere)
        return choice.Waiting(lost, now - ticket.home.since, ticket.times_passed_over)

    def _targets_for(self, ticket: Ticket, with_room: Sequence[Target]) -> Sequence[Target]:
        """A request that cannot use the room goes to a full engine. That costs nobody else a turn."""
        if ticket.only in self.targets:
            return [self.targets[ticket.only]]
        if not ticket.tried:
            return with_room

        untried = [target for target in self.targets.values() if target.usable and target.url not in ticket.tried]
        return [target for target in untried if target.room] or untried or with_room

    def _place(self, ticket: Ticket, targets: Sequence[Target]) -> Placement:
        prompt = ticket.prompt
        now = self._clock()
        candidates = [_candidate(target, prompt, now) for target in targets]
        index = choice.choose_engine(prompt.tokens, candidates)
        target, cached = targets[index], candidates[index].cached_tokens

        load = Load(1, prompt.tokens - cached, prompt.tokens)
        target.own.add(load)
        target.total.add(load)
        event = Placed(target.url, ticket.client, ticket.cost, prompt.blocks, cached)
        self.record(event)
        return Placement(ticket, target, load, event)


def _candidate(target: Target, prompt: Prompt, now: float) -> choice.Candidate:
    load, cache = target.total, target.cache
    return choice.Candidate(
        load.requests,
        load.unread_tokens,
        load.context_tokens,
        target.working_set.tokens(now),
        cache.cached_tokens(prompt),
        cache.tokens,
    )
