from dataclasses import replace

import pytest

from tests.plan.world import World
from workerpool.api import names
from workerpool.api.status import PoolStatus
from workerpool.manifests.history import KIND
from workerpool.plan.core.actions import Apply, RecordEvent
from workerpool.plan.core.history import KEPT, keep_history, kept_revisions
from workerpool.plan.core.observed import parse
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.result import Result


def spec(image, replicas=2, **more):
    return {"workers": [{"name": "w", "image": str(image), "replicas": replicas, "scaling": "Pool"}], **more}


class Storyteller(World):
    def __init__(self):
        super().__init__()
        self.story, self.lost_numbers = [], set()

    def edit(self, spec):
        self.spec = spec
        self.apply(**spec)
        self.run(2)
        self.settle()

    def revisions(self):
        return [parse.owned(kind, body) for (kind, _), body in self.objects.items() if kind == KIND]

    def history(self):
        kept = kept_revisions(self.revisions(), self.status(), self.spec)
        return [(revision.number, revision.spec["workers"][0]["image"]) for revision in kept]

    def _do(self, action):
        if isinstance(action, RecordEvent):
            self.story.append(f"{action.reason}: {action.message}")
        if not (isinstance(action, Apply) and action.manifest.get("revision") in self.lost_numbers):
            super()._do(action)


@pytest.fixture
def world():
    world = Storyteller()
    world.edit(spec("a"))
    return world


def test_only_an_edit_makes_a_revision_and_one_that_comes_back_is_renumbered(world):
    world.edit(spec("a") | {"replicas": 2})
    assert (world.history(), world.revisions()) == ([(1, "a")], [])
    world.edit(spec("b"))
    assert world.history() == [(1, "a"), (2, "b")]
    world.edit(spec("a"))
    assert (world.history(), len(world.revisions())) == ([(2, "b"), (3, "a")], 2)


def test_only_the_latest_are_kept(world):
    for image in range(2, 14):
        world.edit(spec(image))
    assert world.history() == [(number, str(number)) for number in range(14 - KEPT, 14)]


def test_a_spec_with_a_mistake_is_listed_last_and_never_stored(world):
    world.spec = spec("b", env=[{"name": "A", "value": "$(ports.absent)"}])
    world.apply(**world.spec)
    world.run(3)
    assert world.history() == [(1, "a"), (2, "b")]
    world.edit(spec("c"))
    assert world.history() == [(1, "a"), (2, "c")]


def test_the_first_spec_survives_a_crash_between_the_two_writes_of_the_first_edit(world):
    world.spec, world.lost_numbers = spec("b"), {1}
    world.apply(**world.spec)
    world.reconcile(store=False)
    world.lost_numbers = set()
    world.restart()
    world.settle()
    assert (world.history(), len(world.revisions())) == ([(1, "a"), (2, "b")], 2)


def test_someone_elses_controller_revision_with_the_pools_label_is_left_alone(world):
    world.edit(spec("b"))
    ours = world.revisions()
    theirs = replace(ours[0], name="of-a-stateful-set", owner="", owners=frozenset({"set"}), content={"revision": 9})
    snapshot = Snapshot(
        world.pools["p"].pool, 1, 0, world.shared.cluster, PoolStatus(), PoolStatus(), (), [*ours, theirs]
    )
    history = kept_revisions(snapshot.objects, PoolStatus(), world.spec)
    assert keep_history(history, world.wanted["p"], snapshot) == Result()


def test_each_scaling_and_rollout_has_one_event_for_its_start_and_one_for_its_end(world):
    world.edit(spec("a", replicas=3))
    world.apply(**spec("b", replicas=3))
    world.run(3)
    world.restart()
    world.settle()
    revision = world.workers()[0].revision
    world.pods["p-w-1-0"]["metadata"]["annotations"][names.RESTART] = "now"
    world.changed(world.pods["p-w-1-0"])
    world.edit(spec("b", replicas=3))
    world.edit({"workers": [*spec("b", replicas=3)["workers"], {"name": "x", "image": "x"}]})
    assert world.story == [
        "ScalingStarted: w is scaled from 2 to 3 cells: the spec asks for that",
        "ScalingFinished: w has 3 cells",
        f"RolloutStarted: w is rolled out at revision {revision}: image: a -> b",
        f"RolloutFinished: w has 3 cells at revision {revision}",
        f"RolloutStarted: w is rolled out at revision {revision}: a restart was asked for",
        f"RolloutFinished: w has 3 cells at revision {revision}",
        "ScalingStarted: x is scaled from 0 to 1 cell: the spec asks for that",
        "ScalingFinished: x has 1 cell",
    ]
