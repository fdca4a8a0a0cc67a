"""Which pods Karpenter is told to leave, as a pool grows, shrinks and is upgraded. Karpenter does not run here."""

from testbed.artifacts import releases
from testbed.drivers.pools import Pool
from testbed.waiting import wait_for

MODEL = {"name": "m", "path": "/m", "runtime": "sglang", "image": "e:1", "engines": [{"name": "e", "gpus": 1}]}
ENGINE, ROUTER = "pool-m-e-0-0", "pool-m-router-0-0"


def protected(pool):
    annotations = {name: pod["metadata"]["annotations"] for name, pod in pool.pods().items()}
    return {name for name, of in annotations.items() if of.get("karpenter.sh/do-not-disrupt") == "true"}


def test_an_engine_is_protected_without_a_restart_for_as_long_as_it_is_alone(sim):
    sim.add_nodes(1)
    old = sim.operator(release=releases.RELEASES[0])
    try:
        pool = Pool(sim, models=[MODEL])
        pool.settled()
        old.stop()
    finally:
        sim.install_crds()
    before = pool.uids()
    sim.operator()
    for replicas, expected in ((1, {ENGINE, ROUTER}), (2, {ROUTER}), (1, {ENGINE, ROUTER})):
        pool.apply(replicas=replicas)
        pool.settled()
        wait_for(lambda expected=expected: protected(pool) == expected, f"{expected} to be protected")
    assert pool.uids() == before


def test_a_person_can_drain_the_node_of_a_protected_engine(sim):
    sim.add_nodes(2)
    sim.operator()
    pool = Pool(sim, models=[MODEL])
    pool.settled()
    assert ENGINE in protected(pool)
    node = pool.pods()[ENGINE]["spec"]["nodeName"]
    sim.kubectl("drain", node, "--delete-emptydir-data")
    wait_for(lambda: pool.pods()[ENGINE]["spec"]["nodeName"] != node, "the engine to move")
