"""What other people and controllers do to a pool's pods and to its spec."""

import json
from base64 import b64decode

import pytest

from testbed.cluster.client import condition, is_true
from testbed.drivers.pools import LABEL, Pool, workers
from testbed.waiting import wait_for

MODEL = {
    "name": "m",
    "path": "/m",
    "runtime": "sglang",
    "image": "e:1",
    "engines": [{"name": "e", "replicas": 2, "nodes": 2}],
}
RAY = {"image": "ray:1", "workerGroups": [{"name": "w"}]}


def metadata(pool):
    return {
        name: [pod["metadata"].get(key) for key in ("uid", "labels", "annotations")]
        for name, pod in pool.pods().items()
    }


def test_labels_and_records_that_were_edited_while_the_operator_was_down_are_put_back(sim):
    sim.add_nodes(2)
    with sim.operator():
        pool = Pool(sim, models=[MODEL], workers=[workers()])
        pool.settled()
    before = metadata(pool)
    for name, edit in {
        "pool-m-e-0-0": {"annotations": None},
        "pool-m-e-0-1": {"labels": {f"{LABEL}pool": None}},
        "pool-m-e-1-0": {"labels": {f"{LABEL}cell": None, f"{LABEL}revision": "other"}},
        "pool-m-e-1-1": {"labels": None, "annotations": None},
        "pool-m-router-0-0": {"annotations": {f"{LABEL}record": "{"}},
    }.items():
        sim.patch("pods", name, {"metadata": edit})
    sim.operator()
    wait_for(lambda: metadata(pool) == before, "the pods' metadata to be as it was")
    pool.settled()
    assert (metadata(pool), pool.events("CellRestarted")) == (before, [])


def test_the_pods_of_a_pool_that_was_deleted_without_them_are_adopted(sim):
    sim.add_nodes(2)
    sim.operator()
    pool = Pool(sim, models=[MODEL], ray=RAY)
    pool.settled()
    before = pool.uids()
    sim.kubectl("delete", "wp/pool", "--cascade=orphan")
    assert not any("ownerReferences" in pod["metadata"] for pod in pool.pods().values())
    pool.apply()
    pool.settled()
    wait_for(lambda: all(pod["metadata"]["ownerReferences"] for pod in pool.pods().values()), "the adoption")
    assert pool.uids() == before
    pool.delete()
    wait_for(lambda: not pool.pods() and not sim.list("secrets", f"{LABEL}pool"), "all of it to go with its new owner")


def test_an_adopted_head_is_given_no_job_beside_the_one_that_it_may_still_run(sim):
    sim.add_nodes(1)
    sim.operator()
    pool = Pool(sim, ray=RAY)
    pool.settled()
    sim.kubectl("delete", "wp/pool", "--cascade=orphan")
    pool.apply(ray=RAY | {"job": {"entrypoint": "train"}})
    assert "pod pool-ray-head-0-0 was adopted" in pool.stalled("HeadAdopted")
    sim.delete("pods", "pool-ray-head-0-0")
    pool.until(lambda body: body["status"]["job"]["attempt"] == 1, "submitting the job")


def test_a_copy_of_a_pod_is_no_worker(sim):
    sim.add_nodes(2)
    sim.operator()
    pool = Pool(sim, workers=[workers(replicas=2)], network="Pod")
    pool.settled()
    original = pool.pods()["pool-w-0-0"]
    kept = {key: original["metadata"][key] for key in ("labels", "annotations", "ownerReferences")}
    sim.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "debug", **kept}, "spec": original["spec"]})
    wait_for(lambda: is_true(sim.get("pods", "debug")), "the copy to run")
    pool.apply(workers=[workers(replicas=3)])
    pool.until(lambda body: body["status"]["workers"] == "3/3" and not is_true(body, "Reconciling"), "counting three")
    assert pool.uids()["pool-w-0-0"] == original["metadata"]["uid"]
    assert "debug" in pool.pods()


def test_a_member_that_was_replaced_while_the_operator_was_down_restarts_its_cell(sim):
    sim.add_nodes(3)
    with sim.operator():
        pool = Pool(sim, workers=[workers(workersPerCell=3)])
        pool.settled()
    sim.kubectl("replace", "--force", "--filename=-", input=json.dumps(sim.get("pods", "pool-w-0-1")))
    wait_for(lambda: all(map(is_true, pool.pods().values())), "the new pod to be ready")
    before = pool.uids()
    sim.operator()
    status = pool.until(lambda body: body["status"]["groups"][0]["lastFailure"], "noticing")
    assert status["groups"][0]["lastFailure"]["message"] == "was replaced by another pod"
    pool.settled()
    assert set(pool.uids().values()).isdisjoint(before.values())


def test_a_dead_sidecar_restarts_its_cell(sim):
    sim.add_nodes(2)
    sim.operator()
    template = {"spec": {"containers": [{"name": "worker"}, {"name": "logs", "image": "example/logs:1"}]}}
    pool = Pool(sim, workers=[workers(workersPerCell=2, podTemplate=template)])
    pool.settled()
    before = pool.uids()
    main, sidecar = sorted(
        pool.pods()["pool-w-0-1"]["status"]["containerStatuses"], key=lambda c: c["name"] != "worker"
    )
    dead = sidecar | {"ready": False, "started": False, "state": {"terminated": {"exitCode": 2}}}
    sim.patch("pods", "pool-w-0-1", {"status": {"containerStatuses": [main, dead]}}, subresource="status")
    status = pool.until(lambda body: body["status"]["groups"][0]["lastFailure"], "noticing")
    assert "exited with code 2 in container logs" in status["groups"][0]["lastFailure"]["message"]
    pool.settled()
    assert set(pool.uids().values()).isdisjoint(before.values())


def test_a_quota_is_spent_on_whole_cells(sim):
    sim.add_nodes(4)
    hard = {"requests.nvidia.com/gpu": "5"}
    sim.create({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}})
    wait_for(lambda: sim.get("quota", "q")["status"]["used"], "the quota to be counted")
    sim.operator()
    pool = Pool(sim, workers=[workers(replicas=4, workersPerCell=4, gpus=1)])

    def one_whole_cell(body):
        stalled = condition(body, "Stalled")["reason"] == "QuotaExceeded"
        return stalled and body["status"]["groups"][0]["readyReplicas"] == 1 and len(pool.pods()) == 4

    pool.until(one_whole_cell, "running one cell and holding nothing else", timeout=120)


def test_an_invalid_spec_leaves_the_last_valid_one_healing_and_can_be_suspended(sim):
    sim.add_nodes(1)
    with sim.operator():
        pool = Pool(sim, workers=[workers(replicas=2, scaling="Pool")])
        pool.settled()
    sim.kubectl("scale", "wp/pool", "--replicas=1025")
    sim.delete("pods", "pool-w-1-0", grace=0)
    sim.operator()
    pool.stalled("InvalidSpec")
    wait_for(lambda: [is_true(pod) for pod in pool.pods().values()] == [True, True], "the lost pod to come back")
    pool.apply(replicas=1, suspend=True, workers=[workers(command=["$(groups.gone.ports.http)"])])
    wait_for(lambda: not pool.pods(), "the pods to go")
    assert "groups.gone" in pool.stalled("InvalidSpec")


def test_a_deleted_ray_token_is_put_back_or_else_not_made_anew_while_a_pod_holds_it(sim):
    def token():
        return b64decode(sim.get("secrets", "pool-ray-token")["data"]["token"])

    def lose_the_secret_and_a_worker():
        sim.delete("secrets", "pool-ray-token")
        sim.delete("pods", "pool-ray-w-0-0", grace=0)

    sim.add_nodes(1)
    with sim.operator():
        pool = Pool(sim, ray=RAY)
        pool.settled()
        first = token()
        lose_the_secret_and_a_worker()
        pool.settled()
        assert token() == first
    lose_the_secret_and_a_worker()
    sim.operator()
    assert "the Secret pool-ray-token" in pool.stalled("SecretLost")
    assert not sim.find("secrets", "pool-ray-token")
    sim.delete("pods", "pool-ray-head-0-0")
    pool.settled()
    assert token() != first


def test_a_pod_that_waits_for_a_node_is_named_without_stalling_the_pool(sim):
    sim.add_nodes(1, gpus=1)
    sim.operator()
    pool = Pool(sim, workers=[workers(replicas=2, gpus=1)])
    status = pool.until(lambda body: "fits no node" in condition(body, "Reconciling")["message"], "waiting for a node")
    assert is_true({"status": status}, "Reconciling")
    sim.add_nodes(1, gpus=1)
    pool.settled()
    assert not pool.events("Unschedulable")


@pytest.mark.parametrize(
    ("runtime", "edit"),
    [("llamacpp", {"args": ["--api-key", "k"]}), ("sglang", {"adapters": []})],
    ids=["key", "adapters"],
)
def test_a_token_that_an_edit_brings_is_not_taken_for_lost(sim, runtime, edit):
    sim.add_nodes(1)
    sim.operator("--endpoint-image=endpoint:1")
    engines = [{"name": "e", "rollout": {"maxSurge": 1}}]
    model = {"name": "m", "path": "/m", "runtime": runtime, "image": "e:1", "engines": engines}
    pool = Pool(sim, models=[model])
    pool.settled()
    before = pool.uids(component="engine").values()
    pool.apply(models=[model | edit])
    pool.settled()
    assert set(before).isdisjoint(pool.uids(component="engine").values())
