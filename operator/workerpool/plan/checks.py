"""From a spec to a blueprint that has passed every check: those of specs/, and those of each feature."""

import json
from collections.abc import Iterator
from contextlib import suppress

from workerpool.api.pool import Pool, PoolSpec, parse_spec
from workerpool.api.schema import Json, SpecError
from workerpool.api.status import PoolStatus
from workerpool.plan.adapters import checks as adapters
from workerpool.plan.autoscaling import checks as autoscaling
from workerpool.plan.canary import checks as canary
from workerpool.plan.core.spec import MAX_STORED_BYTES, EffectiveSpec, read_spec
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.pool import build_blueprint, check_new


def worker_specs(pool: Pool, spec: PoolSpec, image_mirror: str = "") -> Blueprint:
    """Raises one SpecError with everything that is wrong."""
    return build_blueprint(pool, spec, image_mirror, _check_features)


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
    for index, model in enumerate(blueprint.spec.models):
        path = f"spec.models[{index}]"
        yield from adapters.problems(blueprint, model, path)
        yield from canary.problems(blueprint, model, path)
        yield from autoscaling.problems(blueprint, model)
