"""`workerpool history`: a pool's kept revisions, and what changed in each."""

from collections.abc import Sequence

from workerpool.api import names
from workerpool.api.schema import Json
from workerpool.api.status import timestamp
from workerpool.cli import spec_changes
from workerpool.cli.cluster import LivePool, list_all
from workerpool.cli.output import fail, print_json, print_yaml, say
from workerpool.kube.client import Api
from workerpool.plan.core.history import Revision, kept_revisions
from workerpool.plan.core.observed import parse

KIND = "ControllerRevision"


async def show(api: Api, live: LivePool, number: int | None, as_json: bool) -> None:
    revisions = await read(api, live)
    if number and as_json:
        print_json({"spec": numbered(live, revisions, number).spec})
    elif number:
        print_yaml([{"spec": numbered(live, revisions, number).spec}])
    elif as_json:
        print_json(_report(revisions))
    else:
        say(f"{'REVISION':<14}{'CREATED':<22}CHANGES")
        for entry in _report(revisions):
            title = f"{entry['revision']}{' (current)' if entry['current'] else ''}"
            lines = [*(entry["changes"] or ["-"]), *(f"({model} was rolled back)" for model in entry["rolledBack"])]
            say(f"{title:<14}{entry['created'] or '-':<22}" + f"\n{'':<36}".join(lines))


async def read(api: Api, live: LivePool) -> list[Revision]:
    """Oldest first. The last is the current spec."""
    bodies = await list_all(api, KIND, live.pool.namespace, f"{names.POOL}={live.pool.name}")
    objects = (parse.owned(KIND, body) for body in bodies)
    return kept_revisions([owned for owned in objects if owned.owner == live.pool.uid], live.status, live.spec)


def numbered(live: LivePool, revisions: Sequence[Revision], number: int) -> Revision:
    kept = ", ".join(str(revision.number) for revision in revisions)
    found = next((revision for revision in revisions if revision.number == number), None)
    return found or fail([f"{live.title} has no revision {number}; it keeps {kept}"])


def _report(revisions: Sequence[Revision]) -> list[Json]:
    return [
        {
            "revision": revision.number,
            "current": revision is revisions[-1],
            "created": timestamp(revision.created) if revision.created else None,
            "changes": list(spec_changes.between(before.spec, revision.spec)) if before else [],
            "served": sorted(revision.record.served),
            "rolledBack": [canary.model for canary in revision.record.canaries if canary.state == "RolledBack"],
        }
        for before, revision in zip([None, *revisions], revisions, strict=False)
    ]
