"""A pool's ControllerRevisions outlive it and its status, under the real API server and garbage collector."""

import json

from testbed.drivers.command import Command
from testbed.drivers.pools import Pool, workers
from testbed.waiting import wait_for

ENDPOINT_IMAGE = "--endpoint-image=operator:1"
# Go writes `<`, `>` and `&` in JSON as escapes, and Python does not.
SHELL = workers(command=["sh", "-c", "true && echo é > /dev/null < /dev/null"])


def model(image):
    engines = [{"name": "e", "rollout": {"minReadySeconds": 0}}]
    return {"name": "m", "path": "/m", "runtime": "vllm", "image": image, "canary": {}, "engines": engines}


def images(pool):
    return [pod["spec"]["containers"][0]["image"] for pod in pool.pods(component="engine").values()]


def release(pool, image, run, verdict):
    pool.apply(models=[model(image)])
    pool.until(lambda body: body["status"]["canaries"][0].get("release"), "tried")
    run(verdict, "pool")


def reject(pool, image, run):
    release(pool, image, run, "abort")
    pool.stalled("RolledBack")
    wait_for(lambda: not pool.pods(model="m-canary"), "the canary to go", 60)


def orphan(sim):
    sim.kubectl("delete", "workerpool/pool", "--cascade=orphan", "--timeout=60s")


def owners(sim):
    revisions = sim.list("controllerrevisions")
    return [owner["uid"] for body in revisions for owner in body["metadata"].get("ownerReferences", [{"uid": None}])]


def test_a_pool_that_was_edited_can_be_orphaned_and_keeps_its_history(sim):
    sim.add_nodes(1)
    sim.operator()
    run = Command(sim.kubeconfig)
    pool = Pool(sim, workers=[SHELL])
    pool.settled()
    pool.apply(workers=[workers()])
    wait_for(lambda: len(owners(sim)) == 2, "both revisions")
    before = run("history", "pool")
    orphan(sim)
    pool.apply()
    wait_for(lambda: owners(sim) == [pool.get()["metadata"]["uid"]] * 2, "the revisions to be adopted")
    assert run("history", "pool") == before


def test_a_release_that_the_last_version_rejected_stays_out_after_an_orphan_deletion_and_after_a_restore(sim):
    sim.add_nodes(1)
    run = Command(sim.kubeconfig)
    old = sim.operator(ENDPOINT_IMAGE, release="b1cb5e4")
    pool = Pool(sim, models=[model("e:good")], workers=[SHELL])
    pool.settled()
    reject(pool, "e:bad", run)
    stored = {body["metadata"]["uid"] for body in sim.list("controllerrevisions")}
    created = [entry["created"] for entry in json.loads(run("history", "pool", "-o", "json"))]
    engines = pool.uids(component="engine")
    assert old.stop() == 0

    sim.operator(ENDPOINT_IMAGE)
    wait_for(lambda: stored.isdisjoint(body["metadata"]["uid"] for body in sim.list("controllerrevisions")), "mending")
    assert [entry["created"] for entry in json.loads(run("history", "pool", "-o", "json"))] == created
    pods = sim.watch(labels="workerpool.dev/component=engine")
    orphan(sim)
    pool.apply()
    assert "aborted by hand" in pool.stalled("RolledBack")
    wait_for(lambda: owners(sim) == [pool.get()["metadata"]["uid"]] * 2, "the revisions to be adopted")
    assert (pool.uids(component="engine"), pods.created()) == (engines, [])

    backup = [*sim.list("controllerrevisions"), pool.get()]
    pool.delete()
    wait_for(lambda: not owners(sim) and not pool.pods(), "all of the pool to go", 60)
    for body, (version, kind) in zip(backup, [("apps/v1", "ControllerRevision")] * 2 + [(None, None)], strict=True):
        metadata = {key: body["metadata"].get(key) for key in ("name", "labels", "annotations")}
        sim.create({"apiVersion": version, "kind": kind} | body | {"metadata": metadata})
    assert "aborted by hand" in pool.stalled("RolledBack")
    wait_for(lambda: images(pool) == ["e:good"], "the old revision")
    assert [pod["spec"]["containers"][0]["image"] for pod in pods.created()] == ["e:good"]
    wait_for(lambda: owners(sim) == [pool.get()["metadata"]["uid"]] * 2, "the revisions to be adopted")
    orphan(sim)


def test_undo_passes_over_a_rejected_release_and_brings_back_what_served_without_a_canary(sim):
    sim.add_nodes(1)
    sim.operator(ENDPOINT_IMAGE)
    run = Command(sim.kubeconfig)
    pool = Pool(sim, models=[model("e:good")])
    pool.settled()
    reject(pool, "e:bad", run)
    release(pool, "e:worse", run, "promote")
    wait_for(lambda: images(pool) == ["e:worse"], "the release", 60)
    assert "m was rolled back" in run("history", "pool")

    pods = sim.watch(labels="workerpool.dev/model=m-canary")
    said = run("undo", "pool")
    assert "returns to revision 1" in said and "canary" not in said
    pool.settled()
    assert (images(pool), pods.created()) == (["e:good"], [])


def test_a_job_that_has_finished_does_not_run_again_when_its_status_is_lost(sim):
    sim.add_nodes(1)
    sim.operator()
    pool = Pool(sim, ray={"image": "ray:1", "job": {"entrypoint": "true", "shutdownAfterFinish": True}})
    pool.until(lambda body: body["status"]["job"]["state"] == "Running", "running")
    sim.pod_server("pool-ray-head-0-0").set(job="SUCCEEDED")
    job = pool.until(lambda body: body["status"]["job"]["state"] == "Succeeded" and not pool.pods(), "over")["job"]
    orphan(sim)
    pool.apply()
    assert pool.until(lambda body: body["status"]["job"], "seen")["job"] == job
    assert not pool.pods()
