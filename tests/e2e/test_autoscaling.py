"""Autoscaling on real nodes, with both real routers and stand-in engines that queue.

The overrides only make it quick. Two slow tests have none.
"""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed.artifacts.images import IMAGE
from testbed.cluster.client import condition, is_true
from testbed.drivers.load import Load
from testbed.drivers.pools import Pool
from testbed.standins import IDENTITY
from testbed.waiting import wait_for
from tests.e2e.standin_pools import call, chat, model, service_url
from workerpool.api import names

pytestmark = pytest.mark.timeout(1500)

PATIENCE = 240
QUICK = {"min": 0, "max": 3, "target": 2, "coldStartSeconds": 1, "idleSeconds": 3}
ENDPOINT = {"podTemplate": {"spec": {"securityContext": {"runAsUser": 65532}}}}
ROUND_ROBIN = {"policy": "round_robin"}
LONG_PROMPT = "pace=0.05" + " word" * 1000


def variables(**values):
    return [{"name": name, "value": str(value)} for name, value in values.items()]


def regular(runtime="sglang", name="m", replicas=0, autoscale=QUICK, **fields):
    engine = {"name": "e", "replicas": replicas, "autoscale": autoscale, **fields}
    return model(name, runtime, engine, router=ROUND_ROBIN)


def paired(runtime):
    """A long prompt takes a prefill engine one second, and each of its few tokens takes a decode engine much less."""
    prefill = {"name": "p", "role": "prefill", "replicas": 0, "autoscale": QUICK}
    decode = {"name": "d", "role": "decode", "replicas": 0, "autoscale": QUICK | {"target": 4}}
    env = variables(STANDIN_PREFILL_SECONDS=0.001)
    return model(runtime, runtime, prefill, decode, router=ROUND_ROBIN, env=env)


def start_operator(real):
    real.operator(f"--endpoint-image={IMAGE}")


def start(real, *models, endpoint=ENDPOINT):
    start_operator(real)
    pool = Pool(real, "chat", env=IDENTITY, endpoint=endpoint, models=models)
    pool.settled(PATIENCE)
    base = service_url(real, "chat")
    wait_for(lambda: call(f"{base}/v1/models"), "the Service to lead to the endpoint")
    return pool, base


def answer(base, name):
    reply = call(f"{base}/v1/chat/completions", chat(name, max_tokens=3), timeout=PATIENCE)
    return reply["choices"][0]["message"]["content"]


def size(body, group):
    [status] = (status for status in body["status"]["autoscaling"] if status["group"] == group)
    return len(status.get("cells", ()))


def await_serving(pool, load, group, cells):
    """Waits until that many cells are ready, and each has answered the load."""

    def ready():
        found = [name for name, pod in pool.pods(group=group).items() if is_true(pod)]
        assert len(found) >= cells, (found, pool.status()["autoscaling"], load.flaws())
        return found

    load.await_answers(wait_for(ready, f"{cells} cells of {group}", PATIENCE))


def await_sleep(pool):
    pool.until(lambda body: condition(body, "Scaling")["reason"] == "Asleep", "asleep", PATIENCE)
    wait_for(lambda: not pool.pods(component="engine"), "the engines to go", PATIENCE)


@contextlib.contextmanager
def staying_healthy(real, pool):
    """Whatever the autoscaler does, a GitOps tool must see a healthy pool whose spec nobody has written."""
    with real.watch("workerpools") as changes:
        yield changes
    bodies = [change.object for change in changes.events]
    assert {body["metadata"]["generation"] for body in bodies} == {pool.get()["metadata"]["generation"]}
    for kind, wanted in {"Ready": True, "Reconciling": False, "Stalled": False}.items():
        assert not [condition(body, kind) for body in bodies if is_true(body, kind) != wanted]


def test_a_load_step_wakes_and_grows_each_model_and_its_end_puts_them_to_sleep_with_no_flaw(real):
    pool, base = start(real, regular(), paired("sglang"), paired("vllm"))
    assert not pool.pods(component="engine")
    with staying_healthy(real, pool) as changes:
        with contextlib.ExitStack() as stack:
            loads = {"m-e": stack.enter_context(Load(base, "m", 6, [2, 6]))}
            # Held requests could be for either role, so one client wakes a pair before its load step.
            wakers = {name: stack.enter_context(Load(base, name, 1, [3], "pace=0.3")) for name in ("sglang", "vllm")}
            for name, waker in wakers.items():
                await_serving(pool, waker, f"{name}-d", 1)
                loads[f"{name}-p"] = stack.enter_context(Load(base, name, 6, [3], LONG_PROMPT))
            for group, load in loads.items():
                await_serving(pool, load, group, 3)
            for load in (*loads.values(), *wakers.values()):
                load.stop_sending()
        await_sleep(pool)
    assert [flaw for load in (*loads.values(), *wakers.values()) for flaw in load.flaws()] == []
    for decode in ("sglang-d", "vllm-d"):
        assert max(size(change.object, decode) for change in changes.events) == 1
    assert any("m-e" in message for message in pool.events("ScalingFinished"))


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["sglang", "vllm"])
def test_prefill_and_decode_grow_and_shrink_under_long_streams_and_cut_none(real, runtime):
    pool, base = start(real, paired(runtime))
    with staying_healthy(real, pool), Load(base, runtime, 2, [15]) as steady:
        await_serving(pool, steady, f"{runtime}-d", 1)
        with Load(base, runtime, 10, [4, 15]) as step:
            await_serving(pool, step, f"{runtime}-d", 3)
        wait_for(lambda: len(pool.pods(group=f"{runtime}-d")) == 1, "decode to shrink", PATIENCE)
        await_serving(pool, steady, f"{runtime}-d", 1)
    await_sleep(pool)
    assert steady.flaws() + step.flaws() == []


@pytest.mark.slow
def test_the_operator_is_killed_during_a_wake_and_during_a_shrink(real):
    pool, base = start(real, regular(env=variables(STANDIN_LOAD_SECONDS=5)))
    pods = real.watch(labels=f"{names.COMPONENT}=engine")
    with staying_healthy(real, pool):
        with ThreadPoolExecutor() as threads:
            held = threads.submit(answer, base, "m")
            wait_for(pods.created, "the wake to begin", 60)
            real.operators[-1].kill()
            start_operator(real)
            assert held.result() == "0 1 2 "
        assert len(pods.created()) == 1

        def draining():
            return [pod for pod in pods.current().values() if pod["metadata"]["annotations"].get(names.DRAINING_SINCE)]

        with Load(base, "m", 1, [20]) as steady:
            with Load(base, "m", 6, [2]) as step:
                await_serving(pool, step, "m-e", 3)
            wait_for(draining, "the shrink to begin", PATIENCE)
            real.operators[-1].kill()
            created = len(pods.created())
            start_operator(real)
            wait_for(lambda: len(pods.current()) == 1, "the shrink to end", PATIENCE)
        await_sleep(pool)
    assert (steady.flaws() + step.flaws(), len(pods.created())) == ([], created)

    # A request that arrives while there is no operator waits for one.
    real.operators[-1].kill()
    with Load(base, "m", 1, [1]) as late:
        start_operator(real)
        await_serving(pool, late, "m-e", 1)
    assert late.flaws() == []


@pytest.mark.slow
def test_a_group_grows_during_a_rollout_at_the_new_revision_and_the_rollout_ends(real):
    bounds, rollout = QUICK | {"min": 2, "max": 4}, {"minReadySeconds": 15}
    pool, base = start(real, regular("vllm", replicas=2, autoscale=bounds, rollout=rollout))
    old, pods = set(pool.uids(component="engine").values()), real.watch(labels=f"{names.COMPONENT}=engine")
    changes = real.watch("workerpools")
    with Load(base, "m", 1, [4]) as steady:
        pool.spec["models"][0]["path"] = "org/newer"
        pool.apply()
        wait_for(pods.deleted, "the rollout to begin", 60)
        with Load(base, "m", 8, [2, 6]) as step:
            grown = pool.until(lambda body: size(body, "m-e") == 4, "grown", PATIENCE)
            assert condition({"status": grown}, "Reconciling")["reason"] == "RollingOut"
            pool.settled(PATIENCE)
            await_serving(pool, step, "m-e", 4)
            assert not old & set(pool.uids(component="engine").values())
    assert steady.flaws() + step.flaws() == []
    assert all("org/newer" in pod["spec"]["containers"][0]["args"] for pod in pods.created())
    assert all(is_true(change.object) for change in changes.events)


@pytest.mark.slow
def test_when_gpus_run_out_one_more_cell_waits_and_the_rest_serve(real):
    """Each of the two nodes has room for one cell."""
    pool, base = start(real, regular(autoscale=QUICK | {"max": 6}, gpus=8))
    with staying_healthy(real, pool):
        with Load(base, "m", 12, [2, 4]) as load:
            await_serving(pool, load, "m-e", 2)
            short = pool.until(lambda body: condition(body, "Scaling")["reason"] == "NoRoom", "out of room", PATIENCE)
            assert "Insufficient nvidia.com/gpu" in condition({"status": short}, "Scaling")["message"]
            wait_for(lambda: len(pool.pods(component="engine")) == 3, "all but one waiting cell to be given up")
            with real.watch(labels=f"{names.COMPONENT}=engine") as pods:
                answered = len(load.streams)
                wait_for(lambda: len(load.streams) > answered + 50, "more answers", PATIENCE)
            assert pods.created() + pods.deleted() == []
        await_sleep(pool)
    assert load.flaws() == []


@pytest.mark.slow
def test_with_nothing_but_their_bounds_long_prompts_grow_prefill_by_its_tokens_and_leave_decode(real):
    pair = paired("sglang")
    for engine, most_running in zip(pair["engines"], (2, 8), strict=True):
        engine |= {"autoscale": {"min": 1, "max": 3}, "args": [f"--max-running-requests={most_running}"]}
    pool, base = start(real, pair)
    with staying_healthy(real, pool) as changes, Load(base, "sglang", 12, [3], LONG_PROMPT) as load:
        await_serving(pool, load, "sglang-p", 3)
        learned = wait_for(lambda: pool.status()["autoscaling"][0].get("capacity"), "prefill's speed", PATIENCE)
    assert 100 < learned < 1500  # It computes 1,000 tokens a second, or fewer on a busy machine.
    assert (load.flaws(), max(size(change.object, "sglang-d") for change in changes.events)) == ([], 1)


@pytest.mark.slow
def test_with_nothing_but_its_bounds_a_group_learns_its_capacity_grows_and_sleeps(real):
    pool, base = start(real, regular("vllm", autoscale={"min": 0, "max": 4}, args=["--max-num-seqs=3"]))
    with staying_healthy(real, pool):
        with Load(base, "m", 8, [3, 6]) as load:
            await_serving(pool, load, "m-e", 3)
            [status] = pool.status()["autoscaling"]
            assert status["coldStartSeconds"] >= 1
        pool.until(lambda body: not size(body, "m-e"), "shrunk to zero", 1200)
        await_sleep(pool)
    assert load.flaws() == []


@pytest.mark.slow
def test_a_request_to_a_replica_of_the_endpoint_that_is_stopping_wakes_the_model(real):
    patient = ENDPOINT["podTemplate"]["spec"] | {"containers": [{"name": "endpoint", "args": ["--quiet-seconds=20"]}]}
    pool, _ = start(real, regular(), endpoint={"podTemplate": {"spec": patient}})
    stopping, _ = real.list("pods", f"{names.ENDPOINT}=chat")
    real.delete("pods", stopping["metadata"]["name"])
    pool.until(lambda body: is_true(body, "Reconciling"), "short of a replica")
    assert answer(f"http://{stopping['status']['podIP']}:8000", "m") == "0 1 2 "
