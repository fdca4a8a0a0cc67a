"""The Ray head, through which the job is submitted and followed."""

from dataclasses import dataclass

from workerpool.api.status import JobStatus
from workerpool.plan.core.observed.cells import Cells, find
from workerpool.plan.core.observed.snapshot import Snapshot, Worker
from workerpool.plan.job.requests import FollowJob, Submission
from workerpool.plan.job.state import is_superseding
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


def is_adopted(head: Worker, snapshot: Snapshot) -> bool:
    return head.created < snapshot.created


def may_run_an_earlier_attempt(cells: Cells, status: JobStatus, snapshot: Snapshot) -> bool:
    """For a job with no attempt under way. A head that is being deleted runs its job until the pod has stopped."""
    cell = find(cells, ray.HEAD, 0)
    if not cell or cell.leader.stopped:
        return False
    if is_adopted(cell.leader, snapshot) and not status.finished:
        return True
    return cell.leader.incarnation == status.head and (cell.leaving or is_superseding(status))


def how_it_was_lost(head: RayHead | None, status: JobStatus) -> str:
    """`head` is today's, and `status` names the one that had the attempt."""
    how = "its pod was deleted or replaced"
    if head and status.head and status.head.startswith(f"{head.pod.uid}/"):
        how = f"pod {head.pod.name} restarted"
    return f"the Ray head was lost ({how}), and the job with it"
