"""What the `weights` container is given, and what the engine is not."""

import pytest

from workerpool.api.pool import Pool, parse_spec
from workerpool.manifests import weights
from workerpool.manifests.sidecar import UNPRIVILEGED
from workerpool.plan.checks import worker_specs

DOWNLOADER = weights.Downloader("operator:1", max_bytes=5)


def planned(**fields):
    model = {"name": "m", "path": f"hf://a/b@{'0' * 40}", "runtime": "vllm", "engines": [{"name": "e", "gpus": 1}]}
    blueprint = worker_specs(Pool("p", "ns", "uid"), parse_spec({"models": [model | fields]}))
    return blueprint, blueprint.groups["m-e"]


def sidecar(**fields):
    return weights.pod_patch(*planned(**fields), DOWNLOADER, 1)["spec"]["initContainers"][0]


def test_the_secret_is_mounted_into_the_download_alone():
    spec = weights.pod_patch(*planned(weights={"secret": "s"}), DOWNLOADER, 1)["spec"]
    (volume,) = (volume["name"] for volume in spec["volumes"] if "secret" in volume)
    assert [volume in str(spec[kind]) for kind in ("initContainers", "containers")] == [True, False]


def test_the_download_takes_the_engines_mirrors_and_proxies_but_not_the_paths_of_its_files():
    taken = ["HF_ENDPOINT", "HF_TOKEN", "https_proxy", "AWS_REGION"]
    left = ["HF_HOME", "HF_HUB_OFFLINE", "HF_TOKEN_PATH", "AWS_CA_BUNDLE", "SSL_CERT_FILE", "NCCL_DEBUG"]
    env = sidecar(env=[{"name": name, "value": "x"} for name in taken + left])["env"]
    assert [variable["name"] for variable in env if variable.get("value") == "x"] == taken


@pytest.mark.parametrize(
    ("of_worker", "expected"),
    [
        ({}, {}),
        ({"requests": {"cpu": "8"}}, {"requests": {"cpu": "100m"}}),
        ({"limits": {"memory": "9Gi"}}, {"requests": {"memory": "128Mi"}, "limits": {"memory": "1Gi"}}),
        ({"limits": {"cpu": "8", "memory": "9Gi"}}, {"requests": weights.MOST, "limits": weights.MOST}),
    ],
)
def test_it_asks_for_little_unless_the_pod_is_guaranteed(of_worker, expected):
    assert sidecar(resources=of_worker)["resources"] == expected


def test_it_is_root_only_where_it_writes_to_the_nodes_directory():
    restricted = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    template = {"spec": {"containers": [{"name": "worker", "securityContext": restricted}]}}
    assert sidecar(podTemplate=template)["securityContext"]["runAsUser"] == 0
    resolver = weights.download_pod(*planned(podTemplate=template), DOWNLOADER, None)["spec"]
    assert "hostPath" not in str(resolver)
    for container in (sidecar(podTemplate=template, weights={"claim": "c"}), resolver["containers"][0]):
        assert container["securityContext"] == UNPRIVILEGED | restricted


def test_a_new_limit_replaces_the_pod_that_found_the_model_too_large():
    larger = weights.Downloader("operator:1", max_bytes=6)
    assert len({weights.download_pod_name(*planned(), each, None) for each in (DOWNLOADER, larger)}) == 2


def engine_of(runtime, path, group="m-e", **fields):
    """The arguments of an engine, and the cache's folder at each path that it mounts."""
    model = {"name": "m", "path": path, "runtime": runtime, "engines": [{"name": "e", "gpus": 1}]} | fields
    blueprint = worker_specs(Pool("p", "ns", "uid"), parse_spec({"models": [model]}))
    engines = blueprint.groups[group]
    [main] = weights.pod_patch(blueprint, engines, DOWNLOADER, 1)["spec"]["containers"]
    return engines.sample_launch.flags, {mount["mountPath"]: mount["subPath"] for mount in main["volumeMounts"]}


@pytest.mark.parametrize(
    ("runtime", "path", "folder", "file"),
    [
        ("sglang", "hf://OpenGVLab/InternVL3_5-8B", "OpenGVLab/InternVL3_5-8B", ""),
        ("sglang", "hf://liuhaotian/llava-v1.5-7b@v2", "liuhaotian/llava-v1.5-7b", ""),
        ("vllm", "hf://openbmb/MiniCPM-V-4_5/int4/", "openbmb/MiniCPM-V-4_5/int4", ""),
        ("llamacpp", "hf://acme/m-GGUF/q4/m.gguf", "acme/m-GGUF/q4", "/m.gguf"),
        # SGLang would give every model in a bucket of this name the chat template of Unlimited-OCR.
        ("sglang", "s3://unlimited/InternVL3_5-8B/v2", "InternVL3_5-8B/v2", ""),
        ("sglang", "s3://llava-v1.5", "llava-v1.5", ""),
        ("llamacpp", "s3://bucket/m.gguf", "bucket", "/m.gguf"),
        ("vllm", f"s3://bucket/run 12:30/$(HOME)/{'é' * 300}", f"run_12_30/__HOME_/{'_' * 255}", ""),
    ],
)
def test_the_engines_path_keeps_the_models_name(runtime, path, folder, file):
    flags, mounts = engine_of(runtime, path)
    assert f"/mnt/workerpool/models/{folder}{file}" in flags
    assert mounts[f"/mnt/workerpool/models/{folder}"] == mounts["/mnt/workerpool/model"]


def test_vllms_prefill_and_decode_engines_keep_the_path_that_their_running_peers_compare():
    roles = [{"name": role, "role": role, "gpus": 1} for role in ("prefill", "decode")]
    flags, mounts = engine_of("vllm", "hf://acme/m", "m-decode", engines=roles)
    assert "/mnt/workerpool/model" in flags
    assert "/mnt/workerpool/model" in mounts
