import pytest

from tests.specs.launches import PAIR, blueprint, cell, refusal


def test_one_engine_has_one_port_and_reads_like_the_documented_command_line():
    [engine] = cell(blueprint("llamacpp", {"args": ["-c", "512"]}, path="/m.gguf", servedName="small"))
    assert " ".join(engine.container["command"] + engine.args) == (
        "llama-server --model /m.gguf --alias small --host 0.0.0.0 --port 20000 --metrics -c 512"
    )
    assert engine.held == {20000}


def test_it_gets_the_sglang_router_by_default():
    [router] = cell(blueprint("llamacpp"), "m-router")
    assert router.container["command"][-1] == "sglang_router.launch_router"


@pytest.mark.parametrize(
    ("model", "said"),
    [
        ({"engines": PAIR}, "engines[0].role: llama.cpp has no prefill/decode mode; use the sglang or vllm runtime"),
        ({"engine": {"nodes": 2}}, "engines[0].nodes: a llama.cpp engine runs on one node; use replicas"),
        ({"args": ["--port=8000"]}, "args: --port is set by the operator; to fix the number use ports:"),
        ({"args": ["-m", "other.gguf"]}, "args: -m is set by the operator; use the model's path"),
        ({"env": [{"name": "LLAMA_ARG_PORT", "value": "1"}]}, "env: LLAMA_ARG_PORT is set by the operator"),
    ],
)
def test_what_it_cannot_run_is_refused_with_the_field_and_the_fix(model, said):
    assert f"spec.models[0].{said}" in refusal("llamacpp", **model)


OPTIONAL = {"name": "LLAMA_API_KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "k", "optional": True}}}


@pytest.mark.parametrize(
    "model",
    [{}, {"args": ["--api-key", ""]}, {"env": [{"name": "LLAMA_API_KEY", "value": ""}]}, {"env": [OPTIONAL]}],
    ids=["none", "an empty flag", "an empty variable", "a Secret that may be missing"],
)
def test_an_engine_that_may_be_open_is_not_locked_by_a_key_of_the_operators(model):
    [engine] = cell(blueprint("llamacpp", **model))
    assert "WORKERPOOL_ENGINE_KEY" not in str([engine.args, engine.env])
