"""Adapters from a local hub, on stand-in engines behind the endpoint, with and without the real routers."""

import contextlib
import itertools
import secrets
import threading
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed.artifacts import adapter
from testbed.artifacts.images import IMAGE
from testbed.cluster.real.network import GATEWAY
from testbed.drivers.pools import Pool
from testbed.standins import IDENTITY
from testbed.stores.hub import Hub
from testbed.stores.store import secret
from testbed.waiting import wait_for
from tests.e2e.standin_pools import call, chat, model, pool_key, service_url, url

PATIENCE = 240
RUNTIMES = ("vllm", "sglang")
# The testbed's thin image has no user of its own.
ENDPOINT = {"replicas": 1, "holdSeconds": PATIENCE, "podTemplate": {"spec": {"securityContext": {"runAsUser": 65532}}}}

pytestmark = pytest.mark.timeout(1200)


@pytest.fixture
def hub(real, tmp_path):
    """It has `acme/v1`, `acme/v2`, and `acme/wide`, whose rank is too high."""
    with Hub(GATEWAY) as hub:
        for name, seed, rank in (("v1", 1, 8), ("v2", 2, 8), ("wide", 3, 32)):
            hub.publish(
                f"acme/{name}", {file.name: file for file in adapter.write(tmp_path / name, seed, rank).iterdir()}
            )
        real.create(secret("hub", hub.variables()))
        real.operator(f"--endpoint-image={IMAGE}")
        yield hub


def with_lora(runtime, *engines, **fields):
    """The model is named after its runtime."""
    settings = {"adapters": [], "maxAdapterRank": 16, "weights": {"secret": "hub"}}
    return model(runtime, runtime, *engines, **settings | fields)


def set_adapters(pool, **repositories):
    """Each model gets the adapters, as `<model>-<name>`."""
    for each in pool.spec["models"]:
        paths = repositories.items()
        each["adapters"] = [{"name": f"{each['name']}-{name}", "path": f"hf://acme/{path}"} for name, path in paths]
    pool.apply()


def listed(base):
    return {entry["id"] for entry in call(f"{base}/v1/models")["data"]}


def ask(base, name):
    """The engine that answered, and the seed of the adapter that it used."""
    prompt = f"{secrets.token_hex()} pace=0.05"  # A cache-aware router would keep one prompt from a new engine.
    try:
        reply = call(f"{base}/v1/chat/completions", chat(name, prompt, max_tokens=3), timeout=PATIENCE)
    except urllib.error.HTTPError as error:
        raise AssertionError(f"{name}: {error.code} {error.read()}") from None
    assert (reply["model"], reply["choices"][0]["message"]["content"]) == (name, "0 1 2 ")
    who = reply["standin"]["engine"]
    return who["pod"], who.get("adapter", {}).get("revision")


@contextlib.contextmanager
def steady_requests(base, *names):
    """Yields the answers so far, a list for each client. No client tries again, and a failure is raised at the end."""
    stop, answers = threading.Event(), [[] for _ in names]

    def repeat(name, its):
        while not stop.is_set():
            its.append(ask(base, name))

    with ThreadPoolExecutor(len(names)) as threads:
        clients = [threads.submit(repeat, *each) for each in zip(names, answers, strict=True)]
        try:
            yield answers
        finally:
            stop.set()
            for client in clients:
                client.result()
    print(f"{sum(map(len, answers))} requests, none failed")


def seeds_in_turn(answers):
    return [seed for seed, _ in itertools.groupby(seed for _, seed in list(answers))]


def on_engine(pod):
    return [entry["id"] for entry in call(f"{url(pod)}/v1/models")["data"] if entry["parent"]]


def runs(pool):
    pods = pool.pods().values()
    return {(pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["restartCount"]) for pod in pods}


def test_adapters_are_added_changed_refused_and_removed_with_no_restart_and_no_failed_request(real, hub):
    pool = Pool(
        real, "chat", env=IDENTITY, endpoint=ENDPOINT, models=[with_lora("vllm"), with_lora("sglang", router={})]
    )
    pool.settled(PATIENCE)
    base, before = service_url(real, "chat"), runs(pool)
    wait_for(lambda: listed(base) == {*RUNTIMES}, "the endpoint")
    names, engines = [f"{runtime}-help" for runtime in RUNTIMES], pool.pods(component="engine").values()

    set_adapters(pool, help="v1")
    wait_for(lambda: listed(base) == {*RUNTIMES, *names}, "the adapters to be listed", PATIENCE)
    assert [len(on_engine(pod)) for pod in engines] == [1, 1]
    with steady_requests(base, *RUNTIMES, *names) as answers:
        wait_for(lambda: all(answers), "answers", PATIENCE)
        set_adapters(pool, help="wide", other="wide")
        assert "LoRA rank 32 is greater than max_lora_rank 16" in pool.stalled("AdapterFailed", PATIENCE)
        pool.until(lambda body: {each["state"] for each in body["status"]["adapters"]} == {"Failed"}, "refused")
        assert listed(base) == {*RUNTIMES, *names}

        set_adapters(pool, help="v2")
        pool.settled(PATIENCE)
        wait_for(lambda: [its[-1][1] for its in answers[2:]] == ["2", "2"], "the new version to answer", PATIENCE)
        wait_for(lambda: [len(on_engine(pod)) for pod in engines] == [1, 1], "the old version to go", PATIENCE)
    assert [seeds_in_turn(its) for its in answers] == [[None], [None], ["1", "2"], ["1", "2"]]

    set_adapters(pool)
    wait_for(lambda: not any(map(on_engine, engines)), "the adapters to be unloaded", PATIENCE)
    assert listed(base) == {*RUNTIMES}
    with pytest.raises(AssertionError, match="404"):
        ask(base, names[1])
    assert runs(pool) == before
    assert pool.events("AdapterLoaded")


@pytest.mark.slow
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_no_request_for_an_adapter_fails_through_kills_a_scale_up_a_change_and_a_rollout(real, hub, runtime):
    slow = [{"name": "STANDIN_ADAPTER_SECONDS", "value": "3"}]  # so that an engine is ready well before it has it
    adapters = [{"name": (name := f"{runtime}-help"), "path": "hf://acme/v1"}]
    served = with_lora(runtime, {"name": "engine", "replicas": 1}, env=slow, adapters=adapters)
    served |= {"router": {}} if runtime == "vllm" else {}  # The test above has it the other way round.
    pool = Pool(real, "chat", env=IDENTITY, endpoint=ENDPOINT | {"replicas": 2}, models=[served])
    pool.settled(PATIENCE)
    base, group = service_url(real, "chat"), pool.spec["models"][0]["engines"][0]
    wait_for(lambda: name in listed(base), "the adapter")

    def await_answers(seed):
        pool.settled(PATIENCE)
        wanted, counts = {(pod, seed) for pod in pool.pods(component="engine")}, [len(its) for its in answers]
        assert len(wanted) == group["replicas"]

        def recent():
            return {answer for its, count in zip(answers, counts, strict=True) for answer in its[count + 1 :]}

        wait_for(lambda: wanted <= recent(), f"answers from {wanted}", PATIENCE)

    def kill():
        pod_name, pod = next(iter(pool.pods(component="engine").items()))
        restarts = pod["status"]["containerStatuses"][0]["restartCount"]
        with pytest.raises(OSError, match=r"closed connection|reset"):
            call(f"{url(pod)}/standin/kill", {}, key=pool_key(real, pod))
        run = pod["metadata"]["uid"], restarts
        wait_for(lambda: run not in runs(pool), f"{pod_name} to start again", PATIENCE)

    with steady_requests(base, *[name] * 4) as answers:
        await_answers("1")
        kill()  # the only engine
        await_answers("1")
        group["replicas"] = 3
        pool.apply()
        await_answers("1")
        kill()
        await_answers("1")
        set_adapters(pool, help="v2")
        await_answers("2")
        old = set(pool.uids(component="engine").values())
        group["env"] = [{"name": "RELEASE", "value": "2"}]
        pool.apply()
        await_answers("2")
        assert old.isdisjoint(pool.uids(component="engine").values())
    assert {seed for its in answers for _, seed in its} == {"1", "2"}
