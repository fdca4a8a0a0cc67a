"""Creating the cells that a rollout finds missing: when each may be tried, and what its pods are told."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from workerpool.api import names
from workerpool.api.schema import Json
from workerpool.api.status import seconds
from workerpool.manifests.attempt import Attempt, companions
from workerpool.manifests.pod import pod
from workerpool.plan.core.actions import Create, cell_key
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.lifecycle import failing_nodes
from workerpool.plan.core.lifecycle.blocks import BlockChooser
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cells, find, staying
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.result import Output, after_refusal
from workerpool.ports import layout
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec, SecretRef, Upstream

WORKERS_PER_PASS = 256  # so that status, and everything else that a pass does, keeps up with a large pool


@dataclass(frozen=True)
class MissingCell:
    """A cell that should exist and does not, or lacks the members that an interrupted creation left out."""

    group: GroupSpec
    index: int
    upstreams: Sequence[Upstream] = ()  # only for a router that takes its engines as arguments


def create_cells(
    missing: Iterable[MissingCell],
    desired: Desired,
    cells: Cells,
    memory: Memory,
    snapshot: Snapshot,
    limit: float = WORKERS_PER_PASS,
) -> Iterator[Output]:
    blueprint = desired.blueprint
    may_wait = desired.can_spare(cells)  # These groups can do without, so a full quota is no problem of theirs.
    chooser, tried_after_refusal = BlockChooser(memory, snapshot), set[str]()
    for wanted in missing:
        if limit <= 0:
            return
        group, partial = wanted.group, find(cells, wanted.group.name, wanted.index)
        key, retry = cell_key(group.name, wanted.index), memory.retries.get((group.name, wanted.index))
        yield from after_refusal(key, snapshot)
        excused = snapshot.quota_problem(group.name) if group.name in may_wait else None
        yield from (output for output in after_refusal(group.name, snapshot) if output is not excused)
        backing_off = retry and not partial and snapshot.now < seconds(retry.not_before)
        if backing_off or not snapshot.may_write(key) or not snapshot.may_write(group.name):
            continue
        if group.name in snapshot.refusals:  # After a refusal, one cell finds out whether the cause has gone.
            if group.name in tried_after_refusal:
                continue
            tried_after_refusal.add(group.name)
        engines = engine_addresses(blueprint.uses[group.name], blueprint, cells, memory)
        if engines is None:
            continue
        blocks = chooser.choose(group, wanted.index, partial)
        if isinstance(blocks, Problem):
            yield blocks
            continue
        attempt = Attempt(
            cell=wanted.index,
            id=partial.leader.cell_id
            if partial
            else names.cell_id(snapshot.pool, group.name, wanted.index, snapshot.now),
            blocks=blocks,
            generation=group.generation,
            upstreams=wanted.upstreams,
            addresses=engines,
            quarantine=chooser.quarantine,
            domain=retry.domain if retry else None,
            avoided_nodes=failing_nodes.avoided_by(group.name, wanted.index, memory),
            preferred_nodes=desired.preferred_nodes.get(group.name, ()),
            options=snapshot.cluster.pod_options,
        )
        creation = _creation(blueprint, group, attempt, cells, snapshot)
        limit -= len(creation.pods)
        yield creation


def engine_addresses(
    used: frozenset[str], blueprint: Blueprint, cells: Cells, memory: Memory
) -> Mapping[str, Sequence[str]] | None:
    """The values of the `$(models.NAME.addrs)` among these placeholders, or None while some engine has no port yet."""
    values: dict[str, list[str]] = {name: [] for name in used if name.endswith(".addrs")}
    for name, found in values.items():
        for engines in blueprint.engines(name.split(".")[1]):
            for index in range(engines.cells):
                reserved = memory.reservations.get(names.pod(blueprint.pool, engines.name, index, 0))
                if cell := find(cells, engines.name, index):
                    ports = cell.leader.record.ports
                elif reserved or not (engines.settings.host_network and layout.width(engines.ports, 0)):
                    ports = layout.block(engines.ports, index, 0, reserved.start if reserved else None).ports
                else:
                    return None
                found.append(f"{names.stable_host(blueprint.pool, engines.name, index, 0)}:{ports['http']}")
    return values


def sample_pod(
    blueprint: Blueprint,
    group: GroupSpec,
    snapshot: Snapshot,
    cell_id: str,
    start: int | None,
    cell: int = 0,
    index: int = 0,
) -> Json:
    """A pod as the group would make it today, which is only looked at. It is told no other pod's address."""
    blocks = [layout.block(group.ports, cell, member, start) for member in range(index + 1)]
    engines = {name: [""] for name in blueprint.uses[group.name] if name.endswith(".addrs")}
    attempt = Attempt(cell, cell_id, blocks, group.generation, addresses=engines, options=snapshot.cluster.pod_options)
    return pod(blueprint, group, attempt, index, snapshot.cluster.preflight_image)


def _secrets_in_use(blueprint: Blueprint, cells: Cells) -> frozenset[SecretRef]:
    """Pods that call each other need the same token. Routers do not, since only the operator uses their key."""
    in_use: set[SecretRef] = set()
    for group in blueprint.groups.values():
        if not group.program.secrets or group.policy.interchangeable:
            continue
        running = [cell for cell in staying(cells, group.name) if cell.leader.ip]
        if group.policy.is_engine:  # An edit may have given the group its first token, which older cells do not hold.
            running = [cell for cell in running if cell.is_current(group)]
        held = set(group.program.secrets) if running else set()
        if not any(cell.leader.record.key_secret for cell in running):  # So may an upgrade, for the engine's key.
            held -= {group.program.api_key}
        in_use |= held
    return frozenset(in_use)


def _creation(blueprint: Blueprint, group: GroupSpec, attempt: Attempt, cells: Cells, snapshot: Snapshot) -> Create:
    partial = find(cells, group.name, attempt.cell)
    present = {worker.index for worker in partial.workers} if partial else set()
    absent = (member for member in range(group.cell_size) if member not in present)
    return Create(
        group=group.name,
        cell=attempt.cell,
        pods=[pod(blueprint, group, attempt, member, snapshot.cluster.preflight_image) for member in absent],
        companions=companions(snapshot.pool, group, attempt.id),
        secrets=group.generated_secrets,
        leader=partial.leader if partial else None,
        secrets_in_use=_secrets_in_use(blueprint, cells) if group.program.secrets else (),
    )
