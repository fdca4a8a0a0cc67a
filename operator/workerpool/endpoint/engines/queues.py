"""The queue of each of the table's `services`, as requests wait in it."""

import asyncio
import contextlib
import time

from workerpool.api.endpoint_table import Engine, EngineGroup, Service, Table
from workerpool.endpoint.choosing import limit
from workerpool.endpoint.choosing.prefixes import PrefixCache
from workerpool.endpoint.choosing.queue import Placement, Queue, Target, Ticket
from workerpool.endpoint.engines.state import EngineState, Health
from workerpool.endpoint.replicas import news
from workerpool.endpoint.replicas.news import Outbox
from workerpool.endpoint.replicas.others import Others

# Room is left this long for a request at another replica, which may have stalled or may see the order differently.
GIVE_WAY_SECONDS = 0.1
MOST_BLOCKS = 400_000  # in all caches together, at about 130 bytes each
ROUTER, SERVICE = "router", "service"  # as the names of engines


class ServiceQueue:
    """With a router it has one target, the Service. Without, it has the engines, and the Service as a last resort."""

    def __init__(self, url: str, outbox: Outbox, others: Others, doubted: asyncio.Event) -> None:
        self.url = url
        self.listed = Service(model="")
        self.queue = Queue(time.monotonic)
        self.engines: dict[str, EngineState] = {}  # by URL, and one for each target
        self.unattended = False
        self._doubted = doubted
        self._others = others
        self._unheard = 0  # requests that were placed here, and that another replica may not know of
        self._telling: asyncio.Task[None] | None = None
        self._outbox = outbox
        self._waiting: dict[Ticket, asyncio.Future[Placement | None]] = {}
        self._giving_way: asyncio.TimerHandle | None = None
        self._has_engine = asyncio.Event()

    def follow(self, listed: Service) -> None:
        if listed.has_router != self.listed.has_router:
            self.engines = {}
        self.listed = listed
        self.engines = {engine.url: self._updated(engine, group) for engine, group in self._targets()}
        self.queue.set_targets([state.target for state in self.engines.values()])
        self.review()

    def first_limit(self, state: EngineState) -> int:
        if state.listed.url != self.url:
            return limit.first_limit(state.group.max_running, state.group.capacity)
        if not self.listed.has_router:
            return limit.NO_LIMIT
        total = 0
        for group in self.listed.groups:
            serving = sum(engine.state == "Serving" for engine in group.engines)
            total += serving * limit.first_limit(group.max_running, group.capacity)
        return total or limit.FIRST_LIMIT

    def wanted(self) -> list[EngineState]:
        """The targets that should get requests if they are up."""
        wanted = [state for state in self.engines.values() if state.is_wanted(self.unattended)]
        if any(state.health is not Health.DOWN and state.listed.url != self.url for state in wanted):
            return [state for state in wanted if state.listed.url != self.url]
        return wanted

    def review(self) -> None:
        """Is called when the health of an engine or the table has changed."""
        wanted = self.wanted()
        usable = {state.listed.url for state in wanted if state.health is Health.UP}
        for url, state in self.engines.items():
            state.target.usable = url in usable

        if any(state.health is not Health.DOWN for state in wanted):
            self._has_engine.set()
            self.advance()
            return
        self._has_engine.clear()
        for ticket in list(self._waiting):  # They are held instead, which has a time limit.
            self._leave(ticket)

    async def has_engine_within(self, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._has_engine.wait()
        return self._has_engine.is_set()

    def has_untried(self, ticket: Ticket) -> bool:
        return any(target.usable and url not in ticket.tried for url, target in self.queue.targets.items())

    def least_busy(self, ticket: Ticket) -> EngineState | None:
        """For a request that is no work for an engine's scheduler, and so need not wait."""
        usable = [state for state in self.engines.values() if state.target.usable]
        untried = [state for state in usable if state.listed.url not in ticket.tried]
        return min(untried or usable, key=lambda state: state.target.total.requests, default=None)

    async def take(self, ticket: Ticket) -> Placement | None:
        """Waits for room. None means that there is no engine to wait for. A placement must be given to `end`."""
        if not self._has_engine.is_set():
            return None
        turn: asyncio.Future[Placement | None] = asyncio.get_running_loop().create_future()
        self._waiting[ticket] = turn
        self.queue.add(ticket)
        self._outbox.changed()
        self.advance()
        try:
            return await turn
        except asyncio.CancelledError:
            if ticket in self._waiting:
                self._leave(ticket)
            elif not turn.cancelled() and (placement := turn.result()):
                self.end(placement)
            raise

    def prompt_was_read(self, placement: Placement) -> None:
        placement.prompt_was_read()
        self._outbox.changed()
        self.advance()

    def end(self, placement: Placement) -> None:
        placement.end()
        self._outbox.changed()
        self.advance()

    def correct(self, client: str, cost: float) -> None:
        self.queue.shares.charge(client, cost, time.monotonic())
        self._outbox.post(news.Corrected(self.url, client, cost))

    def set_limit(self, target: Target, value: int) -> None:
        target.limit = value
        self._outbox.post(news.Limited(self.url, target.url, value))
        self.advance()

    def doubt(self, state: EngineState) -> None:
        if state.health is Health.UP and not self.listed.has_router:
            state.health = Health.DOUBTED
            self._doubted.set()
            self.review()

    def advance(self, gives_way: bool = True) -> None:
        while not self._has_had_its_part() and (placement := self.queue.next(gives_way)):
            self._unheard += 1
            self._stop_giving_way()
            self._outbox.post(news.Left(self.url, placement.event))
            turn = self._waiting.pop(placement.ticket)
            if turn.cancelled():  # Its client has just left.
                placement.end()
            else:
                turn.set_result(placement)

        if not self._telling and self._has_had_its_part():
            self._telling = asyncio.create_task(self._tell_the_others())
        if not self._waiting or not self.queue.has_room:
            self._stop_giving_way()
        elif not self._giving_way or not gives_way:  # A prompt that waits for its engine gives up in time, too.
            self._stop_giving_way()
            self._giving_way = asyncio.get_running_loop().call_later(GIVE_WAY_SECONDS, self.advance, False)

    def _has_had_its_part(self) -> bool:
        """In a burst, every other replica may be filling the same room at the same moment."""
        by_others = self._unheard * len(self._others.heard)
        return by_others > 0 and by_others >= sum(target.room for target in self.queue.targets.values())

    async def _tell_the_others(self) -> None:
        told = self._unheard
        await self._others.exchange()
        self._unheard -= told
        self._telling = None
        self.advance()

    def _stop_giving_way(self) -> None:
        if self._giving_way:
            self._giving_way.cancel()
        self._giving_way = None

    def _leave(self, ticket: Ticket) -> None:
        self.queue.remove(ticket)
        self._outbox.changed()
        turn = self._waiting.pop(ticket)
        if not turn.done():
            turn.set_result(None)

    def _targets(self) -> list[tuple[Engine, EngineGroup]]:
        groups = self.listed.groups
        if self.listed.has_router:
            return [(Engine(name=ROUTER, url=self.url), EngineGroup(engines=()))]

        # While the operator is down, Kubernetes still adds to the Service an engine whose address has changed.
        health_path = groups[0].health_path if groups else "/health"
        service = Engine(name=SERVICE, url=self.url, state="NotReady"), EngineGroup(engines=(), health_path=health_path)
        return [service, *((engine, group) for group in groups for engine in group.engines)]

    def _updated(self, engine: Engine, group: EngineGroup) -> EngineState:
        health = Health.DOWN if engine.state == "NotReady" else Health.UP
        state = self.engines.get(engine.url)
        if not state or state.listed.incarnation != engine.incarnation:
            target = Target(engine.url, 0)
            if state:  # Its requests may not have ended yet, and give their load back to the same target.
                target = state.target
                target.cache = PrefixCache()
            state = EngineState(engine, group, target, health)
            target.limit = self.first_limit(state)
            return state

        if state.listed.state != engine.state:
            state.health = health
        has_other_limit = state.group.max_running != group.max_running
        state.listed, state.group = engine, group
        if has_other_limit:
            state.target.limit = self.first_limit(state)
        return state


class Queues:
    def __init__(self, outbox: Outbox, others: Others) -> None:
        self._others = others
        self.services: dict[str, ServiceQueue] = {}  # by URL
        self.doubted = asyncio.Event()
        self._outbox = outbox

    def follow(self, table: Table) -> None:
        for url in self.services.keys() - table.services.keys():
            gone = self.services.pop(url)
            gone.engines = {}
            gone.review()

        priorities = {name: client.priority for name, client in table.clients.items()}
        for url, listed in table.services.items():
            if url not in self.services:
                self.services[url] = ServiceQueue(url, self._outbox, self._others, self.doubted)
            self.services[url].queue.shares.priorities = priorities
            self.services[url].follow(listed)

        targets = [state.target for service in self.services.values() for state in service.engines.values()]
        for target in targets:
            target.cache.most_blocks = MOST_BLOCKS // len(targets)

    def advance(self) -> None:
        for service in self.services.values():
            service.advance()

    def reused_tokens(self) -> dict[str, float]:
        now = time.monotonic()
        reused = {}
        for service in self.services.values():
            for url, state in service.engines.items():
                if url != service.url:
                    reused[state.listed.name] = state.target.reused_tokens.at(now)
        return reused
