"""What the `weights` container is given, and what the engine is not."""

import pytest

from workerpool.api.pool import Pool, parse_spec
from workerpool.manifests import weights
from workerpool.specs.pool import worker_specs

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
        assert container["securityContext"] == weights.UNPRIVILEGED | restricted


def test_a_new_limit_replaces_the_pod_that_found_the_model_too_large():
    larger = weights.Downloader("operator:1", max_bytes=6)
    assert len({weights.download_pod_name(*planned(), each, None) for each in (DOWNLOADER, larger)}) == 2
