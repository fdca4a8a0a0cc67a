"""Which spec a pool is run by: the one that it has, or its last valid one while that has a mistake."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from workerpool.api.schema import Json, SpecError
from workerpool.specs.blueprint import Blueprint

MAX_STORED_BYTES = 64 << 10  # A larger spec is not copied into the status, which has a limit of its own.
STOPS = {"suspend": True, "replicas": 0}


@dataclass(frozen=True)
class EffectiveSpec:
    blueprint: Blueprint | None  # none if no valid spec is known
    source: str | None = None  # the JSON that it was built from, for `status.lastValidSpec`
    error: SpecError | None = None  # what is wrong with the spec that the pool has
    suspend: bool = False
    without_size: str | None = None  # the valid spec as the pool's history keeps it


def without_size(spec: Json) -> str:
    """Scaling or suspending a pool makes no new revision of it."""
    kept = {key: value for key, value in spec.items() if key not in ("replicas", "suspend")}
    return json.dumps(kept, separators=(",", ":"), sort_keys=True)


def read_spec(spec: Json, last_valid: str | None, build: Callable[[Json], Blueprint]) -> EffectiveSpec:
    """Of an invalid spec only `suspend: true` and `replicas: 0` take effect, so that stopping always works."""
    stops: Json = {}
    for key, value in STOPS.items():
        if spec.get(key) == value:
            stops[key] = value

    try:
        blueprint = build(spec)
    except SpecError as error:
        return _fall_back(last_valid, stops, error, build)

    source = json.dumps(spec, separators=(",", ":"))
    stored = source if len(source) <= MAX_STORED_BYTES else None
    return EffectiveSpec(blueprint, stored, suspend=blueprint.spec.suspend, without_size=without_size(spec))


def _fall_back(
    last_valid: str | None, stops: Json, error: SpecError, build: Callable[[Json], Blueprint]
) -> EffectiveSpec:
    suspend = "suspend" in stops
    try:
        spec = json.loads(last_valid or "")
        blueprint = build(spec | stops)
    except (SpecError, ValueError, TypeError):  # Someone may have edited the status too.
        return EffectiveSpec(None, error=error, suspend=suspend)
    return EffectiveSpec(blueprint, last_valid, error, suspend, without_size(spec))
