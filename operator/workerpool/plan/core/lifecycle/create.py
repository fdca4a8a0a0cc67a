"""Creating the cells that a rollout finds missing: when each may be tried, and what its pods are told."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from workerpool.api import names
from workerpool.api.schema import Json
from workerpool.api.status import seconds
from workerpool.manifests import guard
from workerpool.manifests.attempt import Attempt, companions
from workerpool.manifests.gang import Admission
from workerpool.manifests.pod import pod
from workerpool.plan.core.actions import Create, cell_key
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.lifecycle import failing_nodes
from workerpool.plan.core.lifecycle.blocks import BlockChooser, needs_a_block
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cells, find, staying
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.plan.core.result import Result, after_refusal
from workerpool.ports import layout
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec, SecretRef, Upstream
from workerpool.specs.placeholders import engine_lists, listed_model

WORKERS_PER_PASS = 256  # so that status, and everything else that a pass does, keeps up with a large pool


@dataclass(frozen=True)
class MissingCell:
    """A cell that should exist and does not, or lacks the members that an interrupted creation left out."""

    group: GroupSpec
    index: int
    upstreams: Sequence[Upstream] = ()  # only for a router that takes its engines as arguments
    admission: Admission | None = None  # if a gang scheduler is to admit it together with other cells


def create_cells(
    missing: Iterable[MissingCell],
    desired: Desired,
    cells: Cells,
    memory: Memory,
    snapshot: Snapshot,
    limit: float = WORKERS_PER_PASS,
) -> Result:
    may_wait = desired.can_spare(cells)  # These groups can do without, so a full quota is no problem of theirs.
    chooser = BlockChooser(memory, snapshot)
    tried_after_refusal: set[str] = set()

    result = Result()
    for wanted in missing:
        if limit <= 0:
            break
        group = wanted.group
        result.add(after_refusal(cell_key(group.name, wanted.index), snapshot))
        result.add(_after_group_refusal(group.name, group.name in may_wait, snapshot))
        if not _is_due(wanted, cells, memory, snapshot):
            continue

        if group.name in snapshot.refusals:  # After a refusal, one cell finds out whether the cause has gone.
            if group.name in tried_after_refusal:
                continue
            tried_after_refusal.add(group.name)

        attempt = _attempt(wanted, chooser, desired, cells, memory, snapshot)
        if isinstance(attempt, Problem):
            result.problems.append(attempt)
        elif attempt:
            creation = _creation(desired.blueprint, group, attempt, cells, snapshot)
            result.actions.append(creation)
            limit -= len(creation.pods)
    return result


def _after_group_refusal(group: str, may_wait: bool, snapshot: Snapshot) -> Result:
    result = after_refusal(group, snapshot)
    if may_wait and snapshot.quota_problem(group):
        result.problems.clear()
    return result


def _is_due(wanted: MissingCell, cells: Cells, memory: Memory, snapshot: Snapshot) -> bool:
    """Whether the waits after a refusal and after a failure are over."""
    group = wanted.group.name
    if not snapshot.may_write(group) or not snapshot.may_write(cell_key(group, wanted.index)):
        return False
    if find(cells, group, wanted.index):  # The attempt has begun, and is only completed.
        return True
    retry = memory.retries.get((group, wanted.index))
    return not retry or snapshot.now >= seconds(retry.not_before)


def _attempt(
    wanted: MissingCell, chooser: BlockChooser, desired: Desired, cells: Cells, memory: Memory, snapshot: Snapshot
) -> Attempt | Problem | None:
    """What a cell's pods are told, or why it has no ports. None while an engine that it must be told of has none."""
    group = wanted.group
    blueprint = desired.blueprint
    addresses = engine_addresses(blueprint.uses[group.name], blueprint, cells, memory)
    if addresses is None:
        return None

    partial = find(cells, group.name, wanted.index)
    blocks = chooser.choose(group, wanted.index, partial)
    if isinstance(blocks, Problem):
        return blocks

    if partial:
        cell_id = partial.leader.cell_id
    else:
        cell_id = names.cell_id(snapshot.pool, group.name, wanted.index, snapshot.now)

    retry = memory.retries.get((group.name, wanted.index))
    return Attempt(
        cell=wanted.index,
        id=cell_id,
        blocks=blocks,
        generation=group.generation,
        upstreams=wanted.upstreams,
        addresses=addresses,
        quarantine=chooser.quarantine,
        domain=retry.domain if retry else None,
        avoided_nodes=failing_nodes.avoided_by(group.name, wanted.index, memory),
        preferred_nodes=desired.preferred_nodes.get(group.name, ()),
        options=snapshot.cluster.pod_options,
        admission=wanted.admission,
    )


def engine_addresses(
    used: frozenset[str], blueprint: Blueprint, cells: Cells, memory: Memory
) -> Mapping[str, Sequence[str]] | None:
    """The values of the lists of engines among these placeholders, or None while some engine has no port yet."""
    values = {}
    for placeholder in used:
        model = listed_model(placeholder)
        if not model:
            continue
        prefix = engine_lists(model)[placeholder]
        addresses = []
        for group in blueprint.engines(model):
            for index in range(group.cells):
                port = _http_port(blueprint, group, index, cells, memory)
                if port is None:
                    return None
                host = names.stable_host(blueprint.pool, group.name, index, 0)
                addresses.append(f"{prefix}{host}:{port}")
        values[placeholder] = addresses
    return values


def _http_port(blueprint: Blueprint, group: GroupSpec, index: int, cells: Cells, memory: Memory) -> int | None:
    """The port that an engine's leader has or will have, or None if its block is still to be chosen."""
    cell = find(cells, group.name, index)
    if cell:
        return cell.leader.record.ports["http"]

    reserved = memory.reservations.get(names.pod(blueprint.pool, group.name, index, 0))
    if not reserved and needs_a_block(group, 0):
        return None
    start = reserved.start if reserved else None
    return layout.block(group.ports, index, 0, start).ports["http"]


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
    engines = {name: [""] for name in blueprint.uses[group.name] if listed_model(name)}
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
        if not running:
            continue

        secrets = set(group.program.secrets)
        if not any(cell.leader.record.key_secret for cell in running):  # So may an upgrade, for the engine's key.
            secrets -= {group.program.api_key}
        api = group.program.engine_api
        if api and api.admin_key and not api.calls_admin_routes:  # Only the pod itself uses that key.
            secrets -= {SecretRef(*api.admin_key)}
        in_use |= secrets
    return frozenset(in_use)


def _creation(blueprint: Blueprint, group: GroupSpec, attempt: Attempt, cells: Cells, snapshot: Snapshot) -> Create:
    leader = None
    present: set[int] = set()
    partial = find(cells, group.name, attempt.cell)
    if partial:
        leader = partial.leader
        present = {worker.index for worker in partial.workers}

    pods = []
    for member in range(group.cell_size):
        if member not in present:
            pods.append(pod(blueprint, group, attempt, member, snapshot.cluster.preflight_image))

    secrets = list(group.generated_secrets)
    if guard.is_added(blueprint.spec, group, attempt.options.guard_image):
        secrets.append(guard.key(snapshot.pool))  # It is mounted, so running pods would follow a new one.

    return Create(
        group=group.name,
        cell=attempt.cell,
        pods=pods,
        companions=companions(snapshot.pool, group, attempt.id, admitted_alone=not attempt.admission),
        secrets=secrets,
        leader=leader,
        secrets_in_use=_secrets_in_use(blueprint, cells) if group.program.secrets else (),
    )
