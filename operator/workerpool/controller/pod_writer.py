"""Creates, drains and deletes a pool's pods."""

import time
from dataclasses import dataclass

from workerpool.api import names
from workerpool.api.pool import Pool
from workerpool.api.schema import Json
from workerpool.controller.context import OperatorContext
from workerpool.controller.object_writer import NameTaken, ObjectWriter
from workerpool.controller.secret_writer import SecretWriter
from workerpool.controller.telemetry import metrics
from workerpool.manifests.metadata import metadata, owned_by_pod
from workerpool.plan.core.actions import (
    AdoptPod,
    Annotate,
    Create,
    Delete,
    NamedPod,
    RestoreIdentity,
    RestoreMetadata,
    SetDraining,
    SetOutOfRouting,
)
from workerpool.plan.core.observed import identity, parse
from workerpool.plan.core.observed.snapshot import Worker
from workerpool.specs.gangs import GANG_KINDS


@dataclass(frozen=True)
class PodWriter:
    context: OperatorContext
    pool: Pool
    objects: ObjectWriter
    secrets: SecretWriter

    async def create_cell(self, action: Create) -> None:
        """A gang scheduler may refuse a pod that comes before its objects, so the pool owns those at first."""
        early = [manifest for manifest in action.companions if manifest["kind"] in GANG_KINDS]
        for manifest in early:
            await self.objects.create(manifest)

        followers = list(action.pods)
        if action.leader:
            leader, uid = action.leader.name, action.leader.uid
        elif created := await self._create(followers.pop(0)):
            leader, uid = created["metadata"]["name"], created["metadata"]["uid"]
        else:
            return  # An earlier request made the leader, and the next pass completes that attempt.

        for manifest in action.companions:
            owned = owned_by_pod(manifest, leader, uid)
            if manifest in early:
                await self._set_owner(owned)
            else:
                await self.objects.create(owned)
        for pod in followers:
            await self._create(pod)

    async def delete(self, action: Delete) -> None:
        for worker in action.workers:
            if body := await self.context.api.delete("Pod", self.pool.namespace, worker.name, worker.uid, action.grace):
                self.context.cache.pods.note(body)
            else:
                self.context.cache.pods.forget((self.pool.namespace, worker.name), worker.uid)
            if isinstance(worker, Worker) and worker.draining_since and worker.index == 0 and not worker.deleted_since:
                metrics.DRAIN_SECONDS.observe(time.time() - worker.draining_since)
            self.objects.log("deleted", "Pod", worker.name, why=action.why)

    async def set_draining(self, action: SetDraining) -> None:
        for worker in action.workers:
            labels = {names.SERVING: "false" if action.since or worker.withheld else "true"}
            await self._patch(worker, {"labels": labels, "annotations": {names.DRAINING_SINCE: action.since}})
            self.objects.log("draining" if action.since else "serving again", "Pod", worker.name)

    async def set_out_of_routing(self, action: SetOutOfRouting) -> None:
        labels = {names.SERVING: "false" if action.reason or action.worker.draining_since else "true"}
        await self._patch(action.worker, {"labels": labels, "annotations": {names.OUT_OF_ROUTING: action.reason}})
        self.objects.log(
            "out of routing" if action.reason else "in routing", "Pod", action.worker.name, why=action.reason or ""
        )

    async def restore_identity(self, action: RestoreIdentity) -> None:
        labels = {key: action.identity.get(key) for key in identity.LABELS}
        annotations = {key: action.identity.get(key) for key in identity.ANNOTATIONS}
        await self._patch(action.worker, {"labels": labels, "annotations": annotations})
        self.objects.log("wrote the labels and the record of", "Pod", action.worker.name)

    async def restore_metadata(self, action: RestoreMetadata) -> None:
        changes: Json = {}
        for (kind, key), value in action.values.items():
            changes.setdefault(kind, {})[key] = value
        await self._patch(action.worker, changes)
        self.objects.log("restored labels or annotations of", "Pod", action.worker.name)

    async def annotate(self, action: Annotate) -> None:
        await self._patch(action.worker, {"annotations": dict(action.values)})
        self.objects.log("annotated", "Pod", action.worker.name)

    async def adopt(self, action: AdoptPod) -> None:
        await self.objects.confirm_pool_exists()
        for reference in action.secrets:
            await self.secrets.adopt(reference)
        meta = (await self.context.api.get("Pod", self.pool.namespace, action.worker.name))["metadata"]
        if not any(owner.get("controller") for owner in meta.get("ownerReferences", ())):
            owners = [*meta.get("ownerReferences", ()), *metadata(self.pool, meta["name"])["ownerReferences"]]
            await self._patch(action.worker, {"resourceVersion": meta["resourceVersion"], "ownerReferences": owners})
            self.objects.log("adopted", "Pod", action.worker.name)

    async def _patch(self, worker: NamedPod, changes: Json) -> None:
        """A patch that would change the UID is refused, which keeps it off a newer pod of the same name."""
        patch = {"metadata": {"uid": worker.uid, **changes}}
        self.context.cache.pods.note(
            await self.context.api.call("PATCH", "Pod", self.pool.namespace, worker.name, patch)
        )

    async def _set_owner(self, manifest: Json) -> None:
        kind, meta = manifest["kind"], manifest["metadata"]
        patch = {"metadata": {"ownerReferences": meta["ownerReferences"]}}
        self.objects.note(kind, await self.context.api.call("PATCH", kind, self.pool.namespace, meta["name"], patch))

    async def _create(self, manifest: Json) -> Json | None:
        """Returns None if the pool turns out to have the pod already."""
        key = self.pool.namespace, manifest["metadata"]["name"]
        if (cached := self.context.cache.pods.get(key)) and cached.owner == self.pool.uid:
            return None
        body, created = await self.objects.create(manifest)
        self.context.ports.creation_ended(key)
        if created:
            return body
        if parse.owner(body) != self.pool.uid or names.POOL not in body["metadata"].get("labels", {}):
            raise self.objects.name_taken("Pod", body)
        self.context.cache.pods.note(body)
        if not self.context.cache.pods.get(key):  # It cannot be read, or it has just been deleted.
            raise NameTaken("Pod", key[1], going="deletionTimestamp" in body["metadata"])
        return None
