"""Which spec a pool is run by: the one that it has, or its last valid one while that has a mistake."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from workerpool.api.schema import Json, SpecError
from workerpool.specs.blueprint import Blueprint

MAX_STORED_BYTES = 64 << 10  # A larger spec is not copied into the status, which has a limit of its own.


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
    stops = {key: value for key, value in (("suspend", True), ("replicas", 0)) if spec.get(key) == value}
    try:
        blueprint, source = build(spec), json.dumps(spec, separators=(",", ":"))
    except SpecError as error:
        with suppress(SpecError, ValueError, TypeError):  # Someone may have edited the status too.
            last = json.loads(last_valid or "")
            return EffectiveSpec(build(last | stops), last_valid, error, "suspend" in stops, without_size(last))
        return EffectiveSpec(None, None, error, "suspend" in stops)
    stored = source if len(source) <= MAX_STORED_BYTES else None
    return EffectiveSpec(blueprint, stored, None, blueprint.spec.suspend, without_size(spec))
