"""`workerpool promote` and `workerpool abort`: overruling the comparison of a canary."""

from collections.abc import Collection

from workerpool.api import names
from workerpool.api.schema import KIND
from workerpool.api.status import CanaryStatus
from workerpool.cli.cluster import LivePool
from workerpool.cli.output import fail, print_json, say
from workerpool.kube.client import Api

FIELD_MANAGER = "workerpool-canary"
UNDECIDED = ("Starting", "Comparing")


async def promote(api: Api, live: LivePool, model: str | None, as_json: bool) -> None:
    canary = _choose(live, model, (*UNDECIDED, "RolledBack"))
    await _move(api, live, canary, names.ABORT, names.PROMOTE)
    _report(live, canary, "promoted", as_json)


async def abort(api: Api, live: LivePool, model: str | None, as_json: bool) -> None:
    canary = _choose(live, model, UNDECIDED)
    await _move(api, live, canary, names.PROMOTE, names.ABORT)
    _report(live, canary, "aborted", as_json)


def _choose(live: LivePool, model: str | None, states: Collection[str]) -> CanaryStatus:
    if live.status.observed_generation != live.generation:  # The status would name the release before this one.
        fail([f"the operator has not seen the latest spec of {live.title} yet; try again in a moment"])

    canaries = [canary for canary in live.status.canaries or () if model in (None, canary.model)]
    if not canaries and model:
        fail([f"{live.title} has no model {model} with `canary`"])
    if not canaries:
        fail([f"{live.title} has no model with `canary`"])

    open_ones = [canary for canary in canaries if canary.release and canary.state in states]
    if not open_ones:
        found = ", ".join(f"{canary.model} is {canary.state}" for canary in canaries)
        fail([f"no canary is under way ({found}); `workerpool undo {live.pool.name}` returns to the previous spec"])
    if len(open_ones) > 1:
        fail([f"several models have a canary; name one of {', '.join(canary.model for canary in open_ones)}"])
    return open_ones[0]


async def _move(api: Api, live: LivePool, canary: CanaryStatus, out_of: str, into: str) -> None:
    """Releases that are over are dropped, so that a decision about one does not outlive it."""
    others = {other.release for other in live.status.canaries or () if other is not canary}
    listed = {key: [release for release in live.releases(key) if release in others] for key in (out_of, into)}
    listed[into].append(canary.release or "")
    annotations = {key: ",".join(releases) or None for key, releases in listed.items()}
    patch = {"metadata": {"uid": live.pool.uid, "annotations": annotations}}
    await api.call("PATCH", KIND, live.pool.namespace, live.pool.name, patch, fieldManager=FIELD_MANAGER)


def _report(live: LivePool, canary: CanaryStatus, action: str, as_json: bool) -> None:
    if as_json:
        pool = {"name": live.pool.name, "namespace": live.pool.namespace}
        print_json(pool | {"model": canary.model, "release": canary.release, "action": action})
    else:
        say(f"{live.title}: {action} release {canary.release} of {canary.model}")
