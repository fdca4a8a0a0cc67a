"""The main job, on simulated nodes: a pool becomes pods, stays so, and goes."""

from testbed.cluster.client import condition, is_true
from testbed.drivers.pools import Pool, collisions, host_ports, workers
from testbed.paths import CHECKOUT
from testbed.waiting import wait_for


def test_a_pool_gets_pods_with_disjoint_blocks_and_a_status_that_records_them(sim):
    sim.add_nodes(1)
    sim.operator()
    pool = Pool(sim, "chat", workers=[workers("reward", 3, ports=5, command=["serve", "$(ports.mesh)"])])
    status = pool.settled()
    assert {entry["worker"]: entry.pop("uid") for entry in status["allocations"]} == pool.uids()
    assert all(entry.pop("checksum") and entry.pop("cellId") for entry in status["allocations"])
    assert status["allocations"] == [
        {
            "worker": f"chat-reward-{cell}-0",
            "node": "sim-1",
            "start": start,
            "count": 5,
            "ports": {"http": start, "mesh": start + 1},
        }
        for cell, start in enumerate((21100, 21105, 21110))
    ]
    pod = pool.pods()["chat-reward-1-0"]
    assert host_ports(pod) == [21105, 21106, 21107, 21108, 21109]
    assert pod["spec"]["containers"][0]["command"] == ["serve", "21106"]
    assert status["groups"][0].items() >= {"replicas": 3, "readyReplicas": 3, "updatedReplicas": 3}.items()
    assert sim.kubectl("get", "wp").stdout.splitlines()[1].split()[:4] == ["chat", "True", "3/3", "Settled"]


def test_a_deleted_pod_is_replaced_and_scaling_leaves_the_others_alone(sim):
    sim.add_nodes(2)
    sim.operator()
    pool = Pool(sim, workers=[workers(replicas=3)])
    pool.settled()
    before, statuses = pool.uids(), sim.watch("workerpools")
    sim.delete("pods", "pool-w-1-0")
    wait_for(lambda: pool.uids()["pool-w-1-0"] != before["pool-w-1-0"], "a replacement")
    with sim.hold_starts():
        pool.apply(workers=[workers(replicas=5)])
        pool.until(lambda body: is_true(body, "Reconciling"), "growing")
    assert len(pool.settled()["allocations"]) == 5
    pool.apply(workers=[workers(replicas=1)])
    pool.settled()
    assert pool.uids() == {"pool-w-0-0": before["pool-w-0-0"]}
    assert all(is_true(change.object) for change in statuses.events)


def test_a_restarted_operator_writes_nothing(sim):
    sim.add_nodes(2)
    first = sim.operator()
    model = {"name": "m", "path": "/m", "runtime": "sglang", "image": "e:1", "engines": [{"name": "e", "nodes": 2}]}
    pool = Pool(sim, models=[model], ray={"image": "ray:1"}, workers=[workers(replicas=2, stableAddresses=True)])
    pool.settled()
    assert first.stop() == 0
    earlier = len(sim.writes())
    sim.operator()
    # By the time that a later pool has settled, the operator has been through the first.
    Pool(sim, "later", workers=[workers()]).settled()
    assert [write for write in sim.writes()[earlier:] if not write.name.startswith("later")] == []


def test_a_pool_with_a_name_of_63_characters_runs_and_can_be_deleted(sim):
    sim.add_nodes(2)
    sim.operator()
    model = {"name": "m" * 30, "path": "/m", "runtime": "vllm", "image": "e:1", "engines": [{"name": "e", "nodes": 2}]}
    pool = Pool(sim, "9." + "n" * 61, models=[model], ray={"image": "ray:1"}, workers=[workers(stableAddresses=True)])
    pool.settled()
    assert len(pool.pods()) == 5
    assert all(len(name) <= 63 for name in pool.pods())
    pool.delete()
    kinds = ("pods", "services", "secrets", "poddisruptionbudgets")
    wait_for(lambda: not any(sim.list(kind) for kind in kinds), "everything to go")


def test_deleting_a_pool_needs_no_operator(sim):
    sim.add_nodes(1)
    operator = sim.operator()
    pool = Pool(sim, workers=[workers(replicas=2)])
    pool.settled()
    operator.kill()
    sim.kubectl("delete", "wp", "pool", "--timeout=30s")
    wait_for(lambda: not pool.pods(), "the pods to go")


def test_a_pool_applied_again_at_once_after_its_deletion_comes_up_anew(sim):
    sim.add_nodes(1)
    sim.operator()
    pool = Pool(sim, ray={"image": "ray:1"}, workers=[workers(replicas=2)])
    pool.settled()
    old = set(pool.uids().values())
    pool.delete()
    pool.apply()
    pool.settled()
    assert not old & set(pool.uids().values())
    assert not pool.events("NameTaken")


def test_pools_whose_names_make_the_same_pod_name_leave_each_other_alone(sim):
    sim.add_nodes(1)
    sim.operator()
    first = Pool(sim, "a-b", workers=[workers("c")])
    first.settled()
    before = first.uids()
    second = Pool(sim, "a", workers=[workers("b-c", 2)])
    assert "a-b-c" in second.stalled("NameTaken")
    assert list(second.pods()) == ["a-b-c-1-0"]
    assert first.uids() == before
    first.delete()
    assert len(second.settled()["allocations"]) == 2


def test_pools_in_different_namespaces_share_one_ledger_and_unlisted_ones_are_left_alone(sim):
    sim.add_nodes(1)
    other, unlisted = sim.create_namespace(), sim.create_namespace()
    sim.operator("--namespace", sim.namespace, "--namespace", other)
    ignored = Pool(sim, namespace=unlisted, workers=[workers()])
    pools = [Pool(sim, namespace=name, workers=[workers(replicas=4, ports=3)]) for name in (sim.namespace, other)]
    starts = [entry["start"] for pool in pools for entry in pool.settled()["allocations"]]
    assert sorted(starts) == list(range(21100, 21124, 3))
    assert not collisions(sim)
    assert not ignored.pods()


def test_a_group_starts_only_after_those_that_it_depends_on(sim):
    sim.add_nodes(1)
    sim.operator()
    user = workers("user", dependsOn=["store"], command=["$(groups.store.host):$(groups.store.ports.http)"])
    with sim.hold_starts():
        pool = Pool(sim, workers=[workers("store"), user])
        pool.until(lambda body: "user waits for store" in condition(body, "Reconciling")["message"], "waiting")
        assert list(wait_for(pool.pods, "the first pod")) == ["pool-store-0-0"]
    pool.settled()
    command = pool.pods()["pool-user-0-0"]["spec"]["containers"][0]["command"]
    assert command == [f"pool-store.{sim.namespace}.svc:8000"]
    assert sim.get("services", "pool-store")["spec"]["ports"][0]["targetPort"] == "http"


def test_the_crd_applies_client_side_and_is_far_below_the_annotation_limit(sim):
    sim.kubectl("apply", "-f", CHECKOUT / "crds")
    annotations = sim.get("crd", "workerpools.workerpool.dev")["metadata"]["annotations"]
    size = sum(len(f"{key}{value}".encode()) for key, value in annotations.items())  # as the API server counts
    assert 0 < size < 128 * 1024
