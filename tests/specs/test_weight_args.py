"""Flags that name a file, a layout or a version of cached weights are honoured, or refused with what to write."""

import json

import pytest

from tests.specs.launches import POOL, blueprint, cell, refusal
from workerpool.api.status import PoolStatus
from workerpool.manifests.weights import Downloader, download_pod_name
from workerpool.plan.checks import effective_spec

MOUNT = "/mnt/workerpool/model"
PATHS = {"vllm": "hf://acme/m", "sglang": "hf://acme/m", "llamacpp": "hf://acme/m/q4.gguf"}
OFFICIAL = {"vllm": "vllm/vllm-openai:1", "sglang": "lmsysorg/sglang:1", "llamacpp": "ghcr.io/ggml-org/llama.cpp:1"}


def fields(runtime, args, **more):
    return {"path": PATHS[runtime], "image": OFFICIAL[runtime], "args": args.split()} | more


def asked(runtime, args, **more):
    """What the `weights` container is told beyond the path."""
    [engine] = cell(blueprint(runtime, **fields(runtime, args, **more)))
    [sidecar] = engine.pod["spec"]["initContainers"]
    return " ".join(word for word in sidecar["command"] if word.startswith(("--layout", "--with")))


@pytest.mark.parametrize(
    ("runtime", "args", "words"),
    [
        ("vllm", "", "--layout=prefer-mistral"),
        ("vllm", "--tokenizer-mode mistral --config_format mistral --load_format mistral", "--layout=mistral"),
        ("vllm", "--load-format=mistral --load-format=safetensors", ""),
        ("vllm", "--config-format hf", ""),
        ("vllm", "--model-impl transformers", ""),
        ("vllm", "--load-format=pt", "--layout=pt"),
        ("vllm", "--load-format=tensorizer", "--layout=tensorizer"),
        ("vllm", f"--load-format=hf --tokenizer {MOUNT}/original/ --generation-config {MOUNT}/", "--with=original"),
        ("vllm", f"--load-format=hf --lora-modules a={MOUNT}/step_1 b={MOUNT}/step_2", "--with=step_1 --with=step_2"),
        ("vllm", f"--load-format=hf -sc {json.dumps({'model': f'{MOUNT}/draft', 'k': 3})}", "--with=draft"),
        ("sglang", "", ""),
        ("sglang", "--load-format mistral", "--layout=mistral"),
        ("sglang", "--speculative-draft-model-path /mnt/workerpool/models/acme/m/mtp", "--with=mtp"),
        ("sglang", f"--chat-template={MOUNT}/templates/$(KIND).jinja", "--with=templates"),
        ("llamacpp", f"--mmproj {MOUNT}/mmproj.gguf -md {MOUNT}/a/d.gguf", "--with=a/d.gguf --with=mmproj.gguf"),
        ("llamacpp", f"--lora-scaled {MOUNT}/a.gguf:0.5,{MOUNT}/b.gguf:1", "--with=a.gguf --with=b.gguf"),
        ("llamacpp", f"--chat-template-file={MOUNT}/t.jinja --lora /data/a.gguf", "--with=t.jinja"),
    ],
)
def test_the_download_is_told_what_args_ask_for(runtime, args, words):
    assert asked(runtime, args) == words


def test_correcting_a_name_replaces_the_pod_that_could_not_find_it():
    pools = [blueprint("llamacpp", **fields("llamacpp", f"--mmproj {MOUNT}/{name}.gguf")) for name in ("typo", "right")]
    assert len({download_pod_name(pool, pool.groups["m-e"], Downloader(), None) for pool in pools}) == 2


def test_a_variable_and_the_models_name_ask_too():
    assert asked("llamacpp", "", env=[{"name": "LLAMA_ARG_MMPROJ", "value": f"{MOUNT}/p.gguf"}]) == "--with=p.gguf"
    assert asked("sglang", "", path="hf://mistralai/Mistral-Small-4-119B") == "--layout=prefer-mistral"


@pytest.mark.parametrize(
    ("runtime", "args", "more", "words"),
    [
        ("vllm", "--revision v2", {}, "remove it, and write path: hf://acme/m@v2"),
        ("sglang", "--revision=v2", {"path": "hf://acme/m/a@v1"}, "write path: hf://acme/m/a@v2"),
        ("sglang", "--revision=v2", {"path": "s3://models/m"}, "would ignore --revision"),
        ("vllm", "--tokenizer-revision v2", {}, "or add --tokenizer=acme/m"),
        ("vllm", "--chat-template tools.jinja", {}, f"write {MOUNT}/tools.jinja"),
        ("vllm", "--tokenizer hf://acme/t", {}, "such as org/name"),
        ("vllm", "--lora-modules a=/a b=hf://acme/b", {}, "list it under the model's adapters"),
        ("vllm", "--load-format npcache", {}, "read-only"),
        ("sglang", "--speculative-draft-model-path=hf://acme/m/mtp", {}, f"write {MOUNT}/mtp"),
        ("sglang", "--model-checksum", {}, "each download is checked"),
        ("llamacpp", "--mmproj mmproj.gguf", {}, f"write {MOUNT}/mmproj.gguf"),
        ("llamacpp", "-mm hf://acme/m/mmproj.gguf", {}, f"write {MOUNT}/mmproj.gguf"),
        ("llamacpp", f"--mmproj {MOUNT}/../mmproj.gguf", {}, "--mmproj-url"),
        ("llamacpp", "-hf acme/other", {}, "write its file as path"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_what_to_write(runtime, args, more, words):
    said = refusal(runtime, **fields(runtime, args, **more))
    assert said.startswith("spec.models[0].args: ")
    assert words in said


@pytest.mark.parametrize(
    ("runtime", "args", "more"),
    [
        ("vllm", "--revision v2", {"path": "acme/m"}),
        ("vllm", "--revision v2", {"path": "hf://acme/m@v2"}),
        ("vllm", "--tokenizer acme/t --tokenizer-revision v2 --spec-model acme/draft", {}),
        ("vllm", "--chat-template examples/tool_chat_template_hermes.jinja", {}),
        ("vllm", "--chat-template template_chatml.jinja", {}),
        ("sglang", "--chat-template chatml --model-checksum /sums.json", {}),
        ("llamacpp", "--mmproj mmproj.gguf", {"image": "with-a-projector:1"}),
        ("llamacpp", "-hfd acme/draft --mmproj-url https://example.com/p.gguf", {}),
    ],
)
def test_what_the_engine_finds_by_itself_is_passed_on(runtime, args, more):
    [engine] = cell(blueprint(runtime, **fields(runtime, args, **more)))
    assert " ".join(engine.args).endswith(args)


def spec_with(args, replicas=1):
    engines = [{"name": "e", "replicas": replicas}]
    return {"models": [{"name": "m", "runtime": "vllm", "engines": engines, **fields("vllm", args)}]}


def run_by(spec, stored=None):
    return effective_spec(POOL, spec, PoolStatus(lastValidSpec=json.dumps(stored)) if stored else PoolStatus())


@pytest.mark.parametrize("args", ["--revision v2", f"--tokenizer {MOUNT}/../tokenizer"])
def test_a_pool_that_an_earlier_release_took_with_such_args_runs_on_and_may_be_edited(args):
    for replicas in (1, 3):
        effective = run_by(spec_with(args, replicas), stored=spec_with(args))
        group = effective.blueprint.groups["m-e"]
        assert (effective.error, group.cells, group.weights.named) == (None, replicas, ())
        assert " ".join(cell(effective.blueprint)[0].args).endswith(args)


def test_a_new_pool_with_such_args_is_refused():
    effective = run_by(spec_with("--revision v2"))
    assert effective.blueprint is None
    assert "would ignore --revision" in str(effective.error)


@pytest.mark.parametrize("before", ["", "--revision v1"])
def test_an_edit_that_brings_such_args_is_refused_and_the_pool_keeps_its_spec(before):
    effective = run_by(spec_with("--revision v2"), stored=spec_with(before))
    assert "would ignore --revision" in str(effective.error)
    assert effective.blueprint.groups["m-e"].settings.args == before.split()
