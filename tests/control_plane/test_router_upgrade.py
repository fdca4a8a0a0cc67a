"""The changelog's step that gives the routers of an earlier release today's flags."""

from testbed.drivers.command import Command
from testbed.drivers.pools import Pool
from testbed.waiting import wait_for

PATIENCE = 120


def test_restarting_a_models_routers_brings_the_new_flags_and_touches_no_engine(sim):
    sim.add_nodes(1)
    with sim.operator(release="b1cb5e4"):
        pool = Pool(sim, models=[{"name": "m", "path": "/m", "runtime": "vllm", "engines": [{"name": "e", "gpus": 1}]}])
        pool.settled(PATIENCE)
    engines, [old] = pool.uids(component="engine"), pool.pods(component="router").values()
    assert "--service-discovery" not in old["spec"]["containers"][0]["args"]

    record = sim.watch()
    sim.operator()
    Command(sim.kubeconfig)("restart", "pool", "m-router", "-n", sim.namespace)
    wait_for(lambda: old["metadata"]["uid"] not in pool.uids().values(), "the old router to go", PATIENCE)
    pool.settled(PATIENCE)

    [new] = pool.pods(component="router").values()
    assert {"--service-discovery", "--disable-circuit-breaker"} <= set(new["spec"]["containers"][0]["args"])
    assert len(sim.pod_server(new["metadata"]["name"]).engines()) == 1
    assert pool.uids(component="engine") == engines
    # Another router was there before the old one began to go.
    changes = [seen.object["metadata"] for seen in record.events]
    leaves = next(index for index, pod in enumerate(changes) if "deletionTimestamp" in pod)
    assert {pod["uid"] for pod in changes[:leaves]} - {old["metadata"]["uid"], *engines.values()}
