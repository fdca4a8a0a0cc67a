"""The operator refuses a pool that is too large to build, unless it runs that pool already."""

from testbed.artifacts import releases
from testbed.drivers.pools import Pool, workers
from testbed.waiting import wait_for


def test_a_pool_with_too_many_ports_stalls_and_gets_no_pod(sim):
    sim.operator()
    pool = Pool(sim, workers=[workers(replicas=2048, ports=1000)])
    assert "would hold 2,048,000 ports, and the limit is 262,144" in pool.stalled("InvalidSpec")
    assert not pool.pods()


def test_a_pool_past_the_limit_that_an_earlier_release_runs_heals_and_may_not_grow(sim):
    """Its large group never starts, since it waits for one that fits no node. That keeps the test light."""
    groups = [workers(), workers("gpu", gpus=1), workers("wide", 300, 1000, dependsOn=["gpu"])]
    old = sim.operator(release=releases.RELEASES[-1])
    try:
        pool = Pool(sim, workers=groups)
        pool.until(lambda body: len(body["status"]["allocations"]) == 2, "created")
        old.stop()
    finally:
        sim.install_crds()
    before = pool.uids()
    sim.operator()
    sim.delete("pods", "pool-w-0-0")
    wait_for(lambda: pool.uids()["pool-w-0-0"] != before["pool-w-0-0"], "the lost pod to come back", 60)

    pool.spec["workers"][0]["image"] = "example/worker:2"
    pool.apply()
    wait_for(lambda: pool.pods()["pool-w-0-0"]["spec"]["containers"][0]["image"] == "example/worker:2", "the edit")

    pool.spec["workers"][2]["replicas"] = 400
    pool.apply()
    assert "the limit is 262,144" in pool.stalled("InvalidSpec")
    assert pool.uids()["pool-gpu-0-0"] == before["pool-gpu-0-0"]
