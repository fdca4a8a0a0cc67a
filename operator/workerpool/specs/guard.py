"""Which groups get a guard in front of their program, and which cannot have one."""

import re

from workerpool.api.guard import LOOPBACK
from workerpool.api.pool import PoolSpec
from workerpool.specs import pod_checks
from workerpool.specs.group import ANY_ADDRESS, GroupSpec

# With any of these in its args, an engine may talk to other engines or to a store, at its pod's address.
REACHES_OUT = re.compile(r"--(kv|ec)[-_]|--config|hicache|lmcache|linker|mooncake|nixl|elastic|remote.instance|encoder")


def is_needed(spec: PoolSpec, group: GroupSpec) -> bool:
    return group.program.guarding is not None and not spec.access.open


def why_impossible(group: GroupSpec) -> str | None:
    """A guard needs its program on loopback. With a command that surely listens elsewhere, neither would start."""
    settings = group.settings
    text = " ".join(settings.group.command)
    if re.search(rf"host\W+{re.escape(ANY_ADDRESS)}", text, re.IGNORECASE):
        return f"{settings.path}.command listens on {ANY_ADDRESS}; have it listen on {LOOPBACK}"
    if pod_checks.drops_arguments(group) and LOOPBACK not in text:
        return f'{settings.path}.command drops the generated arguments; pass "$@" on, or have it listen on {LOOPBACK}'
    return None


def has_trainers(spec: PoolSpec) -> bool:
    """Whether the pool has pods that may use every route without the key."""
    return bool(spec.ray or spec.workers)


def works_alone(spec: PoolSpec, group: GroupSpec) -> bool:
    """Whether nothing outside an engine's pod can need a port of it other than `http`."""
    if group.cell_size > 1 or group.role != "regular" or group.settings.group.command:
        return False
    if has_trainers(spec) or spec.access.from_ or spec.access.open:
        return False
    return not REACHES_OUT.search(" ".join(group.settings.args).lower())
