"""From a spec to a checked blueprint."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

from workerpool.api.group import WorkerGroup
from workerpool.api.pool import Pool, PoolSpec
from workerpool.api.schema import SpecError, refuse
from workerpool.specs import checks, endpoint, inputs, limits, model, ray, registries, routing
from workerpool.specs.blueprint import Blueprint, Check
from workerpool.specs.group import GroupSpec, Program
from workerpool.specs.settings import Settings

# Finding the name that was meant is slow, and a short spec can hold thousands of mistaken placeholders.
MAX_MISTAKEN_REFERENCES = 20


def build_blueprint(pool: Pool, spec: PoolSpec, image_mirror: str = "", check: Check | None = None) -> Blueprint:
    """Raises one SpecError with everything that is wrong. plan/checks.py calls this with the features' checks."""
    spec = _completed(spec)
    groups, problems = _build_groups(pool, spec)
    blueprint = Blueprint(pool, spec, {group.name: group for group in groups}, image_mirror, check)
    if not problems:  # with a group missing, references to it would look like mistakes
        problems += islice(checks.references(blueprint), MAX_MISTAKEN_REFERENCES)
        if check:
            problems += check(blueprint)
    problems += checks.shapes(spec, groups)
    problems += limits.problems(pool, groups)
    problems += endpoint.problems(blueprint)
    refuse(problems)
    return blueprint


def build_groups(pool: Pool, spec: PoolSpec) -> tuple[list[GroupSpec], list[str]]:
    """The groups that can be built, and what is wrong with the others."""
    return _build_groups(pool, _completed(spec))


def _completed(spec: PoolSpec) -> PoolSpec:
    refuse(registries.problems(spec))
    return routing.without_needless_routers(spec)


def _build_groups(pool: Pool, spec: PoolSpec) -> tuple[list[GroupSpec], list[str]]:
    groups: list[GroupSpec] = []
    problems: list[str] = []
    for build in _builders(pool, spec):
        try:
            group = build()
        except SpecError as error:
            problems += error.problems
        else:
            groups.append(replace(group, cells=group.cells * spec.replicas) if group.scales_with_pool else group)
    return groups, problems


def _builders(pool: Pool, spec: PoolSpec) -> Iterator[Callable[[], GroupSpec]]:
    for i, served in enumerate(spec.models):
        yield from model.builders(pool, spec, served, f"spec.models[{i}]")
    if spec.ray:
        yield from ray.builders(pool, spec, spec.ray)
    for i, group in enumerate(spec.workers):
        yield partial(_plain, group, Settings(f"spec.workers[{i}]", group, (("spec", spec),)))


def _plain(group: WorkerGroup, settings: Settings) -> GroupSpec:
    return GroupSpec(
        name=group.name,
        component="worker",
        settings=settings,
        program=Program(),
        cells=group.replicas,
        cell_size=group.workers_per_cell,
        gpus=group.gpus,
        inputs=inputs.of(group, "gpus", "workersPerCell"),
    )
