"""Autoscaling on real nodes, with stand-in engines that queue. Prefill and decode have the real routers.

The overrides only make it quick. One slow test has no target and no cold start.
"""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed.artifacts.images import IMAGE
from testbed.cluster.client import condition, is_true
from testbed.cluster.real.network import GATEWAY
from testbed.drivers.load import Load
from testbed.drivers.pools import Pool
from testbed.standins import IDENTITY
from testbed.stores.hub import TOKEN, Hub
from testbed.stores.store import secret
from testbed.waiting import wait_for
from tests.e2e.standin_pools import call, chat, model, service_url
from tests.weights.containers import model as made_up
from workerpool.api import names

pytestmark = pytest.mark.timeout(1500)

PATIENCE = 240
QUICK = {"min": 0, "max": 3, "target": 2, "coldStartSeconds": 1, "idleSeconds": 3}
ENDPOINT = {"podTemplate": {"spec": {"securityContext": {"runAsUser": 65532}}}}
RUNTIMES = ("sglang", "vllm")
LONG_PROMPT = "pace=0.05" + " word" * 1000


def variables(**values):
    return [{"name": name, "value": str(value)} for name, value in values.items()]


def regular(runtime="sglang", name="m", replicas=0, autoscale=QUICK, **fields):
    engine = {"name": "e", "replicas": replicas, "autoscale": autoscale, **fields}
    return model(name, runtime, engine)


def paired(runtime):
    """A long prompt takes a prefill engine one second, and each of its few tokens takes a decode engine much less."""
    prefill = {"name": "p", "role": "prefill", "replicas": 0, "autoscale": QUICK}
    decode = {"name": "d", "role": "decode", "replicas": 0, "autoscale": QUICK | {"target": 4}}
    env = variables(STANDIN_PREFILL_SECONDS=0.001)
    return model(runtime, runtime, prefill, decode, env=env)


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


def autoscaling(body, group):
    [status] = (status for status in body["status"]["autoscaling"] if status["group"] == group)
    return status


def size(body, group):
    return len(autoscaling(body, group).get("cells", ()))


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
def cordoned(real, node):
    real.kubectl("cordon", node)
    try:
        yield
    finally:
        real.kubectl("uncordon", node)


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
def test_prefill_and_decode_grow_and_shrink_under_long_streams_and_cut_none(real):
    pool, base = start(real, *map(paired, RUNTIMES))

    def await_decode(loads, cells):
        for name, load in zip(RUNTIMES, loads, strict=True):
            await_serving(pool, load, f"{name}-d", cells)

    with staying_healthy(real, pool), contextlib.ExitStack() as throughout:
        steady = [throughout.enter_context(Load(base, name, 2, [10])) for name in RUNTIMES]
        await_decode(steady, 1)
        with contextlib.ExitStack() as stack:
            steps = [stack.enter_context(Load(base, name, 10, [4, 10])) for name in RUNTIMES]
            await_decode(steps, 3)
            for load in steps:
                load.stop_sending()
        wait_for(lambda: all(len(pool.pods(group=f"{name}-d")) == 1 for name in RUNTIMES), "a shrink", PATIENCE)
        await_decode(steady, 1)
        for load in steady:
            load.stop_sending()
    await_sleep(pool)
    assert [flaw for load in (*steady, *steps) for flaw in load.flaws()] == []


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

        with Load(base, "m", 1, [10]) as steady:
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
            pool.until(lambda body: condition(body, "Reconciling")["reason"] == "NoRoom", "so in `kubectl get`")
            assert "Insufficient nvidia.com/gpu" in condition({"status": short}, "Scaling")["message"]
            wait_for(lambda: len(pool.pods(component="engine")) == 3, "all but one waiting cell to be given up")
            with real.watch(labels=f"{names.COMPONENT}=engine") as pods:
                answered = len(load.streams)
                wait_for(lambda: len(load.streams) > answered + 30, "more answers", PATIENCE)
            assert pods.created() + pods.deleted() == []
        await_sleep(pool)
    assert load.flaws() == []


@pytest.mark.slow
def test_with_no_target_a_group_learns_its_capacity_and_long_prompts_grow_only_prefill_by_its_tokens(real):
    pair = paired("sglang")
    for engine, most_running in zip(pair["engines"], (2, 8), strict=True):
        engine |= {"autoscale": {"min": 1, "max": 3}, "args": [f"--max-running-requests={most_running}"]}
    sleeper = regular("vllm", autoscale={"min": 0, "max": 4, "idleSeconds": 3}, args=["--max-num-seqs=3"])
    pool, base = start(real, pair, sleeper)

    def learned(group, field):
        return wait_for(lambda: autoscaling(pool.get(), group).get(field), f"the {field} of {group}", PATIENCE)

    with staying_healthy(real, pool) as changes:
        with Load(base, "sglang", 12, [3], LONG_PROMPT) as prompts, Load(base, "m", 8, [3, 6]) as streams:
            await_serving(pool, prompts, "sglang-p", 3)
            await_serving(pool, streams, "m-e", 3)
            # It computes 1,000 tokens a second, or fewer on a busy machine.
            assert 100 < learned("sglang-p", "capacity") < 1500
            assert learned("m-e", "coldStartSeconds") >= 1
        wait_for(lambda: not pool.pods(group="m-e"), "m to sleep", PATIENCE)
    assert prompts.flaws() + streams.flaws() == []
    assert max(size(change.object, "sglang-d") for change in changes.events) == 1


@pytest.mark.slow
def test_a_bad_edit_and_a_wake_with_an_expired_token_take_no_gpu_and_stay_stalled(real):
    with Hub(GATEWAY) as hub:
        hub.publish("acme/m", made_up(), access="private")
        real.create(secret("hub", hub.variables(TOKEN)))
        pool, base = start(real, regular() | {"path": "hf://acme/m", "weights": {"secret": "hub"}})

        with Load(base, "m", 1, [1]) as load:
            await_serving(pool, load, "m-e", 1)
            pool.spec["models"][0]["engines"][0]["image"] = "example/Missing:1"  # No registry is asked for such a name.
            pool.apply()
            pool.stalled("ImagePullFailed", PATIENCE)
        await_sleep(pool)
        assert "runs as it did before the edit" in pool.stalled("ImagePullFailed")
        assert (answer(base, "m"), load.flaws()) == ("0 1 2 ", [])

        del pool.spec["models"][0]["engines"][0]["image"]
        pool.apply()
        await_sleep(pool)
        [warm] = pool.settled(PATIENCE)["weights"][0]["nodes"]
        real.apply(secret("hub", hub.variables("expired")))
        with cordoned(real, warm):
            with pytest.raises(TimeoutError):
                call(f"{base}/v1/chat/completions", chat("m"), timeout=2)
            pool.stalled("WeightsUnauthorized", PATIENCE)
            await_sleep(pool)
            assert "the next request tries again" in pool.stalled("WeightsUnauthorized")
            real.apply(secret("hub", hub.variables(TOKEN)))
            assert answer(base, "m") == "0 1 2 "
        pool.settled(PATIENCE)


@pytest.mark.slow
def test_a_request_to_a_replica_of_the_endpoint_that_is_stopping_wakes_the_model(real):
    patient = ENDPOINT["podTemplate"]["spec"] | {"containers": [{"name": "endpoint", "args": ["--quiet-seconds=20"]}]}
    pool, _ = start(real, regular(), endpoint={"podTemplate": {"spec": patient}})
    stopping, _ = real.list("pods", f"{names.ENDPOINT}=chat")
    real.delete("pods", stopping["metadata"]["name"])
    pool.until(lambda body: is_true(body, "Reconciling"), "short of a replica")
    assert answer(f"http://{stopping['status']['podIP']}:8000", "m") == "0 1 2 "
