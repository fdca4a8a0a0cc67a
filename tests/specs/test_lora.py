"""What `adapters` adds to an engine's command, and what it rules out."""

import pytest

from tests.specs.launches import PAIR, blueprint, cell, refusal


def added(runtime, **model):
    """The words that the field adds to the command."""
    [plain] = cell(blueprint(runtime, args=model.get("args", [])))
    [engine] = cell(blueprint(runtime, adapters=[], **model))
    words = list(engine.args)
    start = next(at for at, pair in enumerate(zip(words, [*plain.args, None], strict=False)) if pair[0] != pair[1])
    return " ".join(words[start : start + len(words) - len(plain.args)])


@pytest.mark.parametrize(
    ("runtime", "model", "words"),
    [
        ("vllm", {}, "--enable-lora --max-lora-rank 64 --max-loras 4 --max-cpu-loras 16"),
        ("vllm", {"maxAdapterRank": 65}, "--enable-lora --max-lora-rank 128 --max-loras 4 --max-cpu-loras 16"),
        ("vllm", {"args": ["--max-loras=32", "--max_lora_rank", "8"]}, "--enable-lora"),
        ("sglang", {"maxAdapterRank": 65}, "--enable-lora --max-lora-rank 65 --lora-target-modules all"),
        ("sglang", {"args": ["--lora-target-modules", "o_proj"]}, "--enable-lora --max-lora-rank 64"),
    ],
)
def test_the_field_turns_lora_on_with_limits_that_args_may_overrule(runtime, model, words):
    assert added(runtime, **model) == words


@pytest.mark.parametrize("adapters", [None, []])
def test_vllm_opens_its_routes_for_adapters_only_for_a_model_that_has_the_field(adapters):
    [engine] = cell(blueprint("vllm", adapters=adapters))
    assert engine.env.get("VLLM_ALLOW_RUNTIME_LORA_UPDATING") == (None if adapters is None else "1")


@pytest.mark.parametrize(("runtime", "name"), [("vllm", "a"), ("sglang", "m:a")])
def test_prefill_and_decode_take_adapters_under_the_runtimes_name(runtime, name):
    planned = blueprint(runtime, engines=PAIR, adapters=[])
    apis = {group.program.engine_api for group in planned.engines("m")}
    assert {api.adapter_model.format(base="m", adapter="a") for api in apis} == {name}


@pytest.mark.parametrize(
    ("runtime", "model", "said"),
    [
        ("llamacpp", {}, "adapters: llama.cpp cannot load an adapter while it runs"),
        ("vllm", {"args": ["-dp", "2"]}, "args: with -dp the engine cannot load adapters"),
        ("vllm", {"args": ["--api-server-count=2"]}, "args: with --api-server-count the engine cannot load adapters"),
        ("sglang", {"args": ["--dp-size", "2", "--enable-dp-attention"]}, "args: with --dp-size the engine cannot"),
        ("sglang", {"args": ["--tokenizer-worker-num", "2"]}, "args: with --tokenizer-worker-num the engine cannot"),
        ("sglang", {"args": ["--api-key", "open"]}, "args: the operator needs the engine's API key"),
        (
            "vllm",
            {"env": [{"name": "VLLM_API_KEY", "value": "open"}]},
            "engines[0].env: the operator needs the engine's",
        ),
    ],
)
def test_what_cannot_load_adapters_is_refused_with_the_field(runtime, model, said):
    blueprint(runtime, **model)
    assert f"spec.models[0].{said}" in refusal(runtime, adapters=[], **model)


def test_sglang_gets_an_admin_key_for_adapters_unless_it_has_one_from_a_secret():
    own = {"name": "SGLANG_ADMIN_API_KEY", "valueFrom": {"secretKeyRef": {"name": "trainer", "key": "admin"}}}
    for env, secret, generated in (([], ("chat-admin-key", "token"), True), ([own], ("trainer", "admin"), False)):
        planned = blueprint("sglang", adapters=[], env=env)
        [engine], group = cell(planned), planned.groups["m-e"]
        source = engine.env["SGLANG_ADMIN_API_KEY"]["secretKeyRef"]
        assert (source["name"], source["key"]) == group.program.engine_api.admin_key == secret
        assert (secret[0] in [each.name for each in group.generated_secrets]) == generated
    assert "SGLANG_ADMIN_API_KEY" not in cell(blueprint("sglang"))[0].env
    assert "pass --admin-api-key $(VAR)" in refusal("sglang", adapters=[], args=["--admin-api-key", "open"])
