"""`workerpool undo`: returns a pool's spec to one of its kept revisions."""

from collections.abc import Sequence

from workerpool.api.schema import Json
from workerpool.cli import diff, history, spec_changes, spec_writer
from workerpool.cli.cluster import LivePool
from workerpool.cli.output import fail, print_json, say, warn
from workerpool.kube.client import Api
from workerpool.plan.checks import effective_spec
from workerpool.plan.core.history import Revision
from workerpool.specs.blueprint import Blueprint


async def undo(api: Api, live: LivePool, number: int | None, dry_run: bool, as_json: bool) -> None:
    revisions = await history.read(api, live)
    wanted = history.numbered(live, revisions, number) if number else _previous(live, revisions)
    blueprint = blueprint_at(live, wanted)
    edits = list(spec_changes.between(revisions[-1].spec, wanted.spec))
    effects = diff.compare(live, blueprint, revisions)

    if wanted is not revisions[-1]:
        await spec_writer.replace(api, live, wanted.spec, dry_run)
        if warning := owner_warning(live.body["metadata"]):
            warn(f"warning: {warning}")
    if as_json:
        report = {"name": live.pool.name, "namespace": live.pool.namespace, "revision": wanted.number}
        print_json(report | {"dryRun": dry_run, "edits": edits, "changes": [effect._asdict() for effect in effects]})
    elif wanted is revisions[-1]:
        say(f"{live.title} is at revision {wanted.number} already")
    else:
        title = f"{live.title} {'would return' if dry_run else 'returns'} to revision {wanted.number}"
        say("\n".join([title, *(f"  {edit}" for edit in edits), *diff.lines(effects)]))


def blueprint_at(live: LivePool, revision: Revision) -> Blueprint:
    """Ends the command if the operator would refuse this edit, as it does args that only an earlier release took."""
    spec = spec_writer.with_size_of(live.spec, revision.spec)
    effective = effective_spec(live.pool, spec, live.status)
    if effective.error:
        fail([f"revision {revision.number} cannot run: {problem}" for problem in effective.error.problems])
    assert effective.blueprint
    return effective.blueprint


def _previous(live: LivePool, revisions: Sequence[Revision]) -> Revision:
    """Passes over revisions whose release never came through its canary, unless the pool has that release now."""
    present = {canary.release for canary in revisions[-1].record.canaries}
    for revision in reversed(revisions[:-1]):
        held_back = {c.release for c in revision.record.canaries if c.state not in ("Stable", "Promoted")}
        if held_back <= present:
            return revision
    but = ", but for releases that were never promoted; see `workerpool history`" if len(revisions) > 1 else ""
    return fail([f"{live.title} has no earlier revision to return to{but}"])


def owner_warning(meta: Json) -> str | None:
    """What will put the undone spec back. Flux comes first, since what its HelmRelease makes is also Helm's."""
    marks = meta.get("labels", {}) | meta.get("annotations", {})
    managers = {entry.get("manager") for entry in meta.get("managedFields", ())}
    for kind, group in (("Kustomization", "kustomize"), ("HelmRelease", "helm")):
        if name := marks.get(f"{group}.toolkit.fluxcd.io/name"):
            return f"Flux's {kind} {name} owns this pool, and its next sync can undo the undo; revert the edit in Git"
    if "argocd-controller" in managers or {"argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"} & {*marks}:
        return "Argo CD owns this pool, and its next sync will undo the undo; revert the edit in Git"
    if name := marks.get("meta.helm.sh/release-name"):
        return f"the Helm release {name} owns this pool, and does not know of the undo; use `helm rollback {name}`"
    return None
