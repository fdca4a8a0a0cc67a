"""No running cell is given up for a new revision until the API server has said that it would take a pod of it."""

from collections.abc import Collection
from typing import NamedTuple

from workerpool.api import names
from workerpool.manifests import gang
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.lifecycle import blocks
from workerpool.plan.core.lifecycle.create import sample_pod
from workerpool.plan.core.observed.cells import Cells, every, staying
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.requests import DryRunPod
from workerpool.plan.core.result import Result
from workerpool.plan.core.routing.routers import GenerationKey
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec


class DryRuns(NamedTuple):
    unproven: frozenset[str]  # the groups whose new revision is not yet known to be possible
    result: Result  # the requests that will tell, and what the API server has objected to


def check_new_revisions(desired: Desired, cells: Cells, snapshot: Snapshot) -> DryRuns:
    unproven = set()
    result = Result()
    running = _running_generations(cells)
    for group in desired.groups.values():
        if not group.cells or group.provisional:
            continue

        existing = staying(cells, group.name)
        current = sum(cell.is_current(group) for cell in existing)
        replaces_cells = current < len(existing) and group.settings.group.rollout.type != "OnDelete"
        if not replaces_cells and not _replaces_a_generation(group, running):
            continue

        too_wide = blocks.too_wide(group, snapshot.cluster.port_ranges)
        if too_wide:
            result.problems.append(too_wide)
            objections = None
        else:
            # It is asked throughout a rollout, or the answer would be missing whenever no new cell happens to exist.
            request = _request(desired.blueprint, group, snapshot)
            result.requests.append(request)
            objections = snapshot.report(request)

        # A new cell that exists is proof enough.
        if current or objections == ():
            continue
        unproven.add(group.name)
        if objections:
            result.problems += objections
    return DryRuns(frozenset(unproven), result)


def _running_generations(cells: Cells) -> set[GenerationKey]:
    running = set()
    for cell in every(cells):
        leader = cell.leader
        if leader.policy.rolls_with_model and not cell.leaving:
            running.add((leader.model, leader.generation))
    return running


def _replaces_a_generation(group: GroupSpec, running: Collection[GenerationKey]) -> bool:
    if not group.policy.rolls_with_model:
        return False
    return any(model == group.model and generation != group.generation for model, generation in running)


def _request(blueprint: Blueprint, group: GroupSpec, snapshot: Snapshot) -> DryRunPod:
    start = None
    if group.settings.host_network:
        start = snapshot.cluster.port_ranges[0].start

    cell_id = names.cell_id(snapshot.pool, group.name, 0, "trial")
    sample = sample_pod(blueprint, group, snapshot, cell_id, start)
    return DryRunPod(group.name, group.revision, gang.for_dry_run(sample, group))
