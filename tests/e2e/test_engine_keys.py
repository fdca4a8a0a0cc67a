"""The real llama.cpp with an API key, which it also asks for at /metrics."""

import json

from testbed.artifacts import images
from testbed.drivers.pools import Pool
from testbed.waiting import wait_for
from tests.e2e.standin_pools import call, chat, model, request, service_url

KEY = "sk-of-the-clients"
PATIENCE = 180


def test_a_key_can_be_added_to_a_serving_llamacpp_and_its_engine_is_still_drained(real):
    real.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": {"llama": KEY}})
    real.operator()
    # The test would be over long before a drain that cannot see the engine's load.
    rollout = {"drainSeconds": 3600, "maxSurge": 1}
    engine = {"name": "e", "args": ["--ctx-size", "512", "--threads", "1"], "rollout": rollout}
    smol = model("smol", "llamacpp", engine, path=images.MODEL)
    pool = Pool(real, models=[smol])
    pool.settled(PATIENCE)

    smol["env"] = [{"name": "LLAMA_API_KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "llama"}}}]
    pool.apply(models=[smol])
    pool.settled(PATIENCE)
    address = f"{service_url(real, 'pool-smol')}/v1/chat/completions"
    assert wait_for(lambda: call(address, chat("smol", max_tokens=1), KEY), "an answer")["choices"]

    body = chat("smol", max_tokens=40, ignore_eos=True, stream=True)
    with request(address, body, KEY, PATIENCE) as stream:
        engine["replicas"] = 0
        pool.apply(models=[smol])
        *events, done = [line.removeprefix(b"data: ").strip() for line in stream if line.strip()]
    assert (json.loads(events[-1])["choices"][0]["finish_reason"], done) == ("length", b"[DONE]")
    wait_for(lambda: not pool.pods(component="engine"), "the idle engine to go", PATIENCE)
