"""Pods whose creation hangs in an admission webhook hold up nothing else.

The API server gives up on the webhook after 30 s and the operator then asks again. So as long as no pod has been asked
about twice, whatever has happened did so while every creation still hung.
"""

from testbed.drivers.hung_webhook import hung_webhook
from testbed.drivers.pools import Pool, workers
from testbed.waiting import wait_for
from workerpool.kube.client import CONCURRENT_CALLS


def test_a_lost_pod_comes_back_and_a_new_pool_starts_while_other_pools_hang(sim):
    sim.add_nodes(1)
    sim.operator()
    running = Pool(sim, "running", workers=[workers()])
    running.settled()
    before = running.uids()
    with hung_webhook(sim, "hung") as held:
        slow = [Pool(sim, f"slow-{i}", workers=[workers("hung", 2)]) for i in range(CONCURRENT_CALLS + 2)]
        wait_for(lambda: len(held) == len(slow), "a pod of each pool to hang")
        sim.delete("pods", "running-w-0-0", grace=0)
        new = Pool(sim, "new", workers=[workers()])
        wait_for(lambda: new.pods() and running.uids()["running-w-0-0"] != before["running-w-0-0"], "both pods")
        assert len(held) == len(slow)
    for pool in slow:
        pool.settled()


def test_an_engine_leaves_its_router_and_goes_while_a_pod_of_the_same_pool_hangs(sim):
    sim.add_nodes(1)
    sim.operator()
    model = {"name": "m", "path": "/m", "runtime": "sglang", "image": "e:1", "engines": [{"name": "e"}]}
    pool = Pool(sim, models=[model], replicas=2)
    pool.settled()
    router = sim.pod_server("pool-m-router-0-0")
    wait_for(lambda: len(router.engines()) == 2, "both engines to be routed")
    with hung_webhook(sim, "hung") as held:
        pool.apply(workers=[workers("hung", 20)])
        wait_for(lambda: held, "the pod to hang")
        pool.apply(replicas=1)
        wait_for(lambda: len(router.engines()) == len(pool.pods(component="engine")) == 1, "the engine to go")
        assert held == ["pool-hung-0-0"]
    pool.settled()
