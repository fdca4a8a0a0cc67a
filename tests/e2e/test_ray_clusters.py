"""Two pools' Ray clusters on the same two nodes. Ray is slow to start, so the tests share them."""

import contextlib
import re
import urllib.error

import pytest

from testbed.artifacts.images import IMAGE
from testbed.cluster.client import ApiError, is_true
from testbed.drivers.pools import collisions
from testbed.waiting import wait_for
from tests.e2e.ray_pools import PATIENCE, RayPool, cluster, on, python
from tests.e2e.standin_pools import call

pytestmark = pytest.mark.timeout(900)

CLIENT = "red-client-0-0"
# Puts an actor on each Ray node, and ends when the file that it is given appears.
ROLL_CALL = python("""
import os, sys, time, ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On

@ray.remote(num_cpus=0)
class Member:
    def where(self):
        return os.environ["POD"]

ray.init()
members = [Member.options(scheduling_strategy=On(n["NodeID"], False)).remote() for n in ray.nodes() if n["Alive"]]
print("present:", *sorted(ray.get([member.where.remote() for member in members])))
while not os.path.exists(sys.argv[1]):
    time.sleep(0.1)
""")
NO_FORK_HANDLERS = [{"name": "GRPC_ENABLE_FORK_SUPPORT", "value": "0"}]  # See "Reaching the head" in docs/ray.md.
POD_NAME = [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]


@pytest.fixture(scope="module")
def real(real_cluster):
    with real_cluster.scope():
        real_cluster.operator()
        yield real_cluster


@pytest.fixture(scope="module")
def headless(real):
    """Both pools. Red's head is held back until its group `client` is ready, so its workers start first."""
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "mine"}}
    real.create(secret | {"stringData": {"ray": "a-token-from-a-file\n"}})
    gate = {"exec": {"command": ["test", "-e", "/tmp/ready"]}, "periodSeconds": 1, "timeoutSeconds": 30}
    client = {
        "name": "client",
        "image": IMAGE,
        "env": [
            {"name": "GCS", "value": "$(ray.address)"},
            {"name": "RAY_CLIENT", "value": "ray://$(groups.ray-head.host):$(groups.ray-head.ports.client)"},
            {"name": "RAY_AUTH_MODE", "value": "token"},
        ],
        "podTemplate": {"spec": {"containers": [{"name": "worker", "readinessProbe": gate}]}},
    }
    red = cluster(
        head={"dependsOn": ["client"], "env": NO_FORK_HANDLERS, **on("node1")},
        workerGroups=[
            {"name": "near", **on("node1")},
            {"name": "far", "gpus": 2, "resources": {"limits": {"cpu": "1500m", "memory": "3Gi"}}, **on("node2")},
        ],
    )
    blue = cluster(
        head=on("node2"), workerGroups=[{"name": "far", **on("node1")}], auth={"secret": {"name": "mine", "key": "ray"}}
    )
    pools = RayPool(real, "red", env=POD_NAME, ray=red, workers=[client]), RayPool(real, "blue", env=POD_NAME, ray=blue)
    for name in ("red-ray-near-0-0", "red-ray-far-0-0"):
        wait_for(lambda name=name: misses_head(real, name), f"{name} to miss its head", PATIENCE)
    return pools, pools[0].uids()


@pytest.fixture(scope="module")
def pools(real, headless):
    (red, blue), _ = headless
    wait_for(lambda: red.shell(CLIENT, "touch /tmp/ready; echo done"), "the client to run", PATIENCE)
    red.settled(PATIENCE)
    blue.settled(PATIENCE)
    return red, blue


def misses_head(real, pod):
    with contextlib.suppress(ApiError):  # its container has not started yet
        return "Failed to connect to GCS" in real.logs(pod)


def ray_pods(pool):
    return sorted(name for name in pool.pods() if "-ray-" in name)


def roll_call(pool):
    pool.job("Running")
    return wait_for(lambda: re.findall("^present: (.*)", pool.job_log(), re.M)[0], "every actor", PATIENCE).split()


def listeners(pool, pod):
    """The process of each TCP and UDP port. `ss` sees all of the node's, but can name only those of its own pod."""
    lines = pool.shell(pod, "ss --no-header --listening --numeric --tcp --udp --processes").splitlines()
    own = [(line.split()[4], re.search(r"pid=(\d+)", line)[1]) for line in lines if "pid=" in line]
    return {int(address.rpartition(":")[2]): pid for address, pid in own}


def allocation(pool, pod):
    return next(entry for entry in pool.status()["allocations"] if entry["worker"] == pod)


def signal_head(pool, port, signal):
    """The process is found and signalled in its own container."""
    pid = listeners(pool, pool.head)[allocation(pool, pool.head)["ports"][port]]
    pool.cluster.kubectl("exec", pool.head, "-c", "worker", "--", "sh", "-c", f"kill -{signal} {pid}", check=False)


def test_workers_that_start_before_their_head_wait_for_it(headless, pools):
    (red, _), early = headless
    assert red.head not in early
    assert early.items() < red.uids().items()
    for pod in red.pods(component="ray-worker").values():
        assert is_true(pod)
        assert pod["status"]["containerStatuses"][0]["restartCount"] == 0


def test_two_clusters_share_both_nodes_and_run_their_own_jobs_with_every_listener_in_a_block(real, pools):
    for pool in pools:
        pool.run("share", f"{ROLL_CALL} /tmp/shared")
    for pool in pools:
        assert roll_call(pool) == ray_pods(pool)
        assert {allocation(pool, pod)["node"] for pod in ray_pods(pool)} == set(real.node_ips)
        for pod in ray_pods(pool):
            block, ports = allocation(pool, pod), set(listeners(pool, pod))
            assert ports <= set(range(block["start"], block["start"] + block["count"]))
            assert ports >= {port for name, port in block["ports"].items() if name != "workers"}
            assert max(ports) >= block["ports"]["workers"]
    assert not collisions(real)
    for pool in pools:
        pool.shell(pool.head, "touch /tmp/shared")
    names = [pool.job("Succeeded")["submissionId"] for pool in pools]
    assert [[name in pool.submissions() for name in names] for pool in pools] == [[True, False], [False, True]]


def test_ray_counts_the_resources_of_the_pod_and_not_of_the_node(real, pools):
    nodes = pools[0].ask("/api/v0/nodes")["data"]["result"]["result"]
    [far] = [node for node in nodes if node["state"] == "ALIVE" and node["node_ip"] == real.node_ips["node2"]]
    assert [far["resources_total"][name] for name in ("CPU", "GPU", "memory")] == [2, 2, 3 * 2**30]


def test_a_submission_is_refused_without_the_token_of_its_own_cluster(pools):
    red, blue = pools
    for pool, other in (pools, pools[::-1]):
        for token, code in ((None, 401), (other.token(), 403)):
            with pytest.raises(urllib.error.HTTPError) as refusal:
                call(f"{pool.dashboard()}/api/jobs/", {"submission_id": "stranger", "entrypoint": "true"}, token)
            assert refusal.value.code == code
    assert "stranger" not in red.submissions() | blue.submissions()


def test_a_token_of_the_users_own_replaces_the_generated_one(real, pools):
    blue = pools[1]
    assert call(f"{blue.dashboard()}/api/version", token="a-token-from-a-file")["ray_version"]
    assert not real.find("secret", "blue-ray-token")


def test_another_group_reaches_the_head_through_placeholders(pools):
    red = pools[0]
    script = python("""
import os, socket, ray
socket.create_connection(tuple(os.environ["GCS"].split(":")))
ray.init(os.environ["RAY_CLIENT"])
print("nodes:", sum(node["Alive"] for node in ray.nodes()))
""")
    assert "nodes: 3" in red.shell(CLIENT, f"RAY_AUTH_TOKEN={red.token()} {script}")


def test_a_frozen_head_holds_up_no_other_pool(pools):
    red, blue = pools
    red.run("freeze", "until test -e /tmp/thawed; do sleep 0.1; done")
    red.job("Running")
    signal_head(red, "dashboard", "STOP")
    try:
        blue.run("meanwhile", "true")
        blue.job("Succeeded")
        red.until(lambda body: "does not answer" in body["status"]["job"]["message"], "aware of it", PATIENCE)
    finally:
        signal_head(red, "dashboard", "CONT")
    red.shell(red.head, "touch /tmp/thawed")
    assert red.job("Succeeded")["attempt"] == 1


def test_a_cluster_comes_back_from_the_loss_of_its_head_and_the_status_says_what_happened(real, pools):
    red, blue = pools
    red.run("retried", f"{ROLL_CALL} /tmp/back")
    blue.run("lost", "sleep 1000")
    for pool in pools:
        pool.job("Running")
    real.delete("pod", red.head, grace=1)
    signal_head(blue, "gcs", "KILL")

    assert f"attempt 1: the Ray head was lost (pod {blue.head} restarted)" in blue.stalled("JobFailed", PATIENCE)
    blue.run("after", f"{ROLL_CALL} /tmp")
    red.until(lambda body: body["status"]["job"]["attempt"] == 2, "at its second attempt", PATIENCE)
    assert "attempt 1: " in wait_for(lambda: red.events("JobAttemptDisrupted"), "the event")[0]
    assert roll_call(red) == ray_pods(red)
    red.shell(red.head, "touch /tmp/back")
    assert red.job("Succeeded")["failures"] == 0
    blue.job("Succeeded")
    assert f"present: {' '.join(ray_pods(blue))}\n" in blue.job_log()
    for pool in pools:
        pool.settled(PATIENCE)
