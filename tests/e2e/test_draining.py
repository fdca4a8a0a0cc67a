"""Changes under streaming load, through the Service and the real routers, to stand-in engines."""

import contextlib
import time
from collections import Counter

from testbed.cluster.client import is_true
from testbed.drivers.load import Load
from testbed.waiting import wait_for
from tests.e2e.standin_pools import apply, chat, model, pods, registered, request, served_by, service_url, url
from workerpool.specs.group import PRE_STOP_SECONDS

LENGTHS = (1, 1, PRE_STOP_SECONDS + 4)
# On SIGTERM such an engine cuts its streams, so only the operator's draining can save those that outlast the preStop.
ABRUPT = ["--shutdown-timeout", "0"]
PATIENCE = 150


def serve(real, *models):
    real.operator()
    pool = apply(real, "p", *models)
    pool.settled(PATIENCE)
    for entry in models:
        served_by(service_url(real, f"p-{entry['name']}"), entry["name"])
    return pool


def abrupt_model(replicas, **fields):
    engine = {"name": "engine", "replicas": replicas, "args": ABRUPT, **fields}
    return model("m", "vllm", engine, router={"kind": "sglang"})


def change(pool, group, **fields):
    [entry] = pool.spec["models"]
    (entry["router"] if group == "router" else entry["engines"][0]).update(fields)
    pool.apply()


def is_draining(pod):
    return pod["metadata"]["labels"]["workerpool.dev/serving"] == "false"


def evict(real, name):
    wait_for(lambda: real.get("pdb", "p-m-engine")["status"]["disruptionsAllowed"], "the budget")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    real.request("POST", real.path("pods", name, "eviction"), eviction)


def test_a_scale_down_a_rollout_a_router_rollout_and_an_eviction_fail_no_request_and_cut_no_stream(real):
    pool, record = serve(real, abrupt_model(3)), real.watch()
    with Load(service_url(real, "p-m"), "m", 64, LENGTHS) as load:

        @contextlib.contextmanager
        def removing(*names):
            before = pool.uids()
            load.await_answers(pool.pods(component="engine"))
            yield
            wait_for(lambda: not {before[name] for name in names} & {*pool.uids().values()}, "them to go", PATIENCE)
            pool.settled(PATIENCE)
            assert before.keys() - names == {name for name, uid in pool.uids().items() if before.get(name) == uid}
            assert not load.flaws()

        with removing("p-m-engine-2-0"):
            change(pool, "engine", replicas=2)
        with removing("p-m-engine-0-0", "p-m-engine-1-0"):
            change(pool, "engine", args=[])  # An eviction relies on the engine's own graceful shutdown.
        with removing("p-m-router-0-0"):
            change(pool, "router", policy="random")
        with removing("p-m-engine-0-0"):
            evict(real, "p-m-engine-0-0")
        load.await_answers(pool.pods(component="engine"))
        wait_for(lambda: len(load.streams) >= 500, "500 requests", PATIENCE)

    print(f"{len(load.streams)} requests")
    assert not load.flaws()
    # The delay before SIGTERM would not have been enough: each abrupt engine was still streaming after it.
    for name in ("p-m-engine-0-0", "p-m-engine-1-0", "p-m-engine-2-0"):
        changes = [seen for seen in record.events if seen.uid == record.uids(name)[0]]
        marked = next(seen.time for seen in changes if is_draining(seen.object))
        its = [s for s in load.streams if s.served_by["engine"]["pod"] == name and s.began < changes[-1].time]
        assert max(stream.ended for stream in its) > marked + PRE_STOP_SECONDS


def test_with_draining_off_the_same_scale_down_cuts_streams(real):
    pool = serve(real, abrupt_model(2, rollout={"drainSeconds": 0}))
    with Load(service_url(real, "p-m"), "m", 64, LENGTHS) as load:
        load.await_answers(pool.pods(component="engine"))
        change(pool, "engine", replicas=1)
        wait_for(lambda: any("truncated" in flaw for flaw in load.flaws()), "a stream that is cut", 60)
    print(f"{len(load.flaws())} of {len(load.streams)} requests went wrong")
    assert {s.served_by["engine"]["pod"] for s in load.streams if s.flaw and s.served_by} == {"p-m-engine-1-0"}


def test_scaling_up_again_while_a_cell_drains_keeps_that_cell_and_registers_it_again(real):
    pool = serve(real, abrupt_model(2))
    before, [router] = pool.uids(), pods(real, "m-router")
    leaving = pool.pods()["p-m-engine-1-0"]
    # A client of its own keeps the engine busy, however slow the machine is, until the pool has grown again.
    endless = chat("m", "pace=1", max_tokens=600, stream=True)
    with request(f"{url(leaving)}/v1/chat/completions", endless), Load(service_url(real, "p-m"), "m", 8, [1]) as load:
        change(pool, "engine", replicas=1)
        wait_for(lambda: url(leaving) not in registered(real, router), "the engine to leave the router", 60)
        assert is_draining(real.get("pod", "p-m-engine-1-0"))
        change(pool, "engine", replicas=2)
        pool.settled(PATIENCE)
        load.await_answers(pool.pods(component="engine"))
    assert registered(real, router) == {url(pod) for pod in pods(real, "m-engine") if is_true(pod)}
    assert len(registered(real, router)) == 2
    assert pool.uids() == before
    assert not load.flaws()


def test_new_weights_for_prefill_and_decode_never_pair_old_with_new_and_fail_no_request(real):
    """sglang-router has engines registered, and vllm-router is given static URLs."""
    kinds = ("sglang", "vllm")
    roles = [{"name": role, "role": role, "rollout": {"maxSurge": 1}} for role in ("prefill", "decode")]
    pool = serve(real, *(model(kind, kind, *roles, path="org/old") for kind in kinds))
    old = set(pool.uids().values())
    with contextlib.ExitStack() as stack:
        loads = {kind: stack.enter_context(Load(service_url(real, f"p-{kind}"), kind, 40, LENGTHS)) for kind in kinds}
        for kind, load in loads.items():
            load.await_answers(pool.pods(model=kind, component="engine"))
        pool.apply(models=[entry | {"path": "org/new"} for entry in pool.spec["models"]])
        pool.settled(PATIENCE)
        for kind, load in loads.items():
            load.await_answers(pool.pods(model=kind, component="engine"))
            load.stop_sending()

    assert not old & set(pool.uids().values())
    for kind, load in loads.items():
        assert not load.flaws()
        pairs = Counter((s.served_by["prefill"]["path"], s.served_by["engine"]["path"]) for s in load.streams)
        print(f"{kind}: {dict(pairs)}")
        assert pairs.keys() == {("org/old", "org/old"), ("org/new", "org/new")}


def test_a_rollout_cuts_no_stream_when_the_operator_is_cut_off_from_routers_and_engines_half_way(real):
    pool = serve(real, abrupt_model(2))
    with Load(service_url(real, "p-m"), "m", 24, LENGTHS) as load:
        load.await_answers(pool.pods(component="engine"))
        before = pool.uids()
        change(pool, "engine", env=[{"name": "RELEASE", "value": "2"}])
        wait_for(lambda: pool.uids()["p-m-engine-1-0"] != before["p-m-engine-1-0"], "half of the rollout", PATIENCE)
        with real.cut_off():
            pool.until(lambda body: body["status"]["unreachable"], "unable to reach its router")
            wait_for(lambda: is_true(real.get("pod", "p-m-engine-1-0")), "the new engine to be ready", PATIENCE)
            # A stream that begins now outlasts the new engine's minReadySeconds and an old engine's preStop.
            ready = time.monotonic()
            wait_for(
                lambda: any(s.began > ready and s.ended - s.began > PRE_STOP_SECONDS for s in load.streams), "one", 60
            )
            old = real.get("pod", "p-m-engine-0-0")["metadata"]
            assert (old["uid"], old.get("deletionTimestamp")) == (before["p-m-engine-0-0"], None)
        pool.settled(PATIENCE)
        load.await_answers(pool.pods(component="engine"))
    assert pool.uids()["p-m-engine-0-0"] != before["p-m-engine-0-0"]
    assert not load.flaws()
