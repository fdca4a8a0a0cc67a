"""The measurements. Each returns its figures by name."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from benchmarks import rig
from benchmarks.rig import REST_SECONDS, TIMEOUT, Figures, Operator
from benchmarks.thousand_pools import thousand_pools
from testbed.cluster.client import Object
from testbed.cluster.simulated.cluster import SimulatedCluster
from testbed.drivers.pools import Pool
from testbed.waiting import wait_for

SIZE = 1024
SAMPLES = 15


def floor() -> Figures:
    pods = rig.manifests(SIZE)
    # A spare node, because a bare client cannot choose again if its block is held on the last node with a free GPU.
    with rig.cluster(SIZE + rig.GPUS_PER_NODE) as cluster:
        return {"floor": rig.until_running(cluster, SIZE, lambda: rig.post(cluster, pods))}


def statefulset() -> Figures:
    spec, labels = rig.manifests(1)[0]["spec"], {"app": "w"}
    del spec["containers"][0]["ports"]
    template = {"metadata": {"labels": labels}, "spec": spec}
    fields = {"replicas": SIZE, "podManagementPolicy": "Parallel", "selector": {"matchLabels": labels}}
    body = {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": "w"},
        "spec": fields | {"template": template},
    }
    with rig.cluster(SIZE) as cluster:
        return {"statefulset": rig.until_running(cluster, SIZE, lambda: cluster.create(body))}


def one_pool() -> Figures:
    with rig.cluster(SIZE) as cluster:
        operator = Operator.running(cluster)
        seconds, cpu = _converge(cluster, operator, SIZE)
        figures = {"one_pool": seconds, "cpu": cpu, "writes": operator.writes(), "memory": operator.peak_megabytes()}
        return figures | _replacement(cluster)


def many_pools() -> Figures:
    with rig.cluster(SIZE) as cluster:
        operator, pools = Operator.running(cluster), list[Pool]()

        def apply() -> None:
            pools.extend(Pool(cluster, f"pool-{i}", workers=[rig.group(8)]) for i in range(SIZE // 8))

        seconds = rig.until_running(cluster, SIZE, apply)
        for pool in pools:
            pool.settled(TIMEOUT)
        wait_for(lambda: len(cluster.list("pdb")) == len(pools), "the disruption budgets", TIMEOUT)
        return {"many_pools": seconds, "many_pools_writes": operator.writes()}


def neighbour() -> Figures:
    with rig.cluster(SIZE + 8) as cluster, ThreadPoolExecutor(1) as background:
        Operator.running(cluster)
        under_way = rig.arrival(cluster, SIZE // 4)
        large = background.submit(_time_pool, cluster, "large", SIZE)
        under_way.result()
        return {"small": _time_pool(cluster, "small", 8), "large": large.result()}


def scaling() -> Figures:
    with rig.cluster(256) as cluster:
        figures = {"cpu_256": _converge(cluster, Operator.running(cluster), 256)[1]}
    with rig.cluster(2048, audit=True) as cluster:
        first = Operator.running(cluster)
        figures["cpu_2048"] = _converge(cluster, first, 2048)[1]
        wait_for(lambda: cluster.list("pdb"), "the disruption budget, which is written after the status", TIMEOUT)
        before = len(cluster.writes())
        first.daemon.stop()
        Operator.running(cluster)
        time.sleep(REST_SECONDS)
        return figures | {"restart_writes": sum(write.resource != "leases" for write in cluster.writes()[before:])}


def crowded() -> Figures:
    def unrelated(i: int) -> Object:
        spec = {"nodeName": f"sim-{i % 128 + 1}", "containers": [{"name": "c", "image": "example/other:1"}]}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"other-{i}"}, "spec": spec}

    with rig.cluster(SIZE) as cluster:
        rig.until_running(cluster, 5000, lambda: rig.post(cluster, [unrelated(i) for i in range(5000)]))
        operator = Operator.running(cluster)
        _converge(cluster, operator, SIZE)
        return {"memory_crowded": operator.peak_megabytes()}


def churn() -> Figures:
    with rig.cluster(SIZE) as cluster:
        operator = Operator.running(cluster)
        for turn in range(20):
            _time_pool(cluster, f"round-{turn}", 128)
            cluster.delete("workerpools", f"round-{turn}")
            wait_for(
                lambda: not cluster.request("GET", cluster.path("pods", limit="1"))["items"], "the pods to go", TIMEOUT
            )
        _converge(cluster, operator, SIZE)
        return {"memory_churned": operator.peak_megabytes()}


def _time_pool(cluster: SimulatedCluster, name: str, size: int) -> float:
    labels = f"workerpool.dev/pool={name}"
    return rig.until_running(cluster, size, lambda: Pool(cluster, name, workers=[rig.group(size)]), labels)


def _converge(cluster: SimulatedCluster, operator: Operator, size: int) -> tuple[float, float]:
    """Seconds until all run, and the operator's CPU seconds until its status says so."""
    before = operator.cpu_seconds()
    seconds = _time_pool(cluster, "pool", size)
    wait_for(lambda: cluster.get("workerpools", "pool")["status"]["workers"] == f"{size}/{size}", "status", TIMEOUT)
    return seconds, operator.cpu_seconds() - before


def _replacement(cluster: SimulatedCluster) -> Figures:
    replaced, bare = [], []
    for cell, pod in enumerate(rig.manifests(SAMPLES, "bare")):
        name = f"pool-w-{cell}-0"
        created = rig.arrival(cluster, 1, fieldSelector=f"metadata.name={name}")
        began = time.monotonic()
        cluster.delete("pods", name, grace=0)
        replaced.append(created.result() - began)
        time.sleep(1.5)  # until the replacement runs and status says so
        began = time.monotonic()
        cluster.request_bytes("POST", cluster.path("pods"), pod)
        bare.append(time.monotonic() - began)
        cluster.delete("pods", pod["metadata"]["name"], grace=0)
        time.sleep(0.2)
    return {"replacement": median(replaced), "bare_creation": median(bare)}


# Each case, and how often it runs by default. Those whose results vary most run three times.
CASES: dict[Callable[[], Figures], int] = {
    floor: 3,
    statefulset: 1,
    one_pool: 3,
    many_pools: 3,
    neighbour: 1,
    scaling: 1,
    crowded: 1,
    churn: 1,
    thousand_pools: 1,
}
