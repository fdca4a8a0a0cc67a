"""Choosing a block again when it is in the way, and only then. The scheduler is real and the nodes are simulated."""

from testbed.drivers.pools import Pool, collisions, host_ports, workers
from testbed.waiting import wait_for


def squat(sim, node, *ports):
    """Someone else's pod, as a DaemonSet would make it."""
    container = {"name": "c", "image": "x", "ports": [{"containerPort": port, "hostPort": port} for port in ports]}
    name = f"squatter-{node}-{ports[0]}"
    sim.create(
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name},
            "spec": {"nodeName": node, "containers": [container]},
        }
    )
    return name


def test_a_port_that_someone_holds_on_every_node_is_stepped_around(sim):
    for node in sim.add_nodes(3):
        squat(sim, node, 21102)
    sim.operator()
    pods = sim.watch("pods", "workerpool.dev/pool")
    pool = Pool(sim, workers=[workers(replicas=3, ports=4)])
    pool.settled()
    assert not any(21102 in host_ports(pod) for pod in pool.pods().values())
    assert len(pods.created()) == 4
    assert "pool-w-0-0" in pool.events("Reallocated")[0]


def test_256_workers_fill_32_nodes_from_a_range_of_128_ports(sim):
    sim.add_nodes(32)
    sim.operator("--port-range", "20000-20127")
    pods = sim.watch()
    Pool(sim, workers=[workers(replicas=256, ports=8, gpus=1)]).settled(180)
    assert not collisions(sim)
    assert len(pods.created()) <= 256 * 1.1


def test_pods_beyond_the_clusters_gpus_stay_pending_and_are_created_once(sim):
    sim.add_nodes(8)
    sim.operator("--port-range", "20000-20127")
    pods = sim.watch()
    pool = Pool(sim, workers=[workers(replicas=72, ports=8, gpus=1)], schedulingDeadlineSeconds=0)
    message = pool.stalled("Unschedulable")
    assert "1 nvidia.com/gpu" in message
    wait_for(lambda: pool.status()["workers"] == "64/72", "the cluster to be full")
    assert len(pods.created()) == 72
    sim.add_nodes(1)
    pool.settled()
    assert pool.events("Unschedulable")


def test_an_exhausted_range_stalls_without_churn_and_clears_by_itself(sim):
    sim.add_nodes(1)
    sim.operator("--port-range", "20000-20015")
    first = Pool(sim, "first", workers=[workers(replicas=2, ports=8)])
    first.settled()
    pods = sim.watch()
    second = Pool(sim, "second", workers=[workers(ports=8)])
    message = second.stalled("PortsExhausted")
    assert all(part in message for part in ("second-w-0-0", "8 consecutive ports", "20000-20015", "--port-range"))
    assert len(pods.created()) == 1
    first.apply(workers=[workers(replicas=1, ports=8)])
    assert second.settled()["allocations"][0]["start"] == 20008


def test_a_block_wider_than_the_range_is_refused_and_what_runs_stays(sim):
    sim.add_nodes(1)
    sim.operator("--port-range", "20000-20009", "--port-range", "21000-21009")
    pool = Pool(sim, workers=[workers(replicas=2, ports=8)])
    assert [entry["start"] for entry in pool.settled()["allocations"]] == [20000, 21000]
    before = pool.uids()
    pool.apply(workers=[workers(replicas=2, ports=11)])
    assert "spec.workers[0]: each worker needs 11 consecutive ports" in pool.stalled("PortsExhausted")
    assert pool.uids() == before


def test_pinned_ports_count_up_by_cell_and_a_taken_one_stalls(sim):
    (node,) = sim.add_nodes(1)
    squatter = squat(sim, node, 7002)
    sim.operator()
    pods = sim.watch("pods", "workerpool.dev/pool")
    pinned = [{"name": "http", "port": 7000, "offsetByCell": True}, {"name": "free"}]
    pool = Pool(sim, workers=[workers(replicas=3) | {"ports": pinned}])
    assert "pod pool-w-2-0 needs port 7002" in pool.stalled("PortConflict")
    sim.delete("pods", squatter)
    assert [entry["ports"]["http"] for entry in pool.settled()["allocations"]] == [7000, 7001, 7002]
    assert len(pods.created()) == 3


def test_a_cell_port_puts_members_on_different_nodes_and_moves_for_all_of_them(sim):
    nodes = sim.add_nodes(2)
    squat(sim, nodes[1], 21100)
    sim.operator()
    ports = [{"name": "mesh", "scope": "cell"}, {"name": "store", "scope": "leader"}]
    group = workers(workersPerCell=2, command=["$(ports.store)"]) | {"ports": ports}
    pool = Pool(sim, workers=[group])
    leader, follower = pool.settled()["allocations"]
    assert {leader["node"], follower["node"]} == set(nodes)
    assert leader["ports"]["mesh"] == follower["ports"]["mesh"] != 21100
    assert "store" not in follower["ports"]
    assert pool.pods()["pool-w-0-1"]["spec"]["containers"][0]["command"] == [str(leader["ports"]["store"])]


def test_stable_ports_outlive_pods_the_operator_and_a_new_range(sim):
    sim.add_nodes(2)
    operator = sim.operator()
    pool = Pool(sim, workers=[workers("stable", 2, ports=3, stableAddresses=True), workers("loose", 2)])
    before, uids = {entry["worker"]: entry["start"] for entry in pool.settled()["allocations"]}, pool.uids()
    operator.kill()
    for name in ("pool-stable-1-0", "pool-loose-1-0"):
        sim.delete("pods", name, grace=0)
    sim.operator("--port-range", "21000-21099")
    wait_for(lambda: len(pool.pods()) == 4, "the replacements")
    after = {entry["worker"]: entry["start"] for entry in pool.settled()["allocations"]}
    assert after == before | {"pool-loose-1-0": 21000}
    assert pool.uids(cell=0).items() < uids.items()


def test_a_replaced_prefill_engine_gets_another_bootstrap_address(sim):
    sim.add_nodes(1)
    operator = sim.operator()
    engines = [{"name": "p", "role": "prefill"}, {"name": "d", "role": "decode"}]
    pool = Pool(sim, models=[{"name": "m", "path": "/m", "runtime": "sglang", "image": "e:1", "engines": engines}])
    pool.settled()
    old = host_ports(pool.pods()["pool-m-p-0-0"])
    operator.kill()  # A new operator's search begins at the start of the range, where the old block lies.
    sim.delete("pods", "pool-m-p-0-0", grace=0)
    sim.operator()
    assert 21100 in old
    assert not set(old) & set(wait_for(lambda: host_ports(pool.pods()["pool-m-p-0-0"]), "the replacement"))
