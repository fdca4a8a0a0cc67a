"""Which engines each router should hold, and which it was last seen to hold. All of it follows from the pods alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from workerpool.api.record import STATIC
from workerpool.plan.core.observed.cells import Cell, Cells, every
from workerpool.plan.core.observed.snapshot import Snapshot, Unknown, Worker
from workerpool.plan.core.requests import RouterState, SyncRouter
from workerpool.plan.core.result import Deadline, Output
from workerpool.plan.core.routing import unreachable
from workerpool.specs.group import PRE_STOP_SECONDS, SecretRef, Upstream
from workerpool.specs.routers import admin_api

CLOSING_SECONDS = PRE_STOP_SECONDS + 2  # a router that was deleted this long ago takes no new request

Generation = tuple[str, str]  # a model's name and the value of its pods' `generation` label


def out_of_routing(engine: Cell) -> str | None:
    """Why an engine must get no new request, if it must not. Every router's list of engines follows from this.

    A model without a router is reached through its Service, which follows readiness and the `serving` label instead.
    """
    if not engine.ready:
        return "NotReady"
    return engine.withheld or ("Draining" if engine.draining_since else None)


def can_serve(roles: Iterable[str]) -> bool:
    """Whether engines of these roles are enough to answer a request."""
    present = set(roles)
    return "regular" in present or present >= {"prefill", "decode"}


def upstream(engine: Cell, with_key: bool = False) -> Upstream:
    record = engine.leader.record
    bootstrap = record.ports.get("bootstrap") if record.role == "prefill" else None
    secret = SecretRef(*record.key_secret, generated=False) if with_key and record.key_secret else None
    return Upstream(engine.leader.url(by_name=True) or "", record.role, bootstrap, record.served_name, secret)


@dataclass(frozen=True)
class Router:
    pod: Worker
    state: RouterState | None  # none while it is unknown
    request: SyncRouter | None = None  # none for a router that cannot be told about engines, or need not be
    unknown: Unknown | None = None  # why the request fails, once it has been tried

    @property
    def in_service(self) -> bool:
        return self.pod.ready_since is not None and not self.pod.deleted_since

    def lacks(self, engine: Cell) -> bool:
        """Whether it is known not to hold the engine."""
        return self.state is not None and engine.leader.url(by_name=True) not in self.state.urls


@dataclass(frozen=True)
class Routing:
    engines: Mapping[Generation, Sequence[Cell]]
    routers: Mapping[Generation, Sequence[Router]]
    now: float

    def is_known(self, model: str) -> bool:
        """Whether the model's routers in service, or all of them if none is, have said which engines they hold."""
        routers = [router for (name, _), its in self.routers.items() if name == model for router in its]
        asked = [router for router in routers if router.in_service] or [router for router in routers if router.request]
        return all(router.state is not None for router in asked)

    def is_missing(self, engine: Cell) -> bool:
        """Whether some router in service is known not to hold it. Without `is_known`, False proves nothing."""
        return any(router.lacks(engine) for router in self._routers_of(engine) if router.in_service)

    def is_filled(self, router: Cell) -> bool:
        """Whether a router is known to hold every engine that it should."""
        its = self.routers.get((router.leader.model, router.leader.generation), ())
        return all(
            found.state is not None and found.state.urls >= {engine.url for engine in found.request.engines}
            for found in its
            if found.request and found.pod.uid == router.leader.uid
        )

    def may_send_to(self, engine: Cell) -> bool:
        """Whether some router may still send it a new request, and would stop if it were told to."""
        for router in self._routers_of(engine):
            closed = router.pod.deleted_since and self.now >= router.pod.deleted_since + CLOSING_SECONDS
            if not closed and not router.lacks(engine) and not _keeps_draining_engines(router.pod):
                return True
        return False

    def static_upstreams(self, model: str, generation: str) -> tuple[Upstream, ...]:
        """The arguments of a router that takes its engines at start.

        An engine that is listed stays so while it is not ready, or each lapse would replace the routers.
        """
        listed = {url for router in self.routers.get((model, generation), ()) for url in router.pod.record.upstreams}
        engines = (c for c in self.engines.get((model, generation), ()) if not c.leaving and not c.draining_since)
        allowed = (cell for cell in engines if not (cell.ready and cell.withheld))
        return tuple(upstream(cell) for cell in allowed if cell.ready or upstream(cell).url in listed)

    def _routers_of(self, engine: Cell) -> Sequence[Router]:
        first = engine.leader
        return self.routers.get((first.model, first.generation), ()) if first.policy.is_engine else ()


def observe_routing(cells: Cells, snapshot: Snapshot) -> Routing:
    engines: defaultdict[Generation, list[Cell]] = defaultdict(list)
    routers: defaultdict[Generation, list[Router]] = defaultdict(list)
    for cell in every(cells):
        if cell.leader.policy.is_engine:
            engines[cell.leader.model, cell.leader.generation].append(cell)
    for pod in (cell.leader for cell in every(cells) if cell.leader.record.admin and not cell.leader.stopped):
        generation = pod.model, pod.generation
        routers[generation].append(_router(pod, engines.get(generation, ()), snapshot))
    return Routing(dict(engines), dict(routers), snapshot.now)


def sync_routers(routing: Routing) -> Iterator[Output]:
    for router in (router for routers in routing.routers.values() for router in routers):
        if router.request:
            yield router.request
        yield from unreachable.report(router.pod, router.unknown, routing.now)
        if router.pod.deleted_since:
            yield Deadline(router.pod.deleted_since + CLOSING_SECONDS)


def _router(pod: Worker, engines: Sequence[Cell], snapshot: Snapshot) -> Router:
    record, url = pod.record, pod.url()
    if record.admin == STATIC:
        return Router(pod, RouterState(frozenset(record.upstreams)))
    if not url or not record.admin or pod.down:  # A router that does not run holds nothing.
        return Router(pod, RouterState())
    if pod.deleted_since:  # It keeps its engines for the requests that still arrive.
        return Router(pod, None)
    allowed = (None, "Draining") if _keeps_draining_engines(pod) else (None,)
    wanted = frozenset(upstream(cell, record.guards_engines) for cell in engines if out_of_routing(cell) in allowed)
    request = SyncRouter(pod.uid, url, record.admin, record.admin_secret, wanted)
    state = snapshot.report(request)
    return Router(pod, state, request, state.failure if state else snapshot.unknown(request))


def _keeps_draining_engines(router: Worker) -> bool:
    """Some routers fail the running requests of an engine that is removed from them."""
    return admin_api(router.record.admin).removal_cuts_requests
