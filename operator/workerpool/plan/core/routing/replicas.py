"""Which engines the endpoint's replicas send to, as far as is known. routers.py asks this beside the routers."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from workerpool.plan.core.desired import Desired
from workerpool.plan.core.observed.cells import Cell
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.requests import SyncEndpoint
from workerpool.plan.core.routing.services import state_of, states_in


@dataclass(frozen=True)
class ObservedReplicas:
    """The default is that of a pool without an endpoint."""

    direct: Collection[str] = ()  # the models whose engines they are to choose themselves
    were_direct: Collection[str] = ()  # the same, by the last table that they were sent
    states: Mapping[str, str] | None = None  # in that table, by incarnation. None unless every ready replica took it.
    stopping_are_known: bool = True  # whether those that are stopping took it too

    def is_known(self, model: str) -> bool:
        return model not in self.direct or self.states is not None

    def lack(self, engine: Cell) -> bool:
        """Whether they are known not to give it requests."""
        leader = engine.leader
        if self.states is None or not leader.policy.is_engine or leader.model not in self.direct:
            return False
        return self.states.get(leader.incarnation) != "Serving"

    def may_send_to(self, draining: Cell) -> bool:
        leader = draining.leader
        if leader.model not in self.direct and leader.model not in self.were_direct:
            return False
        if self.states is None or not self.stopping_are_known:
            return True
        return self.states.get(leader.incarnation) not in (None, state_of(draining))


def observe_replicas(desired: Desired, routed: Collection[str], snapshot: Snapshot) -> ObservedReplicas:
    if not desired.blueprint.spec.endpoint or desired.stopped:
        return ObservedReplicas()
    direct = {model for model in desired.models if model not in routed}
    state = snapshot.report(SyncEndpoint())
    if not state:
        return ObservedReplicas(direct)

    were_direct = {service.model for service in state.table.services.values() if not service.has_router}
    states = None if state.failure else states_in(state.table)
    return ObservedReplicas(direct, were_direct, states, state.stopping_took_it)
