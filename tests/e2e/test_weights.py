"""Weights on real nodes, from a local hub and a real S3 server that count what they send."""

import contextlib
import hashlib
import shutil
import tempfile
from pathlib import Path

import pytest

from testbed.artifacts import images, operator_image
from testbed.artifacts import model as small_model
from testbed.cluster.client import is_true
from testbed.cluster.real.network import GATEWAY, NODES
from testbed.drivers.pools import Pool
from testbed.standins import IDENTITY
from testbed.stores.hub import TOKEN, Hub
from testbed.stores.s3 import S3
from testbed.stores.store import secret
from testbed.waiting import wait_for
from tests.e2e.standin_pools import call, chat, model, served_by, service_url, url
from tests.weights.containers import MIB, size
from tests.weights.containers import model as made_up

PATIENCE = 240
pytestmark = pytest.mark.timeout(4 * PATIENCE)
FILE = "/mnt/workerpool/model/model.safetensors"
NO_DRAIN = {"drainSeconds": 0}  # These engines have no requests to finish.
PATIENT = [{"name": "WORKERPOOL_WEIGHTS_PEER_SECONDS", "value": "100"}]  # A busy machine is not a slow peer.
RESTRICTED = {
    "securityContext": {"runAsNonRoot": True, "runAsUser": 1234, "seccompProfile": {"type": "RuntimeDefault"}},
    "containers": [
        {"name": "worker", "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}}
    ],
}


@pytest.fixture
def hub(real):
    with Hub(GATEWAY) as hub:
        real.create(secret("hub", hub.variables()))
        yield hub


def start_operator(real, *flags):
    real.operator(f"--endpoint-image={images.IMAGE}", *flags)


def apply(real, path, replicas=1, *, name="p", namespace=None, node=None, engine=None, runtime="sglang", **fields):
    placed = {"podTemplate": {"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}}} if node else {}
    group = {"name": "engine", "replicas": replicas, "rollout": NO_DRAIN, **placed, **(engine or {})}
    fields = {"path": path, "weights": {"secret": "hub"}, "router": {"kind": "none"}} | fields
    return Pool(real, name, namespace, env=IDENTITY, models=[model("m", runtime, group, **fields)])


def engines(pool):
    return pool.pods(component="engine")


def run_in(real, pod, script, container="worker", check=True):
    return real.kubectl("exec", pod, "-c", container, "--", "sh", "-c", script, check=check)


def assert_all_see(real, pool, files):
    seen = {run_in(real, pod, f"sha256sum {FILE}").stdout.split()[0] for pod in engines(pool)}
    assert seen == {hashlib.sha256(files["model.safetensors"]).hexdigest()}


def restart(real, pool):
    before = set(pool.uids(component="engine").values())
    for pod in engines(pool):
        real.delete("pods", pod, grace=1)
    wait_for(lambda: not before & set(pool.uids().values()), "the engines to go", PATIENCE)
    pool.settled(PATIENCE)


def namespace_uid(real):
    return real.get("namespaces", real.namespace)["metadata"]["uid"]


def progress(pool):
    return pool.status()["weights"][0]["progress"]


def test_eight_engines_on_two_nodes_make_one_download_and_a_restart_makes_none(real, hub):
    files = made_up(size=8 * MIB)
    commit = hub.publish("acme/m", files | {"pytorch_model.bin": bytes(MIB)}, access="private")
    real.apply(secret("hub", hub.variables(TOKEN)))
    hub.outflow.stop_at = 4 * MIB
    start_operator(real)
    pool = apply(real, "hf://acme/m", 8, engine={"gpus": 2}, env=PATIENT)
    wait_for(lambda: "% of 8 MiB" in progress(pool), "progress", PATIENCE)
    hub.outflow.stop_at = None
    (recorded,) = pool.settled(PATIENCE)["weights"]
    assert (recorded["revision"], sorted(recorded["nodes"])) == (commit, list(NODES))
    assert hub.outflow.sent == size(files)
    served_by(service_url(real, "p-m"), "m")

    pod = next(iter(engines(pool)))
    assert "Read-only file system" in run_in(real, pod, f"echo >> {FILE}", check=False).stderr
    assert TOKEN not in run_in(real, pod, "env").stdout
    run_in(real, pod, "echo kernel > /mnt/workerpool/compiled/kept")

    hub.publish("acme/m", made_up(1), access="private")
    hub.requests.clear()
    restart(real, pool)
    assert hub.requests == []
    assert_all_see(real, pool, files)
    kept = [run_in(real, pod, "ls /mnt/workerpool/compiled").stdout.split() for pod in engines(pool)]
    assert kept.count(["kept"]) == 4  # those of one node


@pytest.mark.slow
def test_a_killed_download_never_serves_and_resumes_and_a_corrupted_file_is_replaced(real, hub):
    """It runs the operator's own image, and an engine that is not root."""
    real.import_image(operator_image.archive())
    real.operator(f"--endpoint-image={operator_image.REFERENCE}")
    files = made_up(size=32 * MIB)
    hub.publish("acme/m", files)
    hub.outflow.stop_at = 16 * MIB
    pods = real.watch()
    pool = apply(real, "hf://acme/m", node="node1", podTemplate={"spec": RESTRICTED})
    wait_for(lambda: progress(pool).startswith(("49%", "50%")), "half of the download", PATIENCE)
    (pod,) = engines(pool)
    hub.requests.clear()
    real.kill_container(pod, "weights")
    wait_for(lambda: any(request.startswith("GET /cdn") for request in hub.requests), "a second attempt", PATIENCE)
    statuses = [s for change in pods.events for s in change.object["status"].get("containerStatuses", ())]
    assert {state for status in statuses if status["name"] == "worker" for state in status["state"]} == {"waiting"}
    hub.outflow.stop_at = None
    pool.settled(PATIENCE)
    assert_all_see(real, pool, files)
    print(f"sent {hub.outflow.sent} bytes for {size(files)}")
    assert hub.outflow.sent < 33 * MIB

    sent = hub.outflow.sent
    run_in(real, pod, f"echo x 1<> $(ls /cache/by_uid/{namespace_uid(real)}/models/*/model.safetensors)", "weights")
    restart(real, pool)
    assert hub.outflow.sent - sent == 32 * MIB
    assert "model.safetensors is corrupted" in real.kubectl("logs", pod, "-c", "weights").stdout
    assert_all_see(real, pool, files)


@pytest.mark.slow
def test_a_rollout_downloads_before_it_drains_and_holds_no_gpu_meanwhile(real, hub):
    hub.publish("acme/m", made_up())
    start_operator(real)
    pool = apply(real, "hf://acme/m", 2, engine={"gpus": 8}, env=PATIENT)
    pool.settled(PATIENCE)
    files = made_up(1, 8 * MIB)
    commit = hub.publish("acme/m", files)
    hub.outflow.sent, hub.outflow.stop_at = 0, 6 * MIB
    pods = real.watch()
    pool.spec["models"][0]["weights"]["refreshId"] = "2"
    pool.apply()
    wait_for(lambda: hub.outflow.sent >= 6 * MIB, "most of the download", PATIENCE)
    wait_for(lambda: "% of 8 MiB" in pool.status()["weights"][-1]["progress"], "the operator to know", PATIENCE)
    hub.outflow.stop_at = None
    assert pool.settled(PATIENCE)["weights"][-1]["revision"] == commit
    assert_all_see(real, pool, files)
    assert hub.outflow.sent == size(files)

    of_engines = [c for c in pods.events if c.object["metadata"]["labels"]["workerpool.dev/component"] == "engine"]
    fetching = [c.object for c in pods.events if "-fetch" in c.object["metadata"]["name"]]
    assert {pod["spec"].get("nodeName") for pod in fetching} - {None} == set(NODES)
    assert not any("nvidia.com/gpu" in str(pod["spec"]["containers"]) for pod in fetching)
    assert hub.outflow.last_sent_at < of_engines[0].time
    wait_for(lambda: not pool.pods(component="weights"), "the pods that fetched to go", PATIENCE)


@pytest.mark.slow
def test_each_failure_is_a_stalled_reason_that_goes_with_its_fix(real, hub):
    hub.publish("acme/gated", made_up(), access="gated")
    hub.publish("acme/private", made_up(), access="private")
    hub.publish("acme/large", made_up(size=9 * MIB))
    real.create(secret("expired", hub.variables("hf_expired")))
    start_operator(real, "--weights-cache-size=8Mi")
    pools = {
        "WeightsNotFound": apply(real, "hf://acme/mistyped", name="a"),
        "WeightsGated": apply(real, "hf://acme/gated", name="b"),
        "WeightsUnauthorized": apply(real, "hf://acme/private", name="c", weights={"secret": "expired"}),
        "WeightsDiskFull": apply(real, "hf://acme/large", name="d"),
    }
    for (reason, pool), fix in zip(
        pools.items(), ("correct path", "HF_TOKEN", "HF_TOKEN", "weightsCache.size"), strict=True
    ):
        print(message := pool.stalled(reason, PATIENCE))
        assert fix in message
        assert not engines(pool)

    real.apply(secret("expired", hub.variables(TOKEN)))
    # An edit of the pod has the kubelet update its Secret now, and not at its next round in a minute.
    (pod,) = pools["WeightsUnauthorized"].pods()
    real.patch("pods", pod, {"metadata": {"annotations": {"example.com/touched": "true"}}})
    hub.publish("acme/mistyped", made_up())
    for reason in ("WeightsUnauthorized", "WeightsNotFound"):
        pools[reason].settled(PATIENCE)


@pytest.mark.slow
def test_one_namespaces_weights_are_not_given_to_another(real, hub):
    commit = hub.publish("acme/m", made_up(), access="private")
    real.apply(secret("hub", hub.variables(TOKEN)))
    start_operator(real)
    apply(real, f"hf://acme/m@{commit}", node="node1").settled(PATIENCE)
    other = real.create_namespace()
    real.create(secret("hub", hub.variables()), namespace=other)
    pool = apply(real, f"hf://acme/m@{commit}", node="node1", namespace=other)
    pool.stalled("WeightsNotFound", PATIENCE)
    assert not any(map(is_true, engines(pool).values()))
    hub.publish("acme/public", made_up(1))
    pool.spec["models"][0]["path"] = "hf://acme/public"
    pool.apply()
    pool.settled(PATIENCE)  # The pod that could not download does not hold up the edit that mends it.


@pytest.mark.slow
def test_after_an_upgrade_a_new_cell_prefers_the_node_that_has_the_weights_and_reads_them_by_name(real, hub):
    hub.publish("acme/m", made_up())
    earlier = real.operator(f"--endpoint-image={images.IMAGE}", release="b1cb5e4")
    pool = apply(real, "hf://acme/m", podTemplate={"spec": RESTRICTED})
    pool.settled(PATIENCE)
    before = pool.uids()
    earlier.kill()
    start_operator(real)
    pool.spec["models"][0]["engines"][0]["replicas"] = 2
    pool.apply()
    pool.settled(PATIENCE)
    assert (len(engines(pool)), hub.outflow.sent) == (2, size(made_up()))
    assert before.items() < pool.uids().items()
    paths = [served_by(url(pod), "m")["engine"]["path"] for pod in engines(pool).values()]
    assert paths == ["/mnt/workerpool/model", "/mnt/workerpool/models/acme/m"]
    run_in(real, "p-m-engine-1-0", f"cmp {FILE} {paths[1]}/model.safetensors")

    # The kubelet mounts a container's folders anew when it starts it again, by the path that its pod was made with.
    old = "p-m-engine-0-0"
    assert run_in(real, old, f"stat -c %a /cache/{real.namespace}", "weights").stdout.strip() == "700"
    real.kill_container(old, "worker")
    wait_for(lambda: real.get("pods", old)["status"]["containerStatuses"][0]["restartCount"], "a restart", PATIENCE)
    wait_for(lambda: real.get("pods", old)["status"]["containerStatuses"][0]["ready"], "the old engine", PATIENCE)
    assert_all_see(real, pool, made_up())


@contextlib.contextmanager
def shared_claim(real):
    """Both nodes see one folder, as on a network file system. It is in memory, since the disk may be too full."""
    folder = Path(tempfile.mkdtemp(dir="/dev/shm"))
    folder.chmod(0o777)
    spec = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    volume = spec | {"capacity": {"storage": "1Gi"}, "hostPath": {"path": str(folder)}}
    claim = spec | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": "weights"}
    head = {"apiVersion": "v1", "metadata": {"name": "weights"}}
    real.create(head | {"kind": "PersistentVolume", "spec": volume})
    real.create(head | {"kind": "PersistentVolumeClaim", "spec": claim})
    try:
        yield "weights"
    finally:
        real.delete("persistentvolumes", "weights")
        shutil.rmtree(folder, ignore_errors=True)


@pytest.mark.slow
def test_a_bucket_is_downloaded_once_to_a_claim_under_restricted_pod_security(real):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    real.patch("namespaces", real.namespace, {"metadata": {"labels": labels}})
    real.import_image(operator_image.archive())
    real.operator(f"--image={operator_image.REFERENCE}")
    with S3(GATEWAY) as s3, shared_claim(real) as claim:
        files = made_up(size=16 * MIB)
        real.create(secret("bucket", s3.variables()))
        fields = {"network": "Pod", "podTemplate": {"spec": RESTRICTED}, "engine": {"gpus": 8}}
        pool = apply(real, s3.publish("llm", files), 2, weights={"secret": "bucket", "claim": claim}, **fields)
        pool.settled(PATIENCE)
        assert_all_see(real, pool, files)
        assert {pod["spec"]["nodeName"] for pod in engines(pool).values()} == set(NODES)
        assert 16 * MIB < s3.outflow.sent < 17 * MIB

        s3.publish("llm", files := made_up(1))
        pool.spec["models"][0]["weights"]["refreshId"] = "2"
        pool.apply()
        pool.settled(PATIENCE)
        assert_all_see(real, pool, files)
        assert 17 * MIB < s3.outflow.sent < 18 * MIB


@pytest.mark.slow
def test_llama_cpp_serves_a_gguf_file_from_the_hub(real, hub):
    hub.publish("acme/m", {"gguf/f16.gguf": small_model.gguf_file(), "gguf/q4.gguf": b"another"})
    start_operator(real)
    pool = apply(real, "hf://acme/m/gguf/f16.gguf", runtime="llamacpp")
    pool.settled(PATIENCE)
    question = chat("m", "What is the capital of France?", max_tokens=10, temperature=0)
    reply = wait_for(lambda: call(f"{service_url(real, 'p-m')}/v1/chat/completions", question, timeout=120), "a reply")
    assert ("Paris" if small_model.is_trained() else "?") in reply["choices"][0]["message"]["content"]
    assert hub.outflow.sent == small_model.gguf_file().stat().st_size
