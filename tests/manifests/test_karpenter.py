"""What Karpenter reads on our pods. It does not run here; the rules are those of its source at v1.14.1."""

import pytest

from tests.manifests.test_pod import render

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


def model(router=None, path="/m", **engine):
    served = {"name": "m", "path": path, "runtime": "vllm", "router": router or {}}
    return {"models": [served | {"engines": [{"name": "e", **engine}]}]}


def annotated(annotations):
    return {"metadata": {"annotations": annotations}}


def pods_of(group, spec):
    return [pod for pod in render(**spec) if pod["metadata"]["labels"]["workerpool.dev/group"] == group]


@pytest.mark.parametrize("gpus", [1, 2, 4, 8])
def test_engines_may_fill_a_node_of_eight_gpus(gpus):
    """Karpenter puts at most `maxSkew` pods on a node, even for `ScheduleAnyway`, and none with clashing ports."""
    engines = pods_of("m-e", model(replicas=8 // gpus, gpus=gpus))
    skews = [spread["maxSkew"] for pod in engines for spread in pod["spec"]["topologySpreadConstraints"]]
    ports = [port["hostPort"] for pod in engines for port in pod["spec"]["containers"][0]["ports"]]
    assert min(skews) >= len(engines)
    assert len(ports) == len(set(ports))


RAY = {"ray": {"image": "ray:1", "workerGroups": [{"name": "w", "replicas": 4}]}}


@pytest.mark.parametrize(
    ("group", "spec", "expected"),
    [
        ("m-e", model(), "true"),
        ("m-e", model(nodes=2, gpus=8), "true"),
        ("m-e", model(replicas=2), None),
        ("m-e", model() | {"replicas": 2}, None),
        ("m-e", model(replicas=2, rollout={"maxUnavailable": 2}), "true"),
        ("m-e", model(replicas=2, nodes=2, gpus=8, rollout={"maxUnavailable": 2}), "true"),
        ("m-e", model(podTemplate=annotated({SAFE_TO_EVICT: "true"})), None),
        ("m-e", model(podTemplate=annotated({DO_NOT_DISRUPT: "1h"})), "1h"),
        ("m-router", model(), "true"),
        ("m-router", model({"replicas": 2}), None),
        ("ray-head", RAY, "true"),
        ("ray-w", RAY, "true"),
        ("w", {"workers": [{"name": "w", "image": "i"}]}, "true"),
    ],
)
def test_consolidation_is_kept_from_the_pods_whose_eviction_would_cut_service(group, spec, expected):
    assert {pod["metadata"]["annotations"].get(DO_NOT_DISRUPT) for pod in pods_of(group, spec)} == {expected}


@pytest.mark.parametrize(("replicas", "expected"), [(1, "true"), (2, None)])
def test_consolidation_is_kept_from_an_endpoints_only_replica(replicas, expected):
    [deployment] = render("Deployment", **model(), endpoint={"replicas": replicas})
    assert deployment["spec"]["template"]["metadata"].get("annotations", {}).get(DO_NOT_DISRUPT) == expected
