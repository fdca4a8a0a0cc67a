"""When a job that lacks pods may make them, where the default scheduler places them one at a time.

A job that fits claims its room, which other jobs then count as taken, and keeps the claim from one attempt to the next.
A job that does not fit has no pods. But a node autoscaler acts only on pending pods, so such jobs take turns at asking
for nodes. The one whose turn it is deletes its pods as soon as another job wants room.

The pools of one operator are planned one after another, and each sees the statuses that the others have just made.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from workerpool.api.status import Placement, PlacementState, seconds, timestamp
from workerpool.plan.core.observed.snapshot import Node, Snapshot, Worker
from workerpool.plan.job.placement import room
from workerpool.plan.job.placement.demand import Shape, Share, count_devices
from workerpool.plan.job.placement.rivals import Rivals
from workerpool.plan.job.placement.room import Fit, Need

LOOK_SECONDS = 5  # Nothing wakes a pool for a change in another, so a waiting job looks this often.
CLAIM_SECONDS = LOOK_SECONDS + 2  # for which a claim is only announced, so that a job that has waited longer sees it
DOUBT_SECONDS = 60  # for which the scheduler may refuse a pod that seems to fit
SHORTEST_TURN_SECONDS = 60
TURNS_OF_REST = 3  # after a turn in which a job held devices in vain


@dataclass(frozen=True)
class Situation:
    shares: Sequence[Share]
    shapes: dict[str, Shape]  # by group
    nodes: Sequence[Node]  # none if they cannot be known
    rivals: Rivals
    turn_seconds: int
    snapshot: Snapshot

    @property
    def workers(self) -> list[Worker]:
        return [worker for share in self.shares for worker in share.workers]

    def fit(self, gone: Sequence[str], afresh: bool = False) -> Fit:
        """With `afresh`, the job's own pods may all move. Those that are leaving never count."""
        own = self.snapshot.pool.uid
        workers = [worker for worker in self.snapshot.cluster.workers() if worker.owner != own]
        if not afresh:
            workers += self.workers

        needs = []
        for share in self.shares:
            pods = share.pods if afresh else share.lacking
            needs.append(Need(share.group.name, self.shapes[share.group.name], pods))
        return room.fit(needs, self.nodes, room.free_room(self.nodes, workers, self.rivals.claimants, gone))


@dataclass(frozen=True)
class Turn:
    placement: Placement
    fit: Fit | None = None  # if the job is known not to fit
    behind: Sequence[Placement] = ()  # the jobs that it waits for


def take_turn(situation: Situation) -> Turn:
    own = situation.rivals.own
    if _scheduler_disagrees(situation):
        own = own.model_copy(update={"refused": True})
    if own.refused or not situation.nodes:
        return _without_room(own, None, situation)

    fit = situation.fit(gone=situation.rivals.giving_way)
    if fit.left_over:
        return _without_room(own, fit, situation)

    claims = room.as_claims(room.usage(situation.workers), fit.taken)
    state: PlacementState = "Placing" if _may_take_room(situation) else "Claiming"
    return Turn(own.entering(state, situation.snapshot.now, claims=claims))


def _scheduler_disagrees(situation: Situation) -> bool:
    """It knows rules that room.py does not, such as those of volumes and of affinity between pods."""
    own, snapshot = situation.rivals.own, situation.snapshot
    if own.state != "Placing" or any(worker.deleted_since or worker.draining_since for worker in snapshot.workers):
        return False
    for worker in situation.workers:
        if worker.unplaced and snapshot.now >= max(worker.unplaced.since, seconds(own.since)) + DOUBT_SECONDS:
            return True
    return False


def _may_take_room(situation: Situation) -> bool:
    """Whether the claim has been announced for long enough, and the pods that give way to it have gone."""
    rivals = situation.rivals
    own = rivals.own
    if own.state != "Placing" and rivals.one_has_waited_longer():
        announced = own.state == "Claiming" and situation.snapshot.now >= seconds(own.since) + CLAIM_SECONDS
        if not announced:
            return False
    return not rivals.giving_way or not situation.fit(gone=()).left_over


def _without_room(own: Placement, fit: Fit | None, situation: Situation) -> Turn:
    rivals, now = situation.rivals, situation.snapshot.now
    waiting = own.entering("Waiting", now, claims=[])

    # A job that has lost its room still has pods, and does not get in line for a turn.
    before = [*rivals.taking_room(after=now - situation.turn_seconds), *rivals.requesting()]
    if own.state == "Waiting":
        before += rivals.ahead_in_line(now)
    behind = rivals.holders or before

    if before:
        return Turn(waiting, fit, behind)
    if own.state == "Waiting" and own.not_before and now < seconds(own.not_before):
        return Turn(waiting, fit, behind)

    next_turn = None
    if own.state == "Requesting":
        next_turn = _next_turn_if_over(fit, situation)
    if next_turn is not None:
        return Turn(waiting.model_copy(update={"not_before": timestamp(next_turn)}), fit, behind)
    return Turn(own.entering("Requesting", now, claims=[]), fit, rivals.holders)


def _next_turn_if_over(fit: Fit | None, situation: Situation) -> float | None:
    """Each pod that gets a node makes the turn longer. A job that keeps nothing from anyone may ask for ever."""
    rivals, now = situation.rivals, situation.snapshot.now
    placed = [worker for worker in situation.workers if worker.node]
    idle_seconds = now - max([seconds(rivals.own.since), *(worker.placed or 0 for worker in placed)])
    if idle_seconds < SHORTEST_TURN_SECONDS:
        return None

    if fit and placed and not situation.fit(gone=rivals.giving_way, afresh=True).left_over:
        return now + situation.turn_seconds  # Only its own pods are in its way, and without them it fits at once.
    if idle_seconds < situation.turn_seconds:
        return None

    holds_room = any(count_devices(worker.requests) or not rivals.own.devices for worker in placed)
    if fit and holds_room:
        return now + TURNS_OF_REST * situation.turn_seconds
    return now if rivals.wanting_a_turn(now) else None
