"""Which engines each router should have, and which it was last seen to have. All of it follows from the pods alone."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from workerpool.api.record import STATIC
from workerpool.plan.core import reasons
from workerpool.plan.core.observed.cells import Cell, Cells, every
from workerpool.plan.core.observed.snapshot import Snapshot, Unknown, Worker
from workerpool.plan.core.requests import RouterState, SyncRouter
from workerpool.plan.core.result import Result
from workerpool.plan.core.routing import unreachable
from workerpool.plan.core.routing.replicas import ObservedReplicas
from workerpool.specs.group import PRE_STOP_SECONDS, SecretRef, Upstream
from workerpool.specs.routers import admin_api

CLOSING_SECONDS = PRE_STOP_SECONDS + 2  # a router that was deleted this long ago takes no new request

GenerationKey = tuple[str, str]  # a model's name and the value of its pods' `generation` label


def out_of_routing(engine: Cell) -> str | None:
    """Why an engine must get no new request, if it must not. Every router's list of engines follows from this.

    A model without a router is reached through services.py, or its Service, which follows the `serving` label.
    """
    if not engine.ready:
        return reasons.NOT_READY
    if engine.withheld:
        return engine.withheld
    if engine.draining_since:
        return reasons.DRAINING
    return None


def can_serve(roles: Iterable[str]) -> bool:
    """Whether engines of these roles are enough to answer a request."""
    present = set(roles)
    return "regular" in present or present >= {"prefill", "decode"}


def upstream(engine: Cell, with_key: bool = False) -> Upstream:
    record = engine.leader.record
    url = engine.leader.url(by_name=True) or ""

    bootstrap_port = None
    if record.role == "prefill":
        bootstrap_port = record.ports.get("bootstrap")

    key_secret = None
    if with_key and record.key_secret:
        key_secret = SecretRef(*record.key_secret, generated=False)

    return Upstream(url, record.role, bootstrap_port, record.served_name, key_secret)


@dataclass(frozen=True)
class ObservedRouter:
    pod: Worker
    state: RouterState | None  # none while it is unknown
    request: SyncRouter | None = None  # none for a router that cannot be told about engines, or need not be
    unknown: Unknown | None = None  # why the request fails, once it has been tried

    @property
    def in_service(self) -> bool:
        return self.pod.ready_since is not None and not self.pod.deleted_since

    @property
    def is_filled(self) -> bool:
        """Whether it is known to have every engine that it is being told of."""
        if not self.request:
            return True
        if self.state is None:
            return False
        return self.state.urls >= {engine.url for engine in self.request.engines}

    def lacks(self, engine: Cell) -> bool:
        """Whether it is known not to have the engine."""
        return self.state is not None and engine.leader.url(by_name=True) not in self.state.urls

    def is_closed(self, now: float) -> bool:
        if not self.pod.deleted_since:
            return False
        return now >= self.pod.deleted_since + CLOSING_SECONDS


@dataclass(frozen=True)
class Routing:
    engines: Mapping[GenerationKey, Sequence[Cell]]
    routers: Mapping[GenerationKey, Sequence[ObservedRouter]]
    now: float
    replicas: ObservedReplicas  # They stand in for the routers of a model that has none.
    routed: Collection[str]  # the models whose requests go through routers

    def is_known(self, model: str) -> bool:
        """Whether the model's routers in service, or all of them if none is, have said which engines they have."""
        if not self.replicas.is_known(model):
            return False

        routers: list[ObservedRouter] = []
        for (name, _), of_generation in self.routers.items():
            if name == model:
                routers += of_generation

        asked = [router for router in routers if router.in_service]
        if not asked:
            asked = [router for router in routers if router.request]
        return all(router.state is not None for router in asked)

    def is_missing(self, engine: Cell) -> bool:
        """Whether some router in service is known not to have it. Without `is_known`, False proves nothing."""
        if self.replicas.lack(engine):
            return True
        return any(router.in_service and router.lacks(engine) for router in self._routers_of(engine))

    def is_filled(self, router: Cell) -> bool:
        """Whether a router is known to have every engine that it should."""
        leader = router.leader
        for observed in self.routers.get((leader.model, leader.generation), ()):
            if observed.pod.uid == leader.uid:
                return observed.is_filled
        return True

    def may_send_to(self, engine: Cell) -> bool:
        """Whether some router may still send it a new request, and would stop if it were told to."""
        if self.replicas.may_send_to(engine):
            return True
        for router in self._routers_of(engine):
            if router.is_closed(self.now) or router.lacks(engine):
                continue
            if not _keeps_draining_engines(router.pod):
                return True
        return False

    def static_upstreams(self, model: str, generation: str) -> tuple[Upstream, ...]:
        """The arguments of a router that takes its engines at start.

        An engine that is listed stays so while it is not ready, or each lapse would replace the routers.
        """
        listed: set[str] = set()
        for router in self.routers.get((model, generation), ()):
            listed.update(router.pod.record.upstreams)

        upstreams = []
        for engine in self.engines.get((model, generation), ()):
            if engine.leaving or engine.draining_since:
                continue
            if engine.ready and engine.withheld:
                continue
            candidate = upstream(engine)
            if engine.ready or candidate.url in listed:
                upstreams.append(candidate)
        return tuple(upstreams)

    def _routers_of(self, engine: Cell) -> Sequence[ObservedRouter]:
        leader = engine.leader
        if not leader.policy.is_engine:
            return ()
        return self.routers.get((leader.model, leader.generation), ())


def observe_routing(cells: Cells, replicas: ObservedReplicas, routed: Collection[str], snapshot: Snapshot) -> Routing:
    engines: defaultdict[GenerationKey, list[Cell]] = defaultdict(list)
    router_pods = []
    for cell in every(cells):
        leader = cell.leader
        if leader.policy.is_engine:
            engines[leader.model, leader.generation].append(cell)
        if leader.record.admin and not leader.stopped:
            router_pods.append(leader)

    routers: defaultdict[GenerationKey, list[ObservedRouter]] = defaultdict(list)
    for pod in router_pods:
        generation = (pod.model, pod.generation)
        routers[generation].append(_observe_router(pod, engines.get(generation, ()), snapshot))
    return Routing(dict(engines), dict(routers), snapshot.now, replicas, routed)


def sync_routers(routing: Routing) -> Result:
    result = Result()
    for routers in routing.routers.values():
        for router in routers:
            if router.request:
                result.requests.append(router.request)
            if router.unknown:
                result.add(unreachable.report(router.pod, router.unknown, routing.now))
            if router.pod.deleted_since:
                result.deadlines.append(router.pod.deleted_since + CLOSING_SECONDS)
    return result


def _observe_router(pod: Worker, engines: Sequence[Cell], snapshot: Snapshot) -> ObservedRouter:
    record = pod.record
    url = pod.url()
    if record.admin == STATIC:
        return ObservedRouter(pod, RouterState(frozenset(record.upstreams)))
    if not url or not record.admin or pod.down:  # A router that does not run has no engines.
        return ObservedRouter(pod, RouterState())
    if pod.deleted_since:  # It keeps its engines for the requests that still arrive.
        return ObservedRouter(pod, None)

    wanted = _wanted_upstreams(pod, engines)
    request = SyncRouter(pod.uid, url, record.admin, record.admin_secret, wanted, guarded=bool(pod.guard))
    state = snapshot.report(request)
    if state:
        return ObservedRouter(pod, state, request, state.failure)
    return ObservedRouter(pod, None, request, snapshot.unknown(request))


def _wanted_upstreams(router: Worker, engines: Sequence[Cell]) -> frozenset[Upstream]:
    keeps_draining = _keeps_draining_engines(router)
    wanted = []
    for engine in engines:
        reason = out_of_routing(engine)
        if reason is None or (reason == reasons.DRAINING and keeps_draining):
            wanted.append(upstream(engine, router.record.guards_engines))
    return frozenset(wanted)


def _keeps_draining_engines(router: Worker) -> bool:
    """Some routers fail the running requests of an engine that is removed from them."""
    return admin_api(router.record.admin).removal_cuts_requests
