"""Cells of several workers under the real default scheduler, and the objects that Kueue and Volcano would read."""

from testbed.drivers.foreign_kinds import foreign_crd
from testbed.drivers.pod_webhook import pod_webhook
from testbed.drivers.pools import Pool, workers
from testbed.waiting import wait_for


def ready_cells(pool):
    return pool.status()["groups"][0]["readyReplicas"]


def test_two_half_placed_cells_do_not_hold_each_others_gpus(sim):
    sim.operator()
    gated = {"spec": {"schedulingGates": [{"name": "example.com/gate"}]}}
    pools = [Pool(sim, name, workers=[workers(gpus=8, workersPerCell=2)], podTemplate=gated) for name in "ab"]
    sim.add_nodes(2)
    for worker in (0, 1):  # Each leader takes a node before either follower is let go.
        for pool in pools:
            name = f"{pool.name}-w-0-{worker}"
            wait_for(lambda name=name: sim.patch("pods", name, {"spec": {"schedulingGates": None}}), name)
            wait_for(lambda name=name, worker=worker: worker or sim.get("pods", name)["spec"]["nodeName"], "a node")
    wait_for(lambda: sum(map(ready_cells, pools)) == 1, "one cell to get both nodes", 90)
    assert sum(len(pool.events("CellYielded")) for pool in pools) == 1


def test_a_cell_ends_up_in_the_one_rack_that_has_room_for_all_of_it(sim):
    sim.add_nodes(1, labels={"rack": "small"})
    sim.operator()
    pool = Pool(sim, workers=[workers(gpus=8, workersPerCell=2, topologyKey="rack")])
    wait_for(lambda: any("node" in entry for entry in pool.status()["allocations"]), "half of the cell to be placed")
    large = sim.add_nodes(2, labels={"rack": "large"})
    assert sorted(entry["node"] for entry in pool.settled()["allocations"]) == large


def test_router_replicas_spread_over_nodes(sim):
    nodes = sim.add_nodes(3)
    sim.operator()
    model = {"name": "m", "path": "/m", "runtime": "vllm", "image": "e:1", "router": {"replicas": 3}}
    pool = Pool(sim, models=[model | {"engines": [{"name": "e"}]}])
    pool.settled()
    assert sorted(pod["spec"]["nodeName"] for pod in pool.pods(component="router").values()) == nodes


def test_each_attempt_at_a_cell_gets_its_own_volcano_pod_group(sim):
    foreign_crd(sim, "scheduling.volcano.sh", "v1beta1", "PodGroup")
    sim.operator()
    pool = Pool(sim, workers=[workers(workersPerCell=2, gang={"scheduler": "Volcano", "queue": "gpu"})])

    def group_of_pods():
        first, second = pool.pods().values()
        (name,) = {pod["metadata"]["annotations"]["scheduling.k8s.io/group-name"] for pod in (first, second)}
        group = sim.get("podgroups", name)
        assert group["metadata"]["ownerReferences"][0]["uid"] == first["metadata"]["uid"]
        return group

    pool.until(lambda body: len(body["status"]["allocations"]) == 2, "created")
    old = wait_for(group_of_pods, "the leader to own the PodGroup")
    assert old["spec"] == {"minMember": 2, "queue": "gpu"}
    sim.delete("pods", "pool-w-0-1")
    pool.until(
        lambda body: [a["cellId"] != old["metadata"]["name"] for a in body["status"]["allocations"]] == [True] * 2,
        "replaced",
    )
    assert wait_for(group_of_pods, "the new leader to own its PodGroup")["metadata"]["name"] != old["metadata"]["name"]


def under_volcano(sim, **fields):
    """No Volcano runs here, so the pods go to the default scheduler."""
    template = {"spec": {"schedulerName": "default-scheduler"}}
    return Pool(sim, workers=[workers(gang={"scheduler": "Volcano"}, podTemplate=template, **fields)])


def pod_group_owners(sim):
    return sorted(owner["name"] for group in sim.list("podgroups") for owner in group["metadata"]["ownerReferences"])


def test_a_pool_starts_and_rolls_where_volcano_refuses_a_pod_without_its_pod_group(sim):
    """The rule is that of Volcano's webhook up to 1.11: `checkPG` in pkg/webhooks/admission/pods/validate."""
    refused = []

    def volcano(request):
        name = request["object"]["metadata"]["annotations"].get("scheduling.k8s.io/group-name")
        if name and not sim.find("podgroups", name):
            refused.append(request["name"])
            return f"failed to get PodGroup for pod {request['name']}"
        return None

    foreign_crd(sim, "scheduling.volcano.sh", "v1beta1", "PodGroup")
    sim.add_nodes(2)
    sim.operator()
    with pod_webhook(sim, "w", volcano):
        pool = under_volcano(sim, replicas=2, workersPerCell=2, rollout={"minReadySeconds": 0})
        pool.settled()
        pool.spec["workers"][0]["image"] = "example/worker:2"
        pool.apply()
        pool.settled()
    assert {pod["spec"]["containers"][0]["image"] for pod in pool.pods().values()} == {"example/worker:2"}
    assert refused == []
    wait_for(lambda: pod_group_owners(sim) == ["pool-w-0-0", "pool-w-1-0"], "each leader to own one PodGroup")


def test_a_pod_group_whose_leader_is_refused_is_deleted(sim):
    foreign_crd(sim, "scheduling.volcano.sh", "v1beta1", "PodGroup")
    sim.operator()
    groups = sim.watch("podgroups")
    with pod_webhook(sim, "w", lambda _: "the queue is closed"):
        under_volcano(sim)
        wait_for(groups.deleted, "the PodGroup of the refused pod to go")
    wait_for(lambda: pod_group_owners(sim) == ["pool-w-0-0"], "only the PodGroup of the admitted pod to be left", 60)


def test_a_pod_group_that_a_crash_left_with_the_pool_is_handed_to_its_leader(sim):
    foreign_crd(sim, "scheduling.volcano.sh", "v1beta1", "PodGroup")
    sim.operator()
    pool = under_volcano(sim)
    wait_for(lambda: pod_group_owners(sim) == ["pool-w-0-0"], "the PodGroup")
    [before] = (group["metadata"] for group in sim.list("podgroups"))
    owners = {"metadata": {"ownerReferences": pool.pods()["pool-w-0-0"]["metadata"]["ownerReferences"]}}
    path = sim.path("podgroups", before["name"], fieldManager="workerpool")
    sim.request("PATCH", path, owners, "application/merge-patch+json")
    wait_for(lambda: pod_group_owners(sim) == ["pool-w-0-0"], "the leader to own it again")
    assert sim.get("podgroups", before["name"])["metadata"]["uid"] == before["uid"]


def test_a_cell_under_kueue_has_its_workload_deleted_so_that_its_names_come_free(sim):
    foreign_crd(sim, "kueue.x-k8s.io", "v1beta2", "Workload")
    sim.add_nodes(1)
    sim.operator()
    pool = Pool(sim, workers=[workers(workersPerCell=2, gang={"scheduler": "Kueue", "queue": "gpu"})])
    pool.settled()
    (gang,) = {pod["metadata"]["labels"]["kueue.x-k8s.io/pod-group-name"] for pod in pool.pods().values()}
    sim.create({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Workload", "metadata": {"name": gang}})
    for name in pool.pods():
        sim.patch("pods", name, {"metadata": {"finalizers": ["kueue.x-k8s.io/managed"]}})
    sim.delete("pods", "pool-w-0-1")
    wait_for(lambda: not sim.find("workloads", gang), "the Workload to be deleted")
    for name in pool.pods():
        sim.patch("pods", name, {"metadata": {"finalizers": None}})
    assert gang not in {entry["cellId"] for entry in pool.settled()["allocations"]}
