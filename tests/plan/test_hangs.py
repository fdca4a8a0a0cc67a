"""What the plan does with engines that stall, and with cells that keep failing on one node."""

import pytest

from tests.plan.world import World
from workerpool.api.status import timestamp
from workerpool.plan.core.lifecycle.failing_nodes import AVOIDED_SECONDS
from workerpool.plan.core.observed.snapshot import Unknown
from workerpool.plan.hangs.requests import ProbeEngine, ProbeResult, WatchProgress
from workerpool.plan.hangs.step import RESTART_SECONDS

FIRST = "p-m-e-0-0"


class Stalls(World):
    def __init__(self, engines=({"name": "e", "replicas": 2},), nodes=4, **model):
        super().__init__(nodes)
        self.stalled, self.probes = {}, {}  # by incarnation: whether it is paused, and the probe's report
        self.apply(models=[{"name": "m", "path": "w", "runtime": "sglang", "image": "i", "engines": engines, **model}])
        self.settle()
        self.log.clear()

    def stall(self, name, probe=None, paused=False):
        [worker] = self.workers(name=name)
        self.stalled[worker.incarnation], self.probes[worker.incarnation] = paused, probe

    def done(self, verb):
        return [name for what, name in self.log if what == verb]

    def routed(self):
        [router] = self.workers(component="router")
        return {w.name for w in self.workers(component="engine") if w.url() in {e.url for e in self.held[router.uid]}}

    def reject(self, name):
        """Its node refuses it. Returns that node."""
        pod = self.pods[name]
        pod["status"] = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "no healthy devices"}
        return self.changed(pod)["spec"]["nodeName"]

    def _schedule(self, pod):
        """It takes the first node that the pod allows, as a scheduler does that finds the broken one emptiest."""
        everywhere, avoided = self.nodes, self._read(pod).record.avoided
        self.nodes = [node for node in everywhere if node not in avoided][:1]
        super()._schedule(pod)
        self.nodes = everywhere

    def _answer(self, request):
        match request:
            case WatchProgress():
                keys = [leader.incarnation for leader in request.leaders]
                return {key: self.stalled[key] for key in keys if key in self.stalled} or None
            case ProbeEngine():
                return self.probes[request.incarnation]
        return super()._answer(request)


def test_a_stalled_engine_leaves_routing_and_comes_back_if_it_gives_a_token():
    world = Stalls()
    world.stall(FIRST)
    world.run(10)
    assert world.routed() == {"p-m-e-1-0"}
    world.stall(FIRST, ProbeResult(hung=False))
    world.run(5)
    assert (len(world.routed()), world.done("delete")) == (2, [])


def test_an_engine_that_gives_no_token_is_replaced():
    world = Stalls()
    world.stall(FIRST, ProbeResult(hung=True))
    world.run(20)
    assert world.log == [("withhold", FIRST), ("delete", FIRST), ("create", FIRST)]
    assert ("EngineHung" in world.events, len(world.routed())) == (True, 2)


def test_an_unknown_restarts_nothing_and_a_restarted_operator_lets_no_suspect_back():
    world = Stalls()
    world.stall(FIRST, Unknown("does not answer"))
    world.run(5)
    world.stalled.clear()
    world.restart()
    world.run(300)
    assert world.log == [("withhold", FIRST)]


def test_an_engine_that_refuses_the_probe_is_reported_and_keeps_serving():
    world = Stalls()
    world.stall(FIRST, Unknown("answers 401", refused=True))
    world.run(100)
    stalled = world.status().condition("Stalled")
    assert (stalled.reason, len(world.routed()), world.done("delete")) == ("EngineStalled", 2, [])
    assert FIRST in stalled.message


@pytest.mark.parametrize(("paused", "model"), [(True, {}), (False, {"hangSeconds": 0})])
def test_a_paused_engine_and_one_with_the_check_off_are_left_alone(paused, model):
    world = Stalls(**model)
    world.stall(FIRST, ProbeResult(hung=True), paused)
    world.run(100)
    assert world.log == []


def test_with_external_registration_routing_is_left_alone_but_the_cell_is_restarted():
    world = Stalls(router={"registration": "External"})
    world.stall(FIRST, ProbeResult(hung=True))
    world.run(20)
    assert world.log == [("delete", FIRST), ("create", FIRST)]


def test_engines_that_hang_together_are_restarted_one_at_a_time():
    world = Stalls([{"name": "e", "replicas": 4}])
    for worker in world.workers(component="engine"):
        world.stall(worker.name, ProbeResult(hung=True))
    counts = []
    for _ in range(4):
        world.run(RESTART_SECONDS)
        counts.append(len(world.done("delete")))
    assert counts == [1, 2, 3, 4]


def test_prefill_waits_for_the_verdict_on_decode():
    world = Stalls([{"name": role, "role": role} for role in ("prefill", "decode")])
    world.stall("p-m-prefill-0-0", ProbeResult(hung=True))
    world.stall("p-m-decode-0-0")
    world.run(50)
    assert world.done("delete") == []
    world.stall("p-m-decode-0-0", ProbeResult(hung=True))
    world.run(RESTART_SECONDS // 2)
    assert world.done("delete") == ["p-m-decode-0-0"]


def avoided(world):
    return [(entry.node, entry.needed) for entry in world.status().avoided_nodes or ()]


def blames_none(world):
    return not avoided(world) and "NodeAvoided" not in world.events


class Crashes(World):
    """Its engines exit at once on the broken nodes."""

    def __init__(self, broken, size=4, **engine):
        super().__init__(size)
        self.broken, self.tried = broken, []
        self.starts = lambda pod: pod["spec"]["nodeName"] not in self.broken
        self.serve(**engine)

    def serve(self, **engine):
        model = {"name": "m", "path": "w", "runtime": "sglang", "image": "i", "router": {"kind": "none"}}
        self.apply(models=[model | {"engines": [{"name": "e", **engine}]}])

    def placed(self):
        return [worker.node for worker in self.workers()]

    def run_nodes(self):
        super().run_nodes()
        ended = {"exitCode": 2, "startedAt": timestamp(self.now), "finishedAt": timestamp(self.now)}
        for pod in self.pods.values():
            if "phase" in pod["status"] and not self.starts(pod) and "containerStatuses" not in pod["status"]:
                pod["status"]["containerStatuses"] = [
                    {"name": "worker", "restartCount": 1, "state": {"terminated": ended}}
                ]
                self.tried.append(self.changed(pod)["spec"]["nodeName"])

    def _schedule(self, pod):
        everywhere, avoided = self.nodes, self._read(pod).record.avoided
        self.nodes = [node for node in everywhere if node not in avoided]
        super()._schedule(pod)
        self.nodes = everywhere


@pytest.mark.parametrize(("nodes", "engine"), [(2, {}), (5, {}), (2, {"replicas": 3}), (3, {"nodes": 2, "gpus": 8})])
def test_no_node_is_blamed_for_what_fails_everywhere(nodes, engine):
    world = Crashes({f"n{i}" for i in range(nodes)}, nodes, **engine)
    world.run(60, lambda: blames_none(world))
    world.run(AVOIDED_SECONDS, lambda: blames_none(world) and world.status().condition("Stalled"))
    assert world.status().condition("Stalled").reason == "CrashLoop"


@pytest.mark.parametrize(("replicas", "tried"), [(1, ["n0", "n1"]), (3, ["n0", "n1", "n2"])])
def test_pods_that_crash_on_two_nodes_stay_where_they_are_with_their_logs(replicas, tried):
    world = Crashes({"n0", "n1", "n2", "n3"}, replicas=replicas)
    world.run(AVOIDED_SECONDS - 10)
    assert world.tried == tried


def test_a_lone_worker_that_the_kubelet_keeps_restarting_is_moved_and_its_node_blamed_once_it_works():
    world = Crashes({"n0"})
    world.run(8, lambda: blames_none(world))
    world.run(20)
    assert (world.placed(), avoided(world)) == (["n1"], [("n0", False)])
    world.log.clear()
    world.run(AVOIDED_SECONDS)
    assert (avoided(world), world.log, world.events.count("NodeAvoided")) == ([], [], 1)


def test_a_lone_worker_gets_past_two_broken_nodes():
    world = Crashes({"n0", "n1"})
    world.settle(seconds=AVOIDED_SECONDS + 60)
    assert (world.tried, world.placed()) == (["n0", "n1"], ["n2"])


def test_cells_leave_broken_nodes_at_once_while_the_same_revision_works_on_another():
    world = Crashes({"n0", "n1"}, size=3, replicas=3)
    world.settle(seconds=60)
    assert world.placed() == ["n2"] * 3


def test_new_cells_keep_off_a_blamed_node_unless_no_other_has_room():
    world = Crashes({"n0"}, size=2, gpus=4)
    world.run(30)
    world.broken = set()
    for replicas, placed, needed in ((2, ["n1", "n1"], False), (3, ["n1", "n1", "n0"], True)):
        world.serve(gpus=4, replicas=replicas)
        world.settle(seconds=60)
        assert (world.placed(), avoided(world)) == (placed, [("n0", needed)])


def test_the_blame_is_withdrawn_when_the_failure_turns_up_on_the_next_node_too():
    world = Crashes({"n0"})
    world.run(30)
    assert avoided(world) == [("n0", False)]
    world.broken = {"n0", "n1", "n2", "n3"}
    world.run(20)
    assert avoided(world) == []


def test_a_cell_that_hangs_twice_on_one_node_minutes_apart_tries_another_and_being_ready_there_proves_nothing():
    world = Stalls([{"name": "e"}])
    for node in ("n0", "n1"):
        world.run(300)
        world.stall(FIRST, ProbeResult(hung=True))
        world.run(30)
        assert world.pods[FIRST]["spec"]["nodeName"] == node
    world.run(300, lambda: blames_none(world))


def test_a_lone_cell_that_its_node_refuses_twice_tries_another():
    world = Stalls([{"name": "e"}])
    for _ in range(2):
        assert world.reject(FIRST) == "n0"
        world.run(20)
    world.settle()
    assert (world.pods[FIRST]["spec"]["nodeName"], avoided(world)) == ("n1", [("n0", False)])


def test_a_cell_goes_back_to_its_node_if_there_is_no_other():
    world = Stalls([{"name": "e"}], nodes=1)
    for _ in range(2):
        world.reject(FIRST)
        world.run(20)
    world.settle(seconds=60)
    assert (world.pods[FIRST]["spec"]["nodeName"], blames_none(world)) == ("n0", True)
