"""Peers, moves away from a failing download, and the phases of a start, in the toy world."""

from dataclasses import replace

import pytest

from tests.plan.test_weights import WorldWithHub
from workerpool.api.pool import Pool
from workerpool.api.status import timestamp
from workerpool.plan.core.requests import ListNodes
from workerpool.plan.weights.requests import TellPeers

FAILING = {"state": "Failed", "reason": "WeightsDiskFull", "message": "free it", "failures": 3}


class StartingWorld(WorldWithHub):
    """An engine on a node in `cold` waits for its weights. On any other it runs."""

    def __init__(self, nodes):
        super().__init__()
        self.nodes = [f"n{number}" for number in range(nodes)]
        self.cold, self.other_pools = set(self.nodes), {}
        self.fetches = {"state": "Downloading"}
        self.taints, self.shows_nodes = {}, True
        self.starts = lambda pod: pod["spec"]["nodeName"] not in self.cold

    def run_nodes(self):
        super().run_nodes()
        for name, pod in self.pods.items():
            if "-e-" in name and "podIP" in pod["status"] and "containerStatuses" not in pod["status"]:
                state = {"running": {"startedAt": timestamp(self.now)}} if self.starts(pod) else {"waiting": {}}
                pod["status"]["containerStatuses"] = [{"name": "worker", "state": state}]
                self.changed(pod)

    def _schedule(self, pod):
        terms = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
        required = str(terms.get("requiredDuringSchedulingIgnoredDuringExecution", ""))
        every, self.nodes = self.nodes, [node for node in self.nodes if f"'{node}'" not in required]
        super()._schedule(pod)
        self.nodes = every

    def _answer(self, request):
        answer = super()._answer(request)
        if not isinstance(request, ListNodes):
            return answer
        if not self.shows_nodes and any(pod.node for pod in self.workers() if pod.uid in request.uids):
            return ()
        return tuple(replace(node, taints=self.taints.get(node.name, ())) for node in answer)

    def _plan(self, wanted, seen):
        cluster = replace(seen.cluster, pools_in=lambda namespace: self.other_pools.get(namespace, {}))
        plan = super()._plan(wanted, replace(seen, cluster=cluster))
        self.told = {request.uid: request for request in plan.requests if isinstance(request, TellPeers)}
        return plan

    def lists(self, kind="weights"):
        """For each node that is told of any, the nodes of its peers."""
        return {node_of(told): [node_of(peer) for peer in getattr(told, kind)] for told in self.told.values()}


def node_of(pod):
    return pod.url.removeprefix("http://").partition(":")[0]


def test_each_starting_node_is_told_once_of_the_others_and_of_those_that_have_compiled():
    world = StartingWorld(3)
    world.cold = {"n1", "n2"}
    world.serve(replicas=6, gpus=4)
    world.run(20)
    assert len(world.told) == 2
    assert world.lists() == {"n1": ["n0", "n2"], "n2": ["n0", "n1"]}
    assert world.lists("compiled") == {"n1": ["n0"], "n2": ["n0"]}
    world.cold = set()
    world.settle()
    assert not world.told


def test_among_many_nodes_the_lists_are_short_and_all_know_the_first():
    world = StartingWorld(40)
    world.serve(replicas=40)
    world.run(12)
    lists = world.lists()
    assert len(lists) == 40
    assert max(map(len, lists.values())) <= 8
    assert [node for node in lists if all(node in peers for other, peers in lists.items() if other != node)]


@pytest.mark.parametrize(("namespace", "peers"), [("ns", ["elsewhere"]), ("other", [])])
def test_another_pool_is_a_peer_for_weights_within_the_namespace_and_never_for_compiled_code(namespace, peers):
    world = StartingWorld(1)
    world.serve(replicas=1)
    world.run(12)
    (own,) = world.workers(component="engine")
    theirs = replace(own, uid="theirs", node="elsewhere", ip="elsewhere", down=False, ready_since=1)
    world.other_pools = {namespace: {Pool("q", namespace, "q"): [theirs]}}
    world.run(8)
    assert (world.lists(), world.lists("compiled")) == ({"n0": peers}, {"n0": []})
    assert [peer.token.name[:2] for peer in world.told[own.uid].weights] == ["q-"] * len(peers)


def test_a_node_is_named_by_a_pod_of_the_same_entry_that_is_known_to_listen():
    world = StartingWorld(1)
    world.serve(replicas=1)
    world.run(12)
    (own,) = world.workers(component="engine")
    serving = replace(own, uid="serving", node="elsewhere", ip="elsewhere", down=False, ready_since=1)
    starting = replace(own, uid="starting", node="elsewhere", ip="elsewhere", created=own.created + 1)
    of_other_file = own.record.model_copy(update={"entry": "other"})
    other = replace(serving, uid="other", created=own.created - 1, record=of_other_file)
    world.other_pools = {"ns": {Pool("q", "ns", "q"): [other, serving, starting]}}
    world.run(8)
    assert [peer.uid for peer in world.told[own.uid].weights] == ["serving"]


def test_the_pods_that_fetch_for_a_rollout_are_each_others_peers():
    world = StartingWorld(2)
    world.cold = set()
    world.serve()
    world.settle()
    world.commit, world.cold = "b" * 40, set()
    world.serve(refreshId="2")
    world.run(20)
    assert world.lists() == {"n0": ["n1"], "n1": ["n0"]}


def test_the_status_gives_a_downloads_rate_and_source():
    world = StartingWorld(1)
    world.fetches = {"state": "Downloading", "done_bytes": 2**30, "total_bytes": 2**32}
    world.fetches |= {"bytes_per_second": 2**27, "from_peers": 2}
    world.serve(replicas=1)
    world.run(15)
    words = "25% of 4.0 GiB on node n0, at 128 MiB/s from 2 other nodes"
    assert world.status().weights[0].progress == words
    assert words in world.status().condition("Reconciling").message


def test_a_cell_whose_download_keeps_failing_moves_to_the_node_that_has_the_weights():
    world = StartingWorld(2)
    world.cold, world.fetches = {"n1"}, FAILING
    world.serve(gpus=4)
    world.run(50)
    assert sorted(worker.node for worker in world.workers(component="engine")) == ["n0", "n1"]
    world.settle()
    assert [worker.node for worker in world.workers(component="engine")] == ["n0", "n0"]
    assert world.events.count("MovedToWeights") == 1


@pytest.mark.parametrize(
    ("cold", "fetches"),
    [({"n0", "n1"}, FAILING), ({"n1"}, FAILING | {"failures": 2}), ({"n1"}, {"state": "Downloading"}), ({"n1"}, None)],
)
def test_it_stays_if_no_node_has_them_or_it_is_not_known_to_keep_failing(cold, fetches):
    world = StartingWorld(2)
    world.cold, world.fetches = cold, fetches
    world.serve(gpus=4)
    world.run(100, lambda: "MovedToWeights" not in world.events)


@pytest.mark.parametrize(("gpus", "taint"), [(8, None), (4, "node.kubernetes.io/unschedulable"), (4, "reserved")])
def test_it_stays_if_the_node_that_has_them_is_full_cordoned_or_tainted(gpus, taint):
    world = StartingWorld(2)
    world.cold, world.fetches = {"n1"}, FAILING
    world.taints = {"n0": [{"key": taint, "effect": "NoSchedule"}]} if taint else {}
    world.serve(gpus=gpus)
    world.run(100, lambda: "MovedToWeights" not in world.events)


def test_with_no_room_elsewhere_that_it_could_not_foresee_it_comes_back_and_is_soon_left_alone():
    world = StartingWorld(2)
    world.shows_nodes = False
    world.cold, world.fetches = {"n1"}, FAILING
    world.serve()
    world.run(400)
    assert 1 <= world.events.count("MovedToWeights") <= 3
    assert sorted(worker.node for worker in world.workers(component="engine")) == ["n0", "n1"]


def test_a_start_is_split_into_phases_which_a_later_failed_probe_does_not_change():
    world = StartingWorld(1)
    world.serve(replicas=1)
    world.run(12)
    (pod,) = world.pods.values()
    created = world.workers()[0].created
    world.now += 200

    def report(ready_after):
        times = {"Ready": ready_after, "PodScheduled": 2, "Initialized": 45}
        pod["status"]["conditions"] = [
            {"type": kind, "status": "True", "lastTransitionTime": timestamp(created + after)}
            for kind, after in times.items()
        ]
        for field, name, after in (("initContainerStatuses", "weights", 5), ("containerStatuses", "worker", 60)):
            pod["status"][field] = [{"name": name, "state": {"running": {"startedAt": timestamp(created + after)}}}]
        world.cold = set()
        world.changed(pod)
        world.run(2)
        (start,) = world.status().starts
        return start.scheduling_seconds, start.image_seconds, start.weights_seconds, start.load_seconds

    assert report(160) == report(199) == (2, 18, 40, 100)
