"""From a spec to a checked blueprint."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from workerpool.api.group import WorkerGroup
from workerpool.api.pool import Pool, PoolSpec
from workerpool.api.schema import SpecError, refuse
from workerpool.specs import checks, endpoint, inputs, limits, model, ray, registries, serving
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.settings import Settings
from workerpool.specs.worker import Program, WorkerSpec


def worker_specs(pool: Pool, spec: PoolSpec, image_mirror: str = "") -> Blueprint:
    """Raises one SpecError with everything that is wrong."""
    refuse(registries.problems(spec))
    groups: list[WorkerSpec] = []
    problems: list[str] = []
    for build in _builders(pool, spec):
        try:
            group = build()
        except SpecError as error:
            problems += error.problems
        else:
            groups.append(replace(group, cells=group.cells * spec.replicas) if group.scales_with_pool else group)
    blueprint = Blueprint(pool, spec, {group.name: group for group in groups}, image_mirror)
    if not problems:  # with a group missing, references to it would look like mistakes
        problems += [*checks.references(blueprint), *serving.problems(blueprint)]
    refuse([*problems, *checks.shapes(spec, groups), *limits.problems(pool, groups), *endpoint.problems(blueprint)])
    return blueprint


def _builders(pool: Pool, spec: PoolSpec) -> Iterator[Callable[[], WorkerSpec]]:
    for i, served in enumerate(spec.models):
        yield from model.builders(pool, spec, served, f"spec.models[{i}]")
    if spec.ray:
        yield from ray.builders(pool, spec, spec.ray)
    for i, group in enumerate(spec.workers):
        yield partial(_plain, group, Settings(f"spec.workers[{i}]", group, (("spec", spec),)))


def _plain(group: WorkerGroup, settings: Settings) -> WorkerSpec:
    return WorkerSpec(
        name=group.name,
        component="worker",
        settings=settings,
        program=Program(),
        cells=group.replicas,
        cell_size=group.workers_per_cell,
        gpus=group.gpus,
        inputs=inputs.of(group, "gpus", "workersPerCell"),
    )
