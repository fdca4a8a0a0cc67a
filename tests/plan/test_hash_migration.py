"""Pools that ran under the hash that took in a default `kvTransfer`. tests/releases has the hashes of real releases."""

import itertools
from contextlib import contextmanager

import pytest

from tests.plan.test_canaries import BAD, CanaryWorld
from tests.plan.world import World
from workerpool.api import names
from workerpool.api.status import AutoscalingStatus, AvoidedNode, CanaryStatus, PoolStatus, Retry
from workerpool.plan.core import history
from workerpool.plan.core.actions import RestoreIdentity
from workerpool.plan.core.memory import recall
from workerpool.plan.core.observed.cells import by_group
from workerpool.plan.diff import changes
from workerpool.plan.hash_migration import find_renames
from workerpool.specs import model as model_specs
from workerpool.specs.inputs import HASH_VERSION

ENGINES = [{"name": role, "role": role, "replicas": 2} for role in ("prefill", "decode")]
MODEL = {"name": "m", "path": "/m", "runtime": "sglang", "image": "e:1", "kvTransfer": "mooncake", "engines": ENGINES}


class Stamping:
    """Carries out the stamps that `lands` lets through."""

    def __init__(self, *args, **fields):
        self.stamped = []
        self.lands = itertools.repeat(True)
        super().__init__(*args, **fields)

    def _do(self, action):
        if not isinstance(action, RestoreIdentity):
            super()._do(action)
        elif next(self.lands, False):
            pod = self.pods[action.worker.name]
            for key, value in action.identity.items():
                kind = "annotations" if key in (names.RECORD, names.HASH_VERSION) else "labels"
                pod["metadata"][kind][key] = value
            self.cache.note(self.changed(pod))
            self.stamped.append(action.worker.name)

    def upgrade(self):
        """Leaves the pods and the status as the last release wrote them, and starts today's operator."""
        for pod in self.pods.values():
            del pod["metadata"]["annotations"][names.HASH_VERSION]
            self.changed(pod)
        allocations = [worker.allocation for worker in self.workers()]
        self.stored[self.pools["p"].pool.uid] = self.status().model_copy(update={"allocations": allocations})
        self.restart()
        self.log.clear()
        self.events.clear()


class Upgraded(Stamping, World):
    pass


class UpgradedCanary(Stamping, CanaryWorld):
    pass


@contextmanager
def old_hash():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model_specs, "_kv_transfer", lambda model: model.kv_transfer)
        history._blueprint.cache_clear()
        yield
    history._blueprint.cache_clear()


def labels(world):
    return {(worker.group, worker.revision, worker.generation) for worker in world.workers()}


def started_by_the_last_release():
    with old_hash():
        world = Upgraded()
        world.apply(models=[MODEL], workers=[{"name": "w", "image": "w:1"}])
        world.settle()
    world.upgrade()
    world.apply(models=[MODEL], workers=[{"name": "w", "image": "w:1"}])
    return world


@pytest.mark.parametrize("stored", [True, False], ids=["", "killed before its status was stored"])
@pytest.mark.parametrize("landed", [0, 2, 5])
def test_pods_whose_names_change_are_stamped_once_however_many_writes_fail(landed, stored):
    world = started_by_the_last_release()
    before = labels(world)
    routed = dict(world.held)
    world.lands = itertools.repeat(True, landed)
    world.reconcile(store=stored)
    world.restart()
    world.run(5, lambda: world.held == routed)
    world.lands = itertools.repeat(True)
    world.run(10, lambda: world.held == routed)

    assert (world.log, world.events) == ([], [])
    assert sorted(world.stamped) == [worker.name for worker in world.workers(model="m")]
    assert all(worker.identity[names.HASH_VERSION] == HASH_VERSION for worker in world.workers(model="m"))
    today = {(name, group.revision, group.generation) for name, group in world.pools["p"].groups.items()}
    assert labels(world) == today != before
    assert [entry.name for entry in world.status().generations] == [world.workers(model="m")[0].generation]


def test_diff_sees_todays_names_on_pods_that_have_no_stamp():
    world = started_by_the_last_release()
    blueprint = world.pools["p"]
    assert changes(blueprint, blueprint, by_group(world.workers()), world.status()) == []


def test_a_revision_in_the_status_is_renamed_when_no_pod_has_it():
    world = started_by_the_last_release()
    old = {"group": "m-decode", "revision": world.workers(group="m-decode")[0].revision}
    status = PoolStatus(
        retries=[Retry(**old, cell=0, cell_id="c", not_before="")],
        avoided_nodes=[AvoidedNode(**old, node="n0", until="")],
        autoscaling=[AutoscalingStatus(**old)],
    )
    renames = find_renames([world.pools["p"]], (), [], status)
    memory = renames.memory(recall(status))
    entries = [*memory.retries.values(), *memory.avoided_nodes, *renames.status(status).autoscaling]
    assert [entry.revision for entry in entries] == [world.pools["p"].groups["m-decode"].revision] * 3


@pytest.mark.parametrize("kept", [True, False], ids=["", "whose old spec is not kept"])
def test_a_rollout_between_generations_goes_on(kept):
    edited = MODEL | {"image": "e:2"}
    with old_hash():
        world = Upgraded()
        world.apply(models=[MODEL])
        world.settle()
        world.starts = lambda pod: pod["spec"]["containers"][0]["image"] == "e:1"
        world.apply(models=[edited])
        world.run(20)
    if not kept:
        world.objects = {key: body for key, body in world.objects.items() if key[0] != "ControllerRevision"}
    world.upgrade()
    world.apply(models=[edited])
    routed = dict(world.held)
    world.run(10, lambda: world.held == routed)
    assert world.log == []
    assert len({worker.generation for worker in world.workers()}) == len(world.status().generations) == 2
    assert (len(world.stamped) == len(world.pods)) == kept

    world.starts = lambda pod: True
    world.settle()
    assert {pod["spec"]["containers"][0]["image"] for pod in world.pods.values()} == {"e:2"}


@pytest.mark.parametrize("state", ["Comparing", "RolledBack"])
def test_a_release_keeps_its_state_and_answers_to_its_old_name(state):
    with old_hash():
        world = UpgradedCanary(*ENGINES, kvTransfer="mooncake")
        if state == "RolledBack":
            world.counted = BAD
        world.edit(path="/new")
        world.until(state)
        world.run(20)
    before = world.canary
    world.upgrade()
    world.apply(models=[world.model])
    world.run(5)
    assert world.log == []
    assert sorted(world.stamped) == sorted(world.pods)
    assert (world.canary.state, world.canary.start_time) == (state, before.start_time)
    assert world.canary.release != before.release

    world.mark(promoted=[before.release])
    world.until("Promoted", 2)


@pytest.mark.parametrize(("transport", "renamed"), [("mooncake", 1), ("nixl", 0)])
def test_only_the_default_transport_gives_a_release_another_name(transport, renamed):
    world = World()
    world.apply(models=[MODEL | {"kvTransfer": transport}])
    status = PoolStatus(canaries=[CanaryStatus(model="m", stable_spec="s")])
    assert len(find_renames([world.pools["p"]], (), [], status).releases) == renamed
