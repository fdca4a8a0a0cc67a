"""Whole rollouts, drains and restarts, played out in the toy world."""

from dataclasses import replace

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.plan.world import World
from workerpool.api.schema import SpecError
from workerpool.api.status import seconds, timestamp
from workerpool.plan.core.lifecycle import drain
from workerpool.plan.core.memory import recall
from workerpool.plan.core.observed import log_ends, pod_failures
from workerpool.plan.core.observed.cells import by_group
from workerpool.plan.core.observed.snapshot import Guard, Snapshot
from workerpool.plan.core.routing.replicas import ObservedReplicas
from workerpool.plan.core.routing.routers import observe_routing
from workerpool.plan.core.spec import EffectiveSpec


def model(image="e:1", runtime="sglang", **groups):
    roles = {"p": "prefill", "d": "decode"}
    engines = [{"name": name, "role": roles.get(name, "regular"), **fields} for name, fields in groups.items()]
    return {"name": "m", "path": "/m", "runtime": runtime, "image": image, "engines": engines}


def images(world, component):
    pods = [world.pods[worker.name] for worker in world.workers(component=component)]
    return sorted(pod["spec"]["containers"][0]["image"] for pod in pods)


def running(world=None, **spec):
    world = world or World()
    world.apply(**spec)
    world.settle()
    world.run(3)
    world.log.clear()
    return world


def routes(world):
    """For each router in service, the engines that it would send a request to."""
    engines = {w.url(): w for w in world.workers(component="engine", index=0) if w.ip}
    routers = [w for w in world.workers(component="router") if w.ready_since and not w.deleted_since]
    return [
        (r, [engines.get(url) for url in r.record.upstreams or [e.url for e in world.held[r.uid]]]) for r in routers
    ]


def serves(world):
    """Some router is in service, and each has both roles, all alive and all of its own generation."""
    return routes(world) and all(
        all(engine and not engine.deleted_since and engine.generation == router.generation for engine in engines)
        and {engine.record.role for engine in engines} in ({"regular"}, {"prefill", "decode"})
        for router, engines in routes(world)
    )


@settings(derandomize=True, database=None, deadline=None, max_examples=25, phases=[Phase.generate])
@given(st.integers(1, 4), st.integers(1, 3), st.booleans(), st.sampled_from(["sglang", "vllm"]), st.integers(0, 40))
def test_a_new_generation_never_meets_the_old_and_there_is_no_outage(prefill, decode, surge, runtime, restart_at):
    def sized(cells):
        return {"replicas": cells, "rollout": {"maxSurge": int(surge or cells == 1)}}

    groups = {"p": sized(prefill), "d": sized(decode)}
    world = running(models=[model("e:1", runtime, **groups)])
    world.apply(models=[model("e:2", runtime, **groups)])
    world.run(restart_at, lambda: serves(world))
    world.restart()
    world.settle(lambda: serves(world))
    assert [pod["spec"]["containers"][0]["image"] for pod in world.pods.values()] == ["e:2"] * (prefill + decode + 1)


def test_prefill_waits_for_decode_to_keep_step():
    groups = {"p": {"replicas": 4}, "d": {"replicas": 2}}
    world = running(models=[model("e:1", **groups)])
    world.starts = lambda pod: "-d-" not in pod["metadata"]["name"] or pod["spec"]["containers"][0]["image"] == "e:1"
    world.apply(models=[model("e:2", **groups)])
    world.run(100)
    assert [group.updated_replicas for group in world.status().groups[:2]] == [2, 1]


def test_an_engine_is_deregistered_then_drained_then_deleted_leader_first():
    world = running(models=[model(e={"replicas": 2, "nodes": 2})])
    (leader,) = world.workers(name="p-m-e-1-0")
    world.busy.add(leader.uid)
    world.apply(models=[model(e={"replicas": 1, "nodes": 2})])
    world.run(60)
    assert [engine.name for _, engines in routes(world) for engine in engines] == ["p-m-e-0-0"]
    assert {verb for verb, _ in world.log} == {"drain"}
    world.busy.clear()
    world.settle(lambda: "p-m-e-1-0" not in world.pods or not world.workers(name="p-m-e-1-1")[0].deleted_since)
    assert world.log[2:] == [("delete", "p-m-e-1-0"), ("delete", "p-m-e-1-1")]
    assert "CellRestarted" not in world.events


def test_an_engine_that_stays_busy_goes_when_its_drain_time_is_over():
    world = running(models=[model(e={"replicas": 2, "rollout": {"drainSeconds": 30}})])
    world.busy |= {worker.uid for worker in world.workers()}
    world.apply(models=[model(e={"replicas": 1, "rollout": {"drainSeconds": 30}})])
    world.run(30, lambda: ("delete", "p-m-e-1-0") not in world.log)
    world.run(1)
    assert ("delete", "p-m-e-1-0") in world.log


@pytest.mark.parametrize(("started_after", "grace"), [(3, 10), (-3, None)])
def test_an_unready_engine_gets_a_short_grace_period_only_if_it_has_never_served(started_after, grace):
    world = running(models=[model(e={"replicas": 2, "nodes": 2})])
    world.starts, unready = lambda pod: pod["metadata"]["name"] != "p-m-e-1-0", world.now
    world.run(5)
    state = {"running": {"startedAt": timestamp(unready + started_after)}}
    world.pods["p-m-e-1-0"]["status"]["containerStatuses"] = [{"name": "worker", "state": state}]
    world.changed(world.pods["p-m-e-1-0"])
    world.apply(models=[model(e={"replicas": 1, "nodes": 2})])
    world.settle()
    assert world.graces == {"p-m-e-1-0": grace, "p-m-e-1-1": grace}


def test_a_surge_cell_is_not_counted_among_the_cells_that_a_rollout_waits_for():
    group, messages = {"rollout": {"maxSurge": 1}}, set()
    world = running(models=[model("e:1", e=group)])
    world.apply(models=[model("e:2", e=group)])
    world.settle(lambda: messages.update(each.message for each in world.status().conditions) or True)
    assert {message for message in messages if "cells ready" in message} == {"m-e has 0 of 1 cells ready"}


@pytest.mark.parametrize(
    ("log", "end"), [("x" * 900 + "\n" + "y" * 200 + "\nz", "y" * 200 + "\nz"), ("x\n" + "y" * 1200, "y" * 1000)]
)
def test_the_end_of_a_long_log_begins_with_a_whole_line(log, end):
    exited = {"name": "worker", "state": {"terminated": {"exitCode": 3, "message": log}}}
    ended = pod_failures.ended({"restartPolicy": "Never"}, {"containerStatuses": [exited]})
    assert log_ends.quoted(ended, secrets=()).message.endswith(f"which end:\n{end}")


def test_a_draining_cell_that_is_wanted_again_goes_back_into_the_router():
    world = running(models=[model(e={"replicas": 2})])
    world.busy |= {worker.uid for worker in world.workers()}
    world.apply(models=[model(e={"replicas": 1})])
    world.run(10)
    world.apply(models=[model(e={"replicas": 2})])
    world.run(5)
    assert world.log == [("drain", "p-m-e-1-0"), ("undrain", "p-m-e-1-0")]
    assert len(routes(world)[0][1]) == 2


def test_a_router_is_replaced_new_before_old_and_no_engine_is_touched():
    world = running(models=[model(e={})])
    world.apply(models=[model(e={}) | {"router": {"policy": "round_robin"}}])
    world.settle(lambda: serves(world))
    assert world.log == [("create", "p-m-router-1-0"), ("delete", "p-m-router-0-0")]


def test_on_delete_waits_for_the_user():
    group = {"name": "w", "image": "i:1", "replicas": 2, "rollout": {"type": "OnDelete"}}
    world = running(workers=[group])
    world.apply(workers=[group | {"image": "i:2"}])
    world.run(10)
    assert world.log == []
    world.delete("p-w-0-0")
    world.settle()
    assert world.status().groups[0].updated_replicas == 1


def test_a_cell_that_always_crashes_backs_off_and_keeps_its_logs_until_an_edit():
    group = {"name": "w", "image": "i:1", "workersPerCell": 2}
    world, waits = running(workers=[group]), []
    for _ in range(5):
        exited = {"name": "worker", "state": {"terminated": {"exitCode": 3, "message": "no weights"}}}
        world.pods["p-w-0-1"]["status"] = {"phase": "Failed", "containerStatuses": [exited]}
        world.changed(world.pods["p-w-0-1"])
        world.run(1)
        waits.append(int(seconds(world.status().retries[0].not_before) - world.now))
        world.run(max(0, waits[-1] - 1), lambda: list(world.pods) == ["p-w-0-1"])
        if len(waits) < 5:
            world.run(5)
    assert waits == [0, 5, 10, 20, 40]
    assert world.status().condition("Stalled").message.endswith("which end:\nno weights")
    world.apply(workers=[group | {"image": "i:2"}])
    world.settle(seconds=6)


@pytest.mark.parametrize(("stable", "moves"), [(False, True), (True, False)])
def test_a_port_that_the_preflight_finds_taken_is_avoided_by_block_or_by_node(stable, moves):
    world = running(workers=[{"name": "w", "image": "i", "stableAddresses": stable, "ports": [{"name": "http"}]}])
    failed = {"name": "preflight", "lastState": {"terminated": {"exitCode": 1, "message": "ports in use: 21100"}}}
    world.pods["p-w-0-0"]["status"] = {"phase": "Pending", "initContainerStatuses": [failed]}
    world.changed(world.pods["p-w-0-0"])
    world.run(1)
    world.restart()
    world.run(3)
    (worker,) = world.workers()
    assert (worker.record.start != 21100, worker.record.avoided) == (moves, () if moves else ("n0",))
    assert [(entry.node, entry.port) for entry in world.status().quarantine] == [("n0", 21100)]
    world.run(600)
    assert not world.status().quarantine


def test_a_waiting_pod_stops_avoiding_a_node_with_its_quarantine_so_that_karpenter_sees_it_again():
    world = World(nodes=1)
    world.apply(workers=[{"name": "w", "image": "i", "gpus": 1, "ports": [{"name": "http", "port": 7000}]}])
    world.settle()
    failed = {"name": "preflight", "lastState": {"terminated": {"exitCode": 1, "message": "ports in use: 7000"}}}
    world.pods["p-w-0-0"]["status"] = {"phase": "Pending", "initContainerStatuses": [failed]}
    world.changed(world.pods["p-w-0-0"])
    world.gpus = 0
    world.run(10)
    assert "matchFields" in str(world.pods["p-w-0-0"]["spec"])
    world.run(40)
    assert "matchFields" not in str(world.pods["p-w-0-0"]["spec"])


def test_a_pool_that_wakes_from_zero_is_not_ready_until_it_serves():
    world = running(models=[model(e={})])
    world.apply(models=[model(e={})], replicas=0)
    world.settle()
    world.starts = lambda pod: "router" in pod["metadata"]["name"]
    world.apply(models=[model(e={})], replicas=1)
    world.run(5, lambda: not world.status().condition("Ready"))


def test_removing_a_cell_that_never_became_ready_is_no_failure():
    world = running(models=[model(e={"nodes": 2})])
    world.starts = lambda pod: "-e-1-" not in pod["metadata"]["name"]
    world.apply(models=[model(e={"nodes": 2, "replicas": 2})])
    world.run(5)
    world.apply(models=[model(e={"nodes": 2})])
    world.settle()
    assert world.events == ["ScalingStarted", "ScalingStarted", "ScalingFinished"]


def test_under_on_delete_an_old_generation_keeps_its_routers_and_the_pool_comes_to_rest():
    groups = {name: {"rollout": {"type": "OnDelete"}} for name in "pd"}
    world = running(models=[model("e:1", **groups)])
    world.apply(models=[model("e:2", **groups)])
    world.run(10, lambda: serves(world))
    world.settle()
    assert world.log == [("create", "p-m-router-1-0")]


TWO_PAIRS = {"p": {"replicas": 2}, "d": {"replicas": 2}}


@pytest.mark.parametrize("runtime", ["sglang", "vllm"])
@pytest.mark.parametrize("after", range(2, 26, 3))
def test_further_edits_during_a_rollout_are_reached_too(runtime, after):
    world = running(models=[model("e:1", runtime, **TWO_PAIRS)])
    world.apply(models=[model("e:2", runtime, **TWO_PAIRS)])
    world.run(after)
    world.apply(models=[model("e:3", runtime, **TWO_PAIRS)])
    world.run(13)
    world.apply(models=[model("e:3", runtime, p={"replicas": 2}, d={"replicas": 2, "args": ["--more"]})])
    world.settle()
    assert images(world, "engine") == ["e:3"] * 4


@pytest.mark.parametrize("runtime", ["sglang", "vllm"])
def test_the_old_generation_gets_routers_of_its_own_image_while_a_bad_one_is_stuck(runtime):
    world = running(models=[model("good", runtime, **TWO_PAIRS)])
    world.starts = lambda pod: pod["spec"]["containers"][0]["image"] == "good"
    world.apply(models=[model("bad", runtime, **TWO_PAIRS)])
    world.run(130, lambda: serves(world))
    world.restart()
    world.delete(routes(world)[0][0].name)
    world.run(10)
    assert serves(world)


def test_a_generation_does_not_begin_while_one_of_its_roles_is_refused():
    world = running(models=[model("e:1", p={}, d={})])
    world.refused = {"m-d"}
    world.apply(models=[model("e:2", p={}, d={})])
    world.run(20)
    assert (world.log, world.status().condition("Stalled").reason) == ([], "Refused")


@pytest.mark.parametrize("groups", ["pd", "e"])
def test_a_rollout_with_surge_finishes_on_a_cluster_that_has_no_room_for_it(groups):
    sized = {name: {"replicas": 2, "gpus": 1, "rollout": {"maxSurge": 1}} for name in groups}
    world = running(World(nodes=1, gpus=2 * len(groups)), models=[model("e:1", **sized)])
    for image in ("e:2", "e:3", "e:1", "e:4"):
        world.apply(models=[model(image, **sized)])
        world.run(12)
    world.settle()
    assert images(world, "engine") == ["e:4"] * 2 * len(groups)


def test_no_engine_is_replaced_while_no_router_can_be_told():
    world = running(models=[model("e:1", e={"replicas": 2}) | {"router": {"image": "r"}}])
    world.cut_off_since = world.now
    world.run(1)
    world.apply(models=[model("e:2", e={"replicas": 2}) | {"router": {"image": "r"}}])
    world.run(200, lambda: not world.log)
    world.cut_off_since = None
    world.settle()
    assert images(world, "engine") == ["e:2"] * 2


def test_a_longer_drain_time_reaches_the_engines_that_run():
    world = running(models=[model(e={"replicas": 2})])
    world.busy |= {worker.uid for worker in world.workers()}
    world.apply(models=[model(e={"replicas": 1, "rollout": {"drainSeconds": 3600}})])
    world.run(200)
    assert world.log == [("drain", "p-m-e-1-0")]


def test_stable_ports_outlast_a_bad_edit_and_move_only_when_the_block_changes_width():
    group = {"name": "w", "image": "i", "replicas": 2, "stableAddresses": True, "ports": [{"name": "http"}]}
    world = running(World(nodes=1), workers=[group])
    world.delete("p-w-0-0")
    world.run_nodes()
    world.deliver()
    world.wanted["p"] = EffectiveSpec(None, error=SpecError("a typo, with no valid spec to go by"))
    world.run(2, lambda: "p-w-0-0" not in world.pods)
    world.apply(workers=[group])
    world.settle()
    assert [worker.record.start for worker in world.workers()] == [21100, 21101]
    world.apply(workers=[group | {"ports": [{"name": "http"}, {"name": "more"}]}])
    world.settle()
    assert [worker.record.count for worker in world.workers()] == [2, 2]


def test_the_eviction_of_a_lone_worker_is_recorded_once():
    world = running(workers=[{"name": "w", "image": "i"}])
    disrupted = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "PreemptionByScheduler",
        "message": "make room",
    }
    world.pods["p-w-0-0"]["status"]["conditions"].append(disrupted)
    world.delete("p-w-0-0")
    world.deliver()
    world.reconcile()
    world.reconcile()
    world.settle()
    assert (world.status().groups[0].last_failure.reason, world.events) == ("Preempted", ["CellRestarted"])


def test_routers_finish_their_rollout_though_the_model_goes_to_zero():
    world = running(models=[model("e:1", e={}) | {"router": {"replicas": 2}}])
    world.apply(models=[model("e:2", e={}) | {"router": {"replicas": 2}}])
    world.run(2)
    world.apply(models=[model("e:2", e={}) | {"router": {"replicas": 2}}], replicas=0)
    world.settle()
    assert images(world, "router") == ["e:2"] * 2


def test_a_rollout_survives_a_brief_suspension():
    groups = {"p": {"replicas": 3}, "d": {"replicas": 3, "rollout": {"maxSurge": 2, "maxUnavailable": 0}}}
    world = running(models=[model("e:1", "vllm", **groups)])
    for suspend, duration in ((False, 12), (True, 2), (False, 1)):
        world.apply(models=[model("e:2", "vllm", **groups)], suspend=suspend)
        world.run(duration)
    world.settle()
    assert images(world, "engine") == ["e:2"] * 6


def test_a_pod_whose_guard_may_still_be_starting_gets_a_short_grace_period():
    world = World()
    world.apply(models=[{"name": "m", "path": "p", "runtime": "vllm", "image": "i", "engines": [{"name": "e"}]}])
    world.settle()
    [running] = world.workers(component="router")
    guarded = replace(running, guard=Guard("{}", None, labelled=True, down=False))
    starting = replace(guarded, initialized=None, started=None, ready_since=None)
    snapshot = Snapshot(world.pools["p"].pool, 1, world.now, world.shared.cluster, world.status(), world.status())
    for pod, grace in ((guarded, None), (starting, drain.SHORT_GRACE_SECONDS)):
        cells = by_group([pod])
        routing = observe_routing(cells, ObservedReplicas(), (), snapshot)
        removed = drain.remove_cells(
            None, cells, [(pod.group, pod.cell)], routing, {}, recall(world.status()), snapshot
        )
        assert [action.grace for action in removed.actions] == [grace]
