"""Writes the objects that a pool owns, and never one that is someone else's."""

import logging
from dataclasses import dataclass

from workerpool.api import names
from workerpool.api.pool import Pool
from workerpool.api.schema import KIND, Json
from workerpool.controller.context import OperatorContext
from workerpool.kube.client import ApiError
from workerpool.kube.kinds import KINDS
from workerpool.plan.core import reasons
from workerpool.plan.core.observed import parse
from workerpool.plan.core.observed.snapshot import Owned, Problem

log = logging.getLogger(__name__)


class NameTaken(Exception):
    """Another object has the name. `problem` is None if that object is about to go."""

    def __init__(self, kind: str, name: str, going: bool, of_endpoint: bool = False) -> None:
        advice = "delete it, or rename the pool or the group"
        if of_endpoint:
            advice = "delete it, or set spec.endpoint.serviceName"
        super().__init__(f"the {kind} {name} exists and does not belong to this pool; {advice}")
        self.problem = None if going else Problem(reasons.NAME_TAKEN, str(self))


@dataclass(frozen=True)
class ObjectWriter:
    """Each answer goes into the cache at once, so that the next pass sees the write before the watch does."""

    context: OperatorContext
    pool: Pool

    async def create(self, manifest: Json) -> tuple[Json, bool]:
        """Returns the object that has the manifest's name, whoever owns it, and whether this call created it."""
        kind = manifest["kind"]
        name = manifest["metadata"]["name"]
        try:
            body = await self.context.api.create(manifest)
        except ApiError as conflict:
            if conflict.code == 404 and KINDS[kind].optional and not conflict.object_missing:
                raise ApiError(404, f"the cluster has no CRD for {kind} in {manifest['apiVersion']}") from None
            if conflict.code != 409:
                raise
            try:
                return await self.context.api.get(kind, self.pool.namespace, name), False
            except ApiError as error:  # A busy ResourceQuota answers 409 too.
                raise conflict from error
        self.note(kind, body)
        self.log("created", kind, name)
        return body, True

    async def apply(self, manifest: Json, exists: bool) -> None:
        """Creates the object, or brings it back to the manifest by server-side apply.

        Apply alone would also overwrite someone else's object of that name, so the owner is checked first.
        """
        kind = manifest["kind"]
        name = manifest["metadata"]["name"]
        if exists:
            live = await self.context.api.get(kind, self.pool.namespace, name)
        else:
            create = self._create_by_apply if KINDS[kind].raw_data else self.create
            live, created = await create(manifest)
            if created:
                return

        await self.claim(manifest, live)
        live = await self._hand_fields_to_apply(kind, live)
        identified = manifest | {"metadata": manifest["metadata"] | {"uid": live["metadata"]["uid"]}}
        try:
            body = await self.context.api.apply(identified)
        except ApiError as error:
            if error.code != 422 or "spec" not in manifest:
                raise
            # Apply keeps what others added, which can clash with ours: a renumbered port has the name of our port.
            await self.patch(kind, live, "/spec", manifest["spec"])
            body = await self.context.api.apply(identified)
        self.note(kind, body)
        self.log("updated", kind, name)

    async def _create_by_apply(self, manifest: Json) -> tuple[Json, bool]:
        """Like `create`, but the API server writes the JSON itself, just as it will for each later patch."""
        kind = manifest["kind"]
        name = manifest["metadata"]["name"]
        try:
            return await self.context.api.get(kind, self.pool.namespace, name), False
        except ApiError as error:
            if not error.object_missing:
                raise
        body = await self.context.api.apply(manifest)
        self.note(kind, body)
        self.log("created", kind, name)
        return body, True

    async def delete(self, found: Owned) -> None:
        await self.context.api.delete(found.kind, self.pool.namespace, found.name, found.uid)
        self.context.cache.stores[found.kind].forget((self.pool.namespace, found.name), found.uid)
        self.log("deleted", found.kind, found.name)

    async def confirm_pool_exists(self) -> None:
        """Raises unless the API server has the pool, with no deletion under way. Call it before adopting an orphan.

        During `kubectl delete --cascade=orphan`, the news of an orphan can come before that of its pool's deletion.
        Adopted again by that pool, the object would be deleted with it.
        """
        meta = (await self.context.api.get(KIND, self.pool.namespace, self.pool.name))["metadata"]
        if meta["uid"] != self.pool.uid or "deletionTimestamp" in meta:
            raise ApiError(409, f"the pool {self.pool.name} is being deleted")

    def name_taken(self, kind: str, live: Json) -> NameTaken:
        meta = live["metadata"]
        owner = parse.owner(live)
        pool_deleted = bool(owner) and owner not in self.context.statuses  # The garbage collector will remove it.
        of_endpoint = (kind, meta["name"]) == ("Service", names.owned(self.pool))
        return NameTaken(kind, meta["name"], "deletionTimestamp" in meta or pool_deleted, of_endpoint)

    def note(self, kind: str, body: Json) -> None:
        if store := self.context.cache.stores.get(kind):
            store.note(body)

    def log(self, verb: str, kind: str, name: str, **details: str) -> None:
        where = {"namespace": self.pool.namespace, "pool": self.pool.name}
        log.info(verb, extra=where | {"kind": kind, "object": name, **details})

    async def claim(self, manifest: Json, live: Json) -> None:
        """Raises NameTaken unless the object has the manifest's owner, or is an orphan of a pool of this name."""
        meta = live["metadata"]
        [wanted] = manifest["metadata"]["ownerReferences"]
        owners = {reference["uid"] for reference in meta.get("ownerReferences", ())}
        if owners & {wanted["uid"], self.pool.uid}:  # The pool owns a PodGroup until its leader exists.
            return
        # The label alone is not enough, since a user may put it on an object of their own.
        managers = {entry.get("manager") for entry in meta.get("managedFields", ())}
        made_here = names.SPEC_HASH in meta.get("annotations", {}) or names.FIELD_MANAGER in managers
        labelled = meta.get("labels", {}).get(names.POOL) == self.pool.name
        if owners or not (made_here and labelled) or "deletionTimestamp" in meta:
            raise self.name_taken(manifest["kind"], live)
        await self.confirm_pool_exists()

    async def _hand_fields_to_apply(self, kind: str, live: Json) -> Json:
        """Records the fields that the operator wrote by other means as applied.

        Kubernetes tracks a create or a patch apart from an apply, and apply removes only the fields that it set
        itself. Without this, a port that left the manifest would stay in the Service.
        """
        entries = live["metadata"].get("managedFields", [])
        ours = [entry for entry in entries if entry.get("manager") == names.FIELD_MANAGER]
        if all(entry["operation"] == "Apply" for entry in ours):
            return live
        others = [entry for entry in entries if entry not in ours]
        applied = ours[0] | {"operation": "Apply"}
        for entry in ours:
            if entry["operation"] == "Apply":
                applied = entry
                break
        return await self.patch(kind, live, "/metadata/managedFields", [*others, applied])

    async def patch(self, kind: str, live: Json, path: str, value: object) -> Json:
        """Sets one field. The API server answers 409 if the object has changed since it was read."""
        meta = live["metadata"]
        patch = [
            {"op": "add", "path": "/metadata/resourceVersion", "value": meta["resourceVersion"]},
            {"op": "add", "path": path, "value": value},
        ]
        return await self.context.api.call("PATCH", kind, self.pool.namespace, meta["name"], patch)
