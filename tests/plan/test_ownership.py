"""Each key of a pod's identity is edited alone. tests/control_plane/test_every_edit.py does so to real pods."""

import pytest

from tests.plan.test_weights import WorldWithHub
from tests.plan.world import World, copied
from workerpool.api import names
from workerpool.plan.core.actions import RestoreIdentity
from workerpool.plan.core.lifecycle.ownership import claim_pods
from workerpool.plan.core.memory import recall
from workerpool.plan.core.observed import identity, parse
from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.pool import plan_pool

ENGINES = [{"name": role, "role": role} for role in ("prefill", "decode")]
MODEL = {"name": "m", "path": "/m", "runtime": "sglang", "image": "e:1", "engines": ENGINES}
KEYS = (*identity.LABELS, *identity.ANNOTATIONS)


def claimed_after_edit(key, value, image):
    """A pod's identity before the edit, and the claim of the edited pod while the spec has this image."""
    world = World()
    world.apply(models=[MODEL])
    world.settle()
    world.apply(models=[MODEL | {"image": image}])

    pod = copied(world.pods["p-m-prefill-0-0"])
    original = identity.of(pod["metadata"])
    values = pod["metadata"]["labels" if key in identity.LABELS else "annotations"]
    del values[key]
    if value:
        values[key] = value

    blueprint = world.pools["p"]
    status = world.status()
    snapshot = Snapshot(blueprint.pool, 1, world.now, world.shared.cluster, status, status, [parse.worker(pod)])
    return original, claim_pods(blueprint, recall(status), snapshot)


@pytest.mark.parametrize("value", [None, "7"])
@pytest.mark.parametrize("key", KEYS)
def test_a_current_pod_gets_its_identity_back(key, value):
    original, claimed = claimed_after_edit(key, value, "e:1")
    assert [action.identity for action in claimed.result.actions] == [original]
    assert [worker.identity for worker in claimed.workers] == [original]


@pytest.mark.parametrize("key", sorted(set(KEYS) - {names.REVISION, names.GENERATION}))
def test_an_outdated_pod_gets_its_identity_back(key):
    original, claimed = claimed_after_edit(key, None, "e:2")
    assert [action.identity for action in claimed.result.actions] == [original]


def test_an_outdated_pod_that_lost_its_revision_stays_outdated():
    original, claimed = claimed_after_edit(names.REVISION, None, "e:2")
    assert [worker.identity for worker in claimed.workers] == [original | {names.REVISION: "unknown"}]


@pytest.mark.parametrize(("kind", "key"), [("labels", names.REVISION), ("annotations", names.RECORD)])
def test_a_pod_with_cached_weights_gets_its_identity_back(kind, key):
    world = WorldWithHub()
    world.serve(replicas=1)
    world.settle()
    pod = copied(world.pods["p-m-e-0-0"])
    original = identity.of(pod["metadata"])
    del pod["metadata"][kind][key]

    status = world.status()
    snapshot = Snapshot(world.pools["p"].pool, 1, world.now, world.shared.cluster, status, status, [parse.worker(pod)])
    actions = plan_pool(world.wanted["p"], snapshot).actions
    assert [action.identity for action in actions if isinstance(action, RestoreIdentity)] == [original]
