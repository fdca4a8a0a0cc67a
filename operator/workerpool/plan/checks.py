"""From a spec to a blueprint that has passed every check: those of specs/, and those of each feature."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from workerpool.api.pool import Pool, PoolSpec, parse_spec
from workerpool.api.schema import Json, SpecError, refuse
from workerpool.api.status import PoolStatus
from workerpool.plan.adapters import checks as adapters
from workerpool.plan.autoscaling import checks as autoscaling
from workerpool.plan.canary import checks as canary
from workerpool.plan.core.spec import MAX_STORED_BYTES, EffectiveSpec, read_spec
from workerpool.plan.job import checks as job
from workerpool.plan.weights import checks as weights
from workerpool.specs import size
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.pool import MAX_MISTAKEN_REFERENCES, build_blueprint, build_groups


def worker_specs(pool: Pool, spec: PoolSpec, image_mirror: str = "") -> Blueprint:
    """Raises one SpecError with everything that is wrong."""
    return build_blueprint(pool, spec, image_mirror, _check_features)


def check_new(pool: Pool, spec: PoolSpec, running: PoolSpec | None = None) -> size.Size:
    """Refuses a size or args that an earlier release took, unless the pool is `running` with them already.

    Call it before `worker_specs` for a spec that is new. One from a pool's history has been accepted already.
    """
    groups, _ = build_groups(pool, spec)
    accepted = build_groups(pool, running)[0] if running else []
    problem = size.problem(groups, size.of(accepted))
    if problem:
        raise SpecError(problem)
    refuse(weights.new_objections(spec, groups, running, accepted))
    return size.of(groups)


def effective_spec(pool: Pool, spec: Json, status: PoolStatus, image_mirror: str = "") -> EffectiveSpec:
    def build(source: Json) -> Blueprint:
        parsed = parse_spec(source)
        check_new(pool, parsed, _accepted(source, status))
        return worker_specs(pool, parsed, image_mirror)

    return read_spec(spec, status.last_valid_spec, build)


def _accepted(spec: Json, status: PoolStatus) -> PoolSpec | None:
    """The spec that the pool has been run by, whose size and args it may keep."""
    if status.last_valid_spec:
        with suppress(SpecError, ValueError):
            return parse_spec(json.loads(status.last_valid_spec))
    # A spec that is too long for the status is known to have been accepted only by its pods.
    if status.allocations and len(json.dumps(spec)) > MAX_STORED_BYTES:
        return parse_spec(spec)
    return None


def _check_features(blueprint: Blueprint) -> Iterator[str]:
    yield from islice(job.problems(blueprint), MAX_MISTAKEN_REFERENCES)
    for index, model in enumerate(blueprint.spec.models):
        path = f"spec.models[{index}]"
        yield from weights.problems(model, path)
        yield from adapters.problems(blueprint, model, path)
        yield from canary.problems(blueprint, model, path)
        yield from autoscaling.problems(blueprint, model)
