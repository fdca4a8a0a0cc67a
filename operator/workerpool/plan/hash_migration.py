"""From the names that earlier hashes gave to today's. No other file knows those hashes.

Before the hash had a version, a default that was written out could be part of it: any default at first, and later only
that of `kvTransfer`. Pods were also made under the names of their running peers. So an old name may be the hash of any
way to write a spec. One that belongs to no spec that is known stays as it is, and its pods stay outdated.
Until version 2, a job's `onStaleWeights` added `restartPolicy` to its engines' hashes.

Every pass renames what it is shown, and so does not depend on which stamps have been written.
"""

import functools
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from pydantic.alias_generators import to_snake

from workerpool.api import names
from workerpool.api.model import Model
from workerpool.api.schema import Schema
from workerpool.api.status import AutoscalingStatus, AvoidedNode, CanaryStatus, FailedStart, PoolStatus, Retry
from workerpool.plan.canary.groups import canary_sizes, with_canary
from workerpool.plan.core.actions import RestoreIdentity
from workerpool.plan.core.history import Revision
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.snapshot import Snapshot, Worker
from workerpool.plan.core.result import Result
from workerpool.plan.core.revisions import release_of
from workerpool.plan.weights.state import with_weights
from workerpool.specs import session_router
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec
from workerpool.specs.inputs import HASH_VERSION
from workerpool.specs.runtimes import RUNTIMES

OwnedName = tuple[str, str]  # a group and one of its revisions, or a model and one of its generations
Spellings = dict[str, list[Any]]  # the values that each input may have had; None leaves it out
OfRevision = TypeVar("OfRevision", Retry, AvoidedNode, AutoscalingStatus)
OfRelease = TypeVar("OfRelease", CanaryStatus, FailedStart)


@dataclass(frozen=True)
class Renames:
    """Today's name for each one that has been traced to a spec. It may be the same."""

    revisions: dict[OwnedName, str] = field(default_factory=dict)
    generations: dict[OwnedName, str] = field(default_factory=dict)
    releases: dict[str, str] = field(default_factory=dict)

    @functools.cached_property
    def change_nothing(self) -> bool:
        traced = (*self.revisions.items(), *self.generations.items())
        return not self.releases and all(old == new for (_, old), new in traced)

    def worker(self, pod: Worker) -> Worker:
        """Its identity and its checksum stay those that the pod has, since the stamp may fail."""
        revision = self.revisions.get((pod.group, pod.revision), pod.revision)
        generation = self.generations.get((pod.model, pod.generation), pod.generation)
        if revision == pod.revision and generation == pod.generation:
            return pod
        return replace(pod, revision=revision, generation=generation)

    def memory(self, memory: Memory) -> Memory:
        generations = []
        for entry in memory.generations:
            name = self.generations.get((entry.model, entry.name), entry.name)
            generations.append(entry.model_copy(update={"name": name}))
        return replace(
            memory,
            retries={key: self._at_revision(retry) for key, retry in memory.retries.items()},
            avoided_nodes=tuple(self._at_revision(entry) for entry in memory.avoided_nodes),
            generations=tuple(generations),
        )

    def status(self, status: PoolStatus) -> PoolStatus:
        """The features' fields. Steps read the others from the memory."""
        fields = {
            "autoscaling": [self._at_revision(entry) for entry in status.autoscaling or ()] or None,
            "canaries": [self._at_release(entry) for entry in status.canaries or ()] or None,
            "failed_starts": [self._at_release(entry) for entry in status.failed_starts or ()] or None,
        }
        return status.model_copy(update=fields)

    def history(self, history: Sequence[Revision]) -> list[Revision]:
        renamed = []
        for revision in history:
            served = {model: self.in_text(release) for model, release in revision.record.served.items()}
            renamed.append(replace(revision, record=revision.record.model_copy(update={"served": served})))
        return renamed

    def in_text(self, text: str) -> str:
        """Renames releases. A canary's has a suffix, and the pool's annotations list several."""
        for old, new in self.releases.items():
            text = text.replace(old, new)
        return text

    def _at_revision(self, entry: OfRevision) -> OfRevision:
        revision = self.revisions.get((entry.group, entry.revision or ""), entry.revision)
        return entry.model_copy(update={"revision": revision})

    def _at_release(self, entry: OfRelease) -> OfRelease:
        if not entry.release:
            return entry
        return entry.model_copy(update={"release": self.in_text(entry.release)})


@dataclass(frozen=True)
class Migrated:
    """What a pass is shown, under today's names."""

    snapshot: Snapshot
    history: Sequence[Revision]
    memory: Memory
    result: Result


def migrate(written: Blueprint | None, history: Sequence[Revision], memory: Memory, snapshot: Snapshot) -> Migrated:
    """Only a pod whose names change is stamped, so most pools are taken over without a write."""
    result = Result()
    renames = Renames()
    if written:
        renames = find_renames([written], history, snapshot.workers, snapshot.status)
    if renames.change_nothing:
        return Migrated(snapshot, history, memory, result)

    workers = []
    for pod in snapshot.workers:
        worker = renames.worker(pod)
        workers.append(worker)
        if worker is not pod and not pod.deleted_since:
            result.actions.append(_stamp(pod, worker, renames))

    renamed = replace(
        snapshot,
        workers=workers,
        status=renames.status(snapshot.status),
        stored=renames.status(snapshot.stored),
        annotations={key: renames.in_text(text) for key, text in snapshot.annotations.items()},
    )
    return Migrated(renamed, renames.history(history), renames.memory(memory), result)


def _stamp(pod: Worker, renamed: Worker, renames: Renames) -> RestoreIdentity:
    stamped = dict(pod.identity)
    if renamed.generation:
        stamped[names.GENERATION] = renamed.generation
    # A revision that could not be traced gets no version, since the user may yet go back to its spec.
    if (pod.group, pod.revision) in renames.revisions:
        stamped[names.REVISION] = renamed.revision
        stamped[names.HASH_VERSION] = HASH_VERSION
    return RestoreIdentity(pod, stamped)


def find_renames(
    written: Sequence[Blueprint], history: Sequence[Revision], workers: Sequence[Worker], status: PoolStatus
) -> Renames:
    """Traces the names on the pods and in the status to the specs, newest first, until none is left."""
    revisions = _revisions_to_trace(workers, status)
    # A router that is made for an untraced generation has that name, and today's version.
    generations = {(pod.model, pod.generation) for pod in workers if pod.generation}
    generations.update((entry.model, entry.name) for entry in status.generations)

    renames = Renames(releases=_release_renames(written, history, status))
    for blueprint in _specs(written, history):
        if not revisions and not generations:
            break
        owners = {owner for owner, _ in revisions | generations}
        resolved = with_weights(_with_canaries(blueprint, owners), status)
        renames.revisions.update(_trace_revisions(revisions, resolved))
        renames.generations.update(_trace_generations(generations, resolved))
        revisions -= renames.revisions.keys()
        generations -= renames.generations.keys()
    return renames


def _revisions_to_trace(workers: Sequence[Worker], status: PoolStatus) -> set[OwnedName]:
    """The status has no version, and may be older than the stamps."""
    found = {(pod.group, pod.revision) for pod in workers if pod.identity.get(names.HASH_VERSION) != HASH_VERSION}
    found.update((retry.group, retry.revision) for retry in status.retries)
    found.update((entry.group, entry.revision) for entry in status.avoided_nodes or ())
    found.update((entry.group, entry.revision) for entry in status.autoscaling or () if entry.revision)
    return found


def _specs(written: Sequence[Blueprint], history: Sequence[Revision]) -> Iterator[Blueprint]:
    yield from written
    for revision in reversed(history):
        kept = revision.blueprint(written[0])
        if kept:
            yield kept


def _with_canaries(blueprint: Blueprint, owners: set[str]) -> Blueprint:
    """Adds the canary tracks that some of these groups and models may belong to."""
    extended = blueprint
    for model in blueprint.spec.models:
        if not model.canary or not any(owner.startswith(names.canary(model.name)) for owner in owners):
            continue
        sizes = canary_sizes(model, blueprint.engines(model.name))
        if sizes:
            extended = with_canary(extended, blueprint, model, sizes)
    return extended


def _trace_revisions(wanted: set[OwnedName], blueprint: Blueprint) -> Mapping[OwnedName, str]:
    traced = {}
    for name, revision in wanted:
        group = blueprint.groups.get(name)
        if not group:
            continue
        if revision == group.revision or _is_hash_of(revision, json.dumps(_spellings(group, blueprint))):
            traced[name, revision] = group.revision
    return traced


def _trace_generations(wanted: set[OwnedName], blueprint: Blueprint) -> Mapping[OwnedName, str]:
    traced = {}
    for name, generation in wanted:
        engines = blueprint.engines(name)
        if not engines or not engines[0].generation:
            continue
        today = engines[0].generation
        if generation == today or generation == _old_generation(_model(name, blueprint), engines):
            traced[name, generation] = today
    return traced


def _release_renames(written: Sequence[Blueprint], history: Sequence[Revision], status: PoolStatus) -> dict[str, str]:
    """Of the defaults, only a `kvTransfer` that was written out was ever part of a release's name."""
    has_served = any(revision.record.served for revision in history)
    if not (has_served or status.canaries or status.failed_starts):
        return {}

    renames: dict[str, str] = {}
    affected = [each for each in history if "kvTransfer" in each.source or "onStaleWeights" in each.source]
    for blueprint in _specs(written, affected):
        for model in blueprint.spec.models:
            if _writes_default_transport(model) or (blueprint.job and blueprint.job.on_stale_weights):
                renames |= _renames_of_release(model, with_weights(blueprint, status))
    return renames


def _renames_of_release(model: Model, blueprint: Blueprint) -> dict[str, str]:
    engines = blueprint.engines(model.name)
    transports: list[dict[str, Any]] = [{}]
    if _writes_default_transport(model):
        transports.append({"kvTransfer": model.kv_transfer, "generation": _old_generation(model, engines)})

    today = release_of(blueprint, model.name)
    renames = {}
    for transport in transports:
        old = {each.name: each.revision_inputs | transport | _old_restart_policy(each, blueprint) for each in engines}
        renames[names.digest(old, 8)] = today
    return {old: new for old, new in renames.items() if old != new}


def _model(name: str, blueprint: Blueprint) -> Model:
    return next(track.model for track in blueprint.tracks if track.model.name == name)


def _writes_default_transport(model: Model) -> bool:
    return model.kv_transfer is not None and model.kv_transfer == RUNTIMES[model.runtime].default_kv_transfer


def _transport(model: Model) -> str:
    return model.kv_transfer or RUNTIMES[model.runtime].default_kv_transfer or ""


def _old_generation(model: Model, engines: Sequence[GroupSpec]) -> str:
    """Its name with `kvTransfer` written out."""
    images = {(group.role, group.settings.image) for group in engines}
    shared = {"path": model.path, "runtime": model.runtime, "kvTransfer": _transport(model)}
    if model.weights.refresh_id:
        shared["refreshId"] = model.weights.refresh_id
    return names.digest([sorted(images), shared])


def _spellings(group: GroupSpec, blueprint: Blueprint) -> Spellings:
    """Each input as it is today, as it is written, and with all of its defaults."""
    settings = group.settings
    common = _written_and_full(settings.group, "ports", "gang")
    common["env"] = [[variable.given() for variable in settings.env]]
    common["resources"] = [settings.resources]
    common["podTemplate"] = [[each.given() for each in settings.templates]]
    common["network"] = ["Host" if settings.host_network else "Pod"]
    common["gpuResource"] = [settings.gpu_resource]
    if group.policy.ray_node and blueprint.spec.ray:
        common |= _written_and_full(blueprint.spec.ray, "auth")

    # An empty value of those was never hashed. One of these was.
    others = {name: [value for value in values if value] for name, values in common.items()}
    others |= _written_and_full(settings.group, "role", "gpus", "nodes", "workersPerCell", "registration", "config")
    if group.policy.rolls_with_model:
        others |= _from_model(group, blueprint)

    spellings = {name: [value] for name, value in group.revision_inputs.items()}
    for name, values in others.items():
        known = spellings.setdefault(name, [None])
        for value in values:
            if value not in known:
                known.append(value)
    return spellings


def _from_model(group: GroupSpec, blueprint: Blueprint) -> Spellings:
    model = _model(group.model, blueprint)
    found: Spellings = {}
    if group.policy.is_router:
        found["kind"] = [model.router.kind or RUNTIMES[model.runtime].default_router]
        if session_router.image(model):  # Until version 2, it had its runtime's router and its own image.
            found["kind"].append(None)
            found["image"] = [model.image]
    else:
        found["servedName"] = [group.served_name]
        found |= {name: [value] for name, value in _old_restart_policy(group, blueprint).items()}
    if model.disaggregated:
        found["kvTransfer"] = [_transport(model)]
    if model.disaggregated and group.policy.is_engine:
        found["generation"] = [_old_generation(model, blueprint.engines(model.name))]
    return found


def _old_restart_policy(group: GroupSpec, blueprint: Blueprint) -> dict[str, str]:
    api = group.program.engine_api
    if blueprint.job and blueprint.job.on_stale_weights and api and api.weight_version and group.cell_size == 1:
        return {"restartPolicy": "Never"}
    return {}


def _written_and_full(holder: Schema, *fields: str) -> Spellings:
    """Those of the fields that the object has."""
    attributes = {to_snake(name) for name in fields}
    written = holder.model_dump(mode="json", include=attributes, exclude_none=True, exclude_unset=True)
    full = holder.model_dump(mode="json", include=attributes, exclude_none=True)
    return {name: [written.get(name, value), value] for name, value in full.items()}


@functools.lru_cache(1024)
def _is_hash_of(revision: str, spellings_as_json: str) -> bool:
    """There may be thousands of ways, and every pass asks again about a pod that is outdated."""
    spellings: Spellings = json.loads(spellings_as_json)
    for values in itertools.product(*spellings.values()):
        fields = {name: value for name, value in zip(spellings, values, strict=True) if value is not None}
        if names.digest(fields) == revision:
            return True
    return False
