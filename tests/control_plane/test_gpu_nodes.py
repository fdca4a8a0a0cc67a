"""Pods that take no GPU, in clusters that taint their GPU nodes or that gate every pod."""

from testbed.drivers.pod_webhook import gating_webhook
from testbed.drivers.pools import Pool, workers
from testbed.waiting import wait_for

# GKE taints its GPU nodes so, and gives the toleration only to pods that ask for a GPU.
TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
TOLERATING = {"spec": {"tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]}}
GPU_LABELS = {"cloud.google.com/gke-accelerator": "nvidia-l4", "team": "ml"}
ON_GPUS = {"spec": {"nodeSelector": {"cloud.google.com/gke-accelerator": "nvidia-l4"}}}
PINNED = f"hf://acme/m@{'0' * 40}"
QUEUE = "kueue.x-k8s.io/queue-name"


def model(path, engine=None, **fields):
    engines = [{"name": "e", "gpus": 1, **(engine or {})}]
    return {"name": "m", "path": path, "runtime": "sglang", "image": "engine:1", "engines": engines, **fields}


def download_pod(pool):
    [pod] = wait_for(lambda: pool.pods(component="weights"), "a pod that downloads").values()
    return pod


def node_of_download_pod(pool):
    return wait_for(lambda: download_pod(pool)["spec"].get("nodeName"), "it to get a node")


def test_a_look_up_needs_no_gpu_node_but_takes_one_that_is_there(sim):
    sim.operator("--endpoint-image=operator:1")
    [other] = sim.add_nodes(1, gpus=0)
    first = Pool(sim, "first", models=[model("hf://acme/m", podTemplate=ON_GPUS)])
    assert node_of_download_pod(first) == other

    [selected] = sim.add_nodes(1, labels=GPU_LABELS, taints=[TAINT])
    second = Pool(sim, "second", models=[model("hf://acme/m", podTemplate=ON_GPUS)])
    assert node_of_download_pod(second) == selected


def test_pods_without_gpus_that_inherit_a_selector_for_tainted_gpu_nodes_start(sim):
    sim.operator()
    sim.add_nodes(1, gpus=0)
    [selected] = sim.add_nodes(1, labels=GPU_LABELS, taints=[TAINT])
    pool = Pool(sim, podTemplate=ON_GPUS, models=[model("/m", podTemplate=TOLERATING)], workers=[workers()])
    pool.settled()
    assert {pod["spec"]["nodeName"] for pod in pool.pods().values()} == {selected}


def test_they_keep_off_gpu_nodes_if_the_selector_leaves_them_another(sim):
    sim.operator()
    [other] = sim.add_nodes(1, gpus=0, labels={"team": "ml"})
    sim.add_nodes(3, labels=GPU_LABELS, taints=[TAINT])
    of_team = {"spec": {"nodeSelector": {"team": "ml"}}}
    pool = Pool(sim, podTemplate=of_team, models=[model("/m", podTemplate=TOLERATING, router={"replicas": 2})])
    pool.settled()
    assert [pod["spec"]["nodeName"] for pod in pool.pods(component="router").values()] == [other, other]


def test_a_pod_that_fetches_joins_the_groups_queue_and_reaches_its_tainted_node_once_admitted(sim):
    sim.operator("--endpoint-image=operator:1")
    nodes = sim.add_nodes(3)
    queued = {"gang": {"scheduler": "Kueue", "queue": "serving"}}
    pool = Pool(sim, models=[model(PINNED, queued, router={"kind": "none"})])
    [allocation] = pool.settled()["allocations"]
    for node in nodes:
        sim.patch("nodes", node, {"spec": {"taints": [TAINT]}})

    with gating_webhook(sim):
        pool.spec["models"][0]["image"] = "engine:2"
        pool.apply()
        name = download_pod(pool)["metadata"]["name"]
        wait_for(lambda: download_pod(pool)["metadata"]["labels"].get(QUEUE) == "serving", "it to join the queue")
        sim.patch("pods", name, {"spec": {"schedulingGates": None}})
        assert node_of_download_pod(pool) == allocation["node"]
