"""What a model gets without asking: images, and the settings that the official programs need in a cluster."""

import pytest

from tests.specs.launches import POOL, blueprint, cell, refusal
from workerpool.plan.checks import worker_specs
from workerpool.specs import versions
from workerpool.specs.group import SecretRef

SGLANG, VLLM = "docker.io/lmsysorg/sglang:v1.0.1", "docker.io/vllm/vllm-openai:v0.32.0"
GATEWAY, VLLM_ROUTER = "docker.io/lmsysorg/sgl-model-gateway:v0.3.2", "docker.io/vllm/vllm-router:v0.1.17"
SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
LLAMA = "ghcr.io/ggml-org/llama.cpp"
OLD_SGLANG = "registry.example:5000/lmsysorg/sglang:v0.5.9-cu130@sha256:0123"
MIRRORED = "registry.example:5000/hub/vllm/vllm-openai:v0.20.0@sha256:0123"


def images(planned):
    return tuple(cell(planned, group)[0].container["image"] for group in ("m-e", "m-router"))


@pytest.mark.parametrize(
    ("runtime", "engine", "model", "expected"),
    [
        ("sglang", {"gpus": 1}, {}, (SGLANG, GATEWAY)),
        ("vllm", {"gpus": 1}, {}, (VLLM, VLLM_ROUTER)),
        ("vllm", {"gpus": 1, "gpuResource": "nvidia.com/mig-1g.10gb"}, {}, (VLLM, VLLM_ROUTER)),
        ("vllm", {"gpus": 1, "gpuResource": "amd.com/gpu"}, {}, (VLLM.replace("openai", "openai-rocm"), VLLM_ROUTER)),
        ("llamacpp", {}, {}, (f"{LLAMA}:server-b9660", GATEWAY)),
        ("llamacpp", {"gpus": 1}, {}, (f"{LLAMA}:server-cuda-b9660", GATEWAY)),
        ("vllm", {"image": "mine:1"}, {}, ("mine:1", VLLM_ROUTER)),
        # An official image without the router
        ("vllm", {}, {"image": "vllm/vllm-openai"}, ("vllm/vllm-openai", VLLM_ROUTER)),
        ("vllm", {}, {"image": MIRRORED}, (MIRRORED, VLLM_ROUTER)),
        ("llamacpp", {}, {"image": f"{LLAMA}:server"}, (f"{LLAMA}:server", GATEWAY)),
        ("sglang", {}, {"image": SGLANG, "router": {"kind": "vllm"}}, (SGLANG, VLLM_ROUTER)),
        ("sglang", {}, {"image": SGLANG}, (SGLANG, GATEWAY)),
        ("sglang", {}, {"image": "lmsysorg/sglang:latest"}, ("lmsysorg/sglang:latest", GATEWAY)),
        # An image that has the router, or may have
        ("sglang", {}, {"image": OLD_SGLANG}, (OLD_SGLANG, OLD_SGLANG)),
        ("vllm", {}, {"image": "my-vllm/vllm-openai:1"}, ("my-vllm/vllm-openai:1",) * 2),
        ("vllm", {}, {"image": VLLM, "router": {"command": ["/install-and-run"]}}, (VLLM, VLLM)),
        ("vllm", {}, {"image": VLLM, "router": {"image": "mine:1"}}, (VLLM, "mine:1")),
    ],
)
def test_the_images_of_engine_and_router(runtime, engine, model, expected):
    assert images(blueprint(runtime, engine, **{"image": None} | model)) == expected


def test_a_mirror_takes_the_place_of_the_registry_of_default_images_and_restarts_nothing():
    direct = blueprint("llamacpp", image=None)
    mirrored = worker_specs(POOL, direct.spec, "m.example/x/")
    assert images(mirrored) == (
        "m.example/x/ggml-org/llama.cpp:server-b9660",
        GATEWAY.replace("docker.io", "m.example/x"),
    )
    assert mirrored.groups["m-e"].revision == direct.groups["m-e"].revision
    assert images(worker_specs(POOL, blueprint("sglang", image=OLD_SGLANG).spec, "m.example")) == (OLD_SGLANG,) * 2


@pytest.mark.parametrize(
    ("model", "field"),
    [
        ({"gpuResource": "amd.com/gpu"}, "engines[0]"),
        ({"router": {"kind": "miles"}}, "router"),
        ({"sessionServer": {}}, "sessionServer"),
    ],
)
def test_where_there_is_no_default_an_image_is_required(model, field):
    assert refusal("sglang", image=None, **model) == f"spec.models[0].{field}.image: is required; set it here or above"


@pytest.mark.parametrize(
    ("image", "command"),
    [(None, "/app/llama-server"), (f"{LLAMA}:server-vulkan", "/app/llama-server"), ("my/llama.cpp", "llama-server")],
)
def test_the_official_llama_server_is_not_on_the_path(image, command):
    assert cell(blueprint("llamacpp", image=image))[0].container["command"] == [command]


@pytest.mark.parametrize("runtime", ["sglang", "vllm"])
@pytest.mark.parametrize(
    ("engine", "looks_up"),
    [
        ({"nodes": 2}, True),
        ({"nodes": 2, "command": ["/my/launcher"]}, True),
        ({}, False),
        ({"nodes": 2, "network": "Pod"}, False),
        ({"nodes": 2, "env": [{"name": "GLOO_SOCKET_IFNAME", "value": "ib0"}]}, False),
    ],
)
def test_on_several_nodes_gloo_is_told_its_interface(runtime, engine, looks_up):
    for worker in cell(blueprint(runtime, engine)):
        assert ("GLOO_SOCKET_IFNAME" in str(worker.container["command"])) == looks_up


def test_data_parallel_vllm_waits_for_its_ranks_at_least_as_long_as_its_probe():
    [engine] = cell(blueprint("vllm", {"gpus": 2, "args": ["-dp", "2"]}))
    assert int(engine.env["VLLM_ENGINE_READY_TIMEOUT_S"]) >= engine.container["startupProbe"]["failureThreshold"]


ZONES = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, [("kubernetes.io/hostname", "ScheduleAnyway")]),
        ({"topologySpreadConstraints": [ZONES]}, [("zone", "DoNotSchedule")]),
        ({"topologySpreadConstraints": []}, []),
    ],
)
def test_engines_prefer_to_spread_unless_they_have_constraints_of_their_own(spec, expected):
    [engine] = cell(blueprint("vllm", {"podTemplate": {"spec": spec}}))
    constraints = engine.pod["spec"]["topologySpreadConstraints"]
    assert [(each["topologyKey"], each["whenUnsatisfiable"]) for each in constraints] == expected


@pytest.mark.parametrize(
    ("group", "router", "evictable"),
    [
        ("m-router", {"replicas": 2}, "true"),
        ("m-router", {}, None),
        ("m-router", {"replicas": 2, "registration": "External"}, None),
        ("m-router", {"replicas": 2, "stableAddresses": True}, None),
        ("m-router", {"replicas": 2, "podTemplate": {"metadata": {"annotations": {SAFE: "false"}}}}, "false"),
        ("m-e", {"replicas": 2}, None),
    ],
)
def test_cluster_autoscaler_may_move_only_a_router_that_has_a_twin(group, router, evictable):
    [worker] = cell(blueprint("vllm", {"replicas": 2}, router=router), group)
    assert worker.pod["metadata"]["annotations"].get(SAFE) == evictable


@pytest.mark.parametrize(
    ("runtime", "group", "log", "said"),
    [
        (
            "vllm",
            "m-e",
            "usage: vllm [-h]\nvllm: error: unrecognized arguments: --shutdown-timeout 120 --mine",
            "does not know --shutdown-timeout, which the operator passes; "
            "set spec.models[0].engines[0].image to one with vLLM 0.18 or later",
        ),
        ("vllm", "m-router", "error: unexpected argument '--prometheus-host' found", "router.image to one with vllm-r"),
        ("llamacpp", "m-e", "error: invalid argument: --metrics", "llama.cpp b9222 or later"),
        ("sglang", "m-router", "error: unrecognized arguments: --control-plane-api-keys x", "sglang-router 0.3.2"),
        ("vllm", "m-e", "usage: vllm [--port N]\nvllm: error: unrecognized arguments: --mine", ""),
        ("vllm", "m-e", "started with --port 1\nCUDA error", ""),
    ],
)
def test_a_program_that_refuses_one_of_our_flags_is_too_old(runtime, group, log, said):
    found = versions.too_old(blueprint(runtime, {"args": ["--mine"]}).groups[group], log)
    assert said in found if said else not found


def from_secret(name):
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": "keys", "key": "engine"}}}


@pytest.mark.parametrize(
    ("runtime", "model", "found"),
    [
        ("sglang", {"args": ["--api-key", "$(KEY)"], "env": [from_secret("KEY")]}, True),
        ("vllm", {"env": [from_secret("VLLM_API_KEY")]}, True),
        ("vllm", {"args": ["--api-key=literal"], "env": [from_secret("VLLM_API_KEY")]}, False),
        ("sglang", {"env": [from_secret("HF_TOKEN")]}, False),
    ],
)
def test_an_engines_key_is_known_only_by_its_secret(runtime, model, found):
    expected = SecretRef("keys", "engine", generated=False) if found else None
    assert blueprint(runtime, **model).groups["m-e"].program.api_key == expected
