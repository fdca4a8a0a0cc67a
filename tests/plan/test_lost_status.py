"""What a pool still knows when it is made anew under another UID, beside the ControllerRevisions of the old one."""

import pytest

from tests.plan.test_adapters import Adapters
from tests.plan.test_canaries import BAD, GOOD, CanaryWorld, engines
from tests.plan.test_weights import WorldWithHub
from workerpool.api import names
from workerpool.manifests.history import KIND


def restore(world):
    """Leaves what a backup holds: no status, and revisions with no owner. Apply the pool next."""
    revisions = {key: body for key, body in world.objects.items() if key[0] == KIND}
    pool = world.pools.pop("p").pool
    del world.stored[pool.uid]
    world.objects = revisions
    for body in revisions.values():
        del body["metadata"]["ownerReferences"]
    world.pods.clear()
    world.restart()


def as_the_last_release_stored_them(world):
    for kind, name in [key for key in world.objects if key[0] == KIND]:
        body = world.objects.pop((kind, name))
        digest = body["metadata"]["annotations"][names.SPEC_HASH]
        body["metadata"] |= {"name": f"p-{body['revision']}-{digest}", "annotations": {names.SPEC_HASH: digest}}
        world.objects[kind, body["metadata"]["name"]] = body


@pytest.mark.parametrize("upgraded", [False, True], ids=["", "with its verdict only in the status"])
@pytest.mark.parametrize("replicas", [2, 3], ids=["the same spec", "another size"])
def test_a_rejected_release_stays_out(upgraded, replicas):
    world = CanaryWorld(engines(2))
    world.counted = BAD
    world.edit(path="/new")
    rejected = world.until("RolledBack")
    if upgraded:
        as_the_last_release_stored_them(world)
        world.run(3)
    restore(world)
    world.edit(engines=[engines(replicas)])
    world.run(30, lambda: "/new" not in world.paths() + world.paths("m-canary"))
    assert world.paths() == ["/old"] * replicas
    assert rejected.message in world.status().condition("Stalled").message


def test_an_undecided_release_is_tried_again():
    world = CanaryWorld()
    world.edit(path="/new")
    world.until("Comparing")
    restore(world)
    world.edit()
    world.run(30)
    assert (world.canary.state, world.paths(), world.paths("m-canary")) == ("Comparing", ["/old"], ["/new"])


def test_a_promoted_release_stays_and_the_one_before_it_returns_at_once():
    world = CanaryWorld()
    world.counted = GOOD
    world.edit(path="/new")
    world.until("Promoted")
    restore(world)
    world.edit()
    world.run(30, lambda: "/old" not in world.paths())
    assert world.paths() == ["/new"]
    world.edit(path="/old")
    world.run(30, lambda: not world.paths("m-canary"))
    assert world.paths() == ["/old"]


def test_a_branch_that_has_moved_is_not_looked_up_again():
    world = WorldWithHub()
    world.serve()
    world.settle()
    world.run(2)
    world.commit = "b" * 40
    restore(world)
    world.serve()
    world.settle()
    assert world.revisions() == ["a" * 40] * 2


def test_an_adapter_whose_new_path_fails_is_still_served_from_the_old_one():
    world = Adapters()
    world.refuses = lambda pod, path: path == "/broken"
    world.change("/broken")
    world.run(10)
    restore(world)
    world.table = None
    world.change("/broken")
    world.run(20)
    assert (world.served_path(), world.state()) == ("/v1", "Failed")
