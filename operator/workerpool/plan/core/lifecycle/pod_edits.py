"""Edits to a running pod beyond its identity: its other labels and annotations are put back, and an image is reported.

A value that the operator still manages is left alone, since only an admission webhook can have made it differ.
"""

from workerpool.manifests import disruption
from workerpool.manifests.pod import fixed_metadata
from workerpool.plan.core import reasons
from workerpool.plan.core.actions import RestoreMetadata
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.lifecycle.create import sample_pod
from workerpool.plan.core.observed.cells import Cells, staying
from workerpool.plan.core.observed.snapshot import MetadataKey, Problem, Snapshot, Worker
from workerpool.plan.core.result import Result
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec


def repair_pods(desired: Desired, cells: Cells, snapshot: Snapshot) -> Result:
    """The spec says nothing about the pods of an earlier revision, beyond whether their group can spare them."""
    result = Result()
    for group in desired.blueprint.groups.values():
        result.add(_repair_group(desired, group, cells, snapshot))
    return result


def _repair_group(desired: Desired, group: GroupSpec, cells: Cells, snapshot: Snapshot) -> Result:
    set_by_template = disruption.DO_NOT_DISRUPT in disruption.written_annotations(group)
    protection = disruption.annotations(group, group.name in desired.in_use).get(disruption.DO_NOT_DISRUPT)

    result = Result()
    fixed = None
    for cell in staying(cells, group.name):
        is_current = cell.is_current(group)
        if fixed is None or group.cell_size > 1:  # Only a gang's metadata differs from cell to cell.
            fixed = fixed_metadata(group, cell.leader.cell_id, admitted_alone=not cell.leader.record.admission)

        for worker in cell.workers:
            changes = {} if set_by_template else _protection_changes(worker, protection)
            if is_current:
                changes.update(_lost_metadata(worker, fixed))
            if changes:
                result.actions.append(RestoreMetadata(worker, changes))
            if is_current and worker.edited_images:
                result.problems += _image_problems(desired.blueprint, group, worker, snapshot)
    return result


def _lost_metadata(worker: Worker, wanted: dict[MetadataKey, str]) -> dict[MetadataKey, str]:
    lost = {}
    for key, value in wanted.items():
        if key not in worker.other_metadata or worker.other_metadata[key] not in (None, value):
            lost[key] = value
    return lost


def _protection_changes(worker: Worker, wanted: str | None) -> dict[MetadataKey, str | None]:
    """Keeps Karpenter's annotation in step with what the group can spare, unless a person has set it."""
    key = "annotations", disruption.DO_NOT_DISRUPT
    present = key in worker.other_metadata
    if wanted and not present:
        return {key: wanted}

    set_by_operator = present and worker.other_metadata[key] is None
    if set_by_operator and not wanted:
        return {key: None}
    return {}


def _image_problems(blueprint: Blueprint, group: GroupSpec, worker: Worker, snapshot: Snapshot) -> list[Problem]:
    """Putting an image back would restart the container without draining it."""
    sample = sample_pod(blueprint, group, snapshot, worker.cell_id, worker.record.start, worker.cell, worker.index)
    spec = sample["spec"]

    problems = []
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        image = worker.edited_images.get(container["name"])
        if not image or image == container.get("image"):
            continue
        cause = f"was edited to run {image} in container {container['name']}, which is not the spec's image"
        advice = "delete the pod, or change the image in the spec"
        problems.append(Problem(reasons.POD_EDITED, f"pod {worker.name} {cause}; {advice}"))
    return problems
