"""The engines in the endpoint's table."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from workerpool.api import names
from workerpool.api.endpoint_table import Engine, EngineGroup, Gauges, Service, Table
from workerpool.plan.core.observed.cells import Cell, CellKey, Cells, every
from workerpool.plan.core.observed.snapshot import Worker
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec


@dataclass(frozen=True)
class EngineFacts:
    """What features know about engines."""

    # What a cell has been seen to run at once, by its group and its revision.
    capacities: Mapping[tuple[str, str], int] = field(default_factory=dict)
    # Ready cells that may yet be withheld. Only those that the endpoint has already are listed.
    unchecked: Collection[CellKey] = ()


def list_services(
    blueprint: Blueprint, cells: Cells, routed: Collection[str], facts: EngineFacts, last: Table | None
) -> dict[str, Service]:
    """`last` is the latest table that is known."""
    left_out = _new_and_unchecked(cells, facts, last)
    alike: dict[str, dict[tuple[str, str], list[Cell]]] = {}  # by model, and then by group and revision
    for cell in every(cells):
        leader = cell.leader
        if cell.key in left_out or not state_of(cell):
            continue
        if leader.record.role == "regular" or leader.model in routed:
            alike.setdefault(leader.model, {}).setdefault((leader.group, leader.revision), []).append(cell)

    services = {}
    for track in blueprint.tracks:
        model = track.model.name
        specs = blueprint.engines(model)
        groups = [_group(members, specs, facts) for _, members in sorted(alike.get(model, {}).items())]
        url = names.model_url(blueprint.pool, model)
        services[url] = Service(model=model, has_router=model in routed, groups=tuple(groups))
    return services


def state_of(cell: Cell) -> str | None:
    """Its state in the table, or None if it is not listed."""
    leader = cell.leader
    if not leader.policy.is_engine or leader.index != 0 or not leader.ip:
        return None
    if cell.leaving or cell.withheld:
        return None
    if cell.draining_since:
        return "Draining"
    return "Serving" if cell.ready else "NotReady"


def states_in(table: Table) -> dict[str, str]:
    """The state of each engine, by its incarnation."""
    states: dict[str, str] = {}
    for service in table.services.values():
        for group in service.groups:
            states.update((engine.incarnation, engine.state) for engine in group.engines)
    return states


def _new_and_unchecked(cells: Cells, facts: EngineFacts, last: Table | None) -> set[CellKey]:
    """Without an earlier list none is known to be new, and a restart of the operator must take no engine away."""
    if not facts.unchecked or not last or not last.services:
        return set()
    listed = states_in(last)
    return {(name, i) for name, i in facts.unchecked if cells[name][i].leader.incarnation not in listed}


def _group(cells: Sequence[Cell], specs: Sequence[GroupSpec], facts: EngineFacts) -> EngineGroup:
    leader = cells[0].leader
    group = EngineGroup(
        engines=tuple(_engine(cell) for cell in cells),
        role=leader.record.role,
        served_name=leader.record.served_name,
        capacity=facts.capacities.get((leader.group, leader.revision)),
    )
    spec = _spec_of_its_program(leader, specs)
    if not spec:
        return group

    told: dict[str, object] = {"health_path": _health_path(spec) or group.health_path}
    api = spec.program.engine_api
    if api and spec.program.load_metrics:
        metrics = api.metrics
        told["gauges"] = Gauges(
            path=metrics.path,
            running=metrics.running,
            waiting=metrics.waiting,
            waiting_for_prefill=metrics.waiting_for_prefill,
        )
    # The flags of an outdated pod are not known.
    if api and api.max_running_is_certain and spec.revision == leader.revision:
        told["max_running"] = api.max_running
    return group.model_copy(update=told)


def _engine(cell: Cell) -> Engine:
    leader = cell.leader
    fields = {"name": leader.name, "url": leader.url(), "incarnation": leader.incarnation, "state": state_of(cell)}
    return Engine.model_validate(fields)


def _spec_of_its_program(leader: Worker, specs: Sequence[GroupSpec]) -> GroupSpec | None:
    """Its own group, or else one with the same gauges. An outdated pod may be of another runtime."""
    for spec in specs:
        if spec.name == leader.group and spec.revision == leader.revision:
            return spec
    for spec in specs:
        if spec.role == leader.record.role and tuple(spec.program.load_metrics) == leader.record.load_metrics:
            return spec
    return None


def _health_path(group: GroupSpec) -> str | None:
    """The path of its readiness probe, which a template may have changed."""
    for probe in (group.settings.main_container.get("readinessProbe"), group.sample_launch.readiness):
        match probe:
            case {"httpGet": {"path": str(path)}} if path.startswith("/") and "$(" not in path:
                return path
    return None
