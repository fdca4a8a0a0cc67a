"""No running cell is given up for a new revision until the API server has said that it would take a pod of it."""

from collections.abc import Sequence

from workerpool.api import names
from workerpool.manifests import gang
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.lifecycle import blocks
from workerpool.plan.core.lifecycle.create import sample_pod
from workerpool.plan.core.observed.cells import Cells, every, staying
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.requests import DryRunPod
from workerpool.plan.core.result import Output
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec


def check_new_revisions(desired: Desired, cells: Cells, snapshot: Snapshot) -> tuple[frozenset[str], Sequence[Output]]:
    """Returns the groups whose new revision is not yet known to be possible, and the requests that will tell."""
    unproven, outputs = set(), list[Output]()
    running = {
        (c.leader.model, c.leader.generation)
        for c in every(cells)
        if c.leader.policy.rolls_with_model and not c.leaving
    }
    for group in desired.groups.values():
        current = {cell.is_current(group) for cell in staying(cells, group.name)}
        replaces_cells = False in current and group.settings.group.rollout.type != "OnDelete"
        replaces_generation = group.policy.rolls_with_model and any(
            model == group.model and generation != group.generation for model, generation in running
        )
        if not group.cells or group.provisional or not (replaces_cells or replaces_generation):
            continue
        if problem := blocks.too_wide(group, snapshot.cluster.port_ranges):
            outputs.append(problem)
            objections = None
        else:
            # It is asked throughout a rollout, or the answer would be missing whenever no new cell happens to exist.
            outputs.append(request := _request(desired.blueprint, group, snapshot))
            objections = snapshot.report(request)
        if True not in current and objections != ():  # A new cell that exists is proof enough.
            unproven.add(group.name)
            outputs += objections or ()
    return frozenset(unproven), outputs


def _request(blueprint: Blueprint, group: GroupSpec, snapshot: Snapshot) -> DryRunPod:
    start = snapshot.cluster.port_ranges[0].start if group.settings.host_network else None
    sample = sample_pod(blueprint, group, snapshot, names.cell_id(snapshot.pool, group.name, 0, "trial"), start)
    return DryRunPod(group.name, group.revision, gang.for_dry_run(sample, group))
