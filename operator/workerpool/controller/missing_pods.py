"""Pods that have left the watch without being deleted.

The operator watches only pods that have the pool label, so one that loses the label looks deleted. Before a pass takes
a pod for lost, the API server is asked for it by name.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from workerpool.api import names
from workerpool.api.pool import Pool
from workerpool.api.status import Allocation
from workerpool.controller.context import OperatorContext
from workerpool.kube.client import ApiError


@dataclass(frozen=True)
class MissingPods:
    context: OperatorContext
    pool: Pool

    def among(self, allocations: Sequence[Allocation]) -> list[tuple[str, str]]:
        """The name and UID of each pod of the last pass that is neither in the cache nor known to be deleted."""
        pods = self.context.cache.pods
        missing = []
        for last in allocations:
            if last.uid and not pods.get((self.pool.namespace, last.worker)) and not pods.is_deleted(last.uid):
                missing.append((last.worker, last.uid))
        return missing

    async def look_up(self, allocations: Sequence[Allocation]) -> None:
        """Gives each of them its label back, or notes in the cache that it is deleted."""
        api = self.context.api
        pods = self.context.cache.pods
        namespace = self.pool.namespace
        for name, uid in self.among(allocations):
            try:
                body = await api.get("Pod", namespace, name)
            except ApiError as error:
                if not error.object_missing:
                    raise
                body = None
            if not body or body["metadata"]["uid"] != uid:
                pods.forget((namespace, name), uid)
                continue
            if names.POOL not in body["metadata"].get("labels", {}):
                patch = {"metadata": {"uid": uid, "labels": {names.POOL: self.pool.name}}}
                body = await api.call("PATCH", "Pod", namespace, name, patch)
            pods.note(body)
