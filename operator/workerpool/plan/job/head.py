"""The Ray head, through which the job is submitted and followed."""

from dataclasses import dataclass

from workerpool.api.status import JobStatus
from workerpool.plan.core.observed.cells import Cells, find
from workerpool.plan.core.observed.snapshot import Worker
from workerpool.plan.job.requests import FollowJob, Submission
from workerpool.specs import ray
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import SecretRef


@dataclass(frozen=True)
class RayHead:
    """The Ray head, once it has an address."""

    pod: Worker
    token: SecretRef | None

    @property
    def run(self) -> str:
        """A head that restarts forgets its jobs, so each run of its container is another head."""
        return self.pod.incarnation

    def request(self, status: JobStatus, *, stop: bool = False, submission: Submission | None = None) -> FollowJob:
        url = self.pod.url("dashboard") or ""
        return FollowJob(url, self.token, status.submission_id or "", stop, submission)


def find_head(blueprint: Blueprint, cells: Cells) -> RayHead | None:
    if not blueprint.spec.ray:
        return None
    cell = find(cells, ray.HEAD, 0)
    if not cell or cell.leaving or not cell.leader.ip:
        return None
    return RayHead(cell.leader, ray.token(blueprint.pool, blueprint.spec.ray))


def how_it_was_lost(head: RayHead | None, status: JobStatus) -> str:
    """`head` is today's, and `status` names the one that had the attempt."""
    how = "its pod was deleted or replaced"
    if head and status.head and status.head.startswith(f"{head.pod.uid}/"):
        how = f"pod {head.pod.name} restarted"
    return f"the Ray head was lost ({how}), and the job with it"
