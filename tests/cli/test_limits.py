"""A small file cannot ask for much work: `render` refuses it before it builds a pod."""

import json

import pytest

from tests.cli.test_render import render

WIDE = [{"name": "mesh", "count": 1000}]
ENGINES = {"name": "e", "replicas": 1000, "stableAddresses": True}


def pool(**spec):
    head = {"apiVersion": "workerpool.dev/v1alpha1", "kind": "WorkerPool", "metadata": {"name": "p"}}
    return json.dumps(head | {"spec": spec})


def group(replicas, name="w", **fields):
    return {"name": name, "image": "i", "replicas": replicas, **fields}


def model(*engines, **fields):
    return {"name": "m", "path": "/m", "runtime": "vllm", "engines": engines, **fields}


PREFILL_AND_DECODE = [{"name": role, "role": role, "replicas": 500} for role in ("prefill", "decode")]
TOLERANT = {"spec": {"tolerations": [{}] * 50_000}}
TOO_MUCH = {
    "ports": (
        pool(workers=[group(2048, ports=WIDE)]),
        "spec.workers[0].ports: the pool's workers would hold 2,048,000",
    ),
    "pinned ports": (pool(workers=[group(2048, ports=[WIDE[0] | {"port": 1000}])]), "the limit is 262,144"),
    "pod network": (pool(network="Pod", workers=[group(8, workersPerCell=256, ports=WIDE)]), "the limit is 262,144"),
    "spec.replicas": (pool(replicas=2048, workers=[group(1, scaling="Pool", ports=WIDE)]), "the limit is 262,144"),
    "Ray's ports": (
        pool(ray={"image": "i", "workerGroups": [{"name": "w", "replicas": 2000, "workerPorts": 1000}]}),
        "spec.ray.workerGroups[0].workerPorts: ",
    ),
    "text": (pool(workers=[group(2048, args=["x" * 100_000])]), "spec.workers[0].args: the pool's pods would take"),
    "empty values": (pool(podTemplate=TOLERANT, workers=[group(2048)]), "spec.workers[0].podTemplate: "),
    "idle groups": (pool(podTemplate=TOLERANT, workers=[group(0, f"w{i}") for i in range(64)]), "limit is 64 MiB"),
    "addresses": (
        pool(models=[model(ENGINES)], workers=[group(1000, args=["$(models.m.addrs)"] * 10)]),
        "spec.workers[0].args: ",
    ),
    "routers' arguments": (
        pool(models=[model(*PREFILL_AND_DECODE, router={"replicas": 1000})]),
        "spec.models[0].router.replicas: ",
    ),
    "workers": (pool(replicas=2048, workers=[group(2048, scaling="Pool", ports=WIDE)]), "4194304 workers"),
    "large pools": (pool(workers=[group(2048)]) * 5, "limit is 8,192 workers"),
    "many pools": (pool() * 4097, "the limit is 4,096"),
}


@pytest.mark.parametrize(("data", "message"), TOO_MUCH.values(), ids=TOO_MUCH)
def test_a_pool_that_is_too_large_to_build_is_refused_with_the_field_and_the_limit(data, message):
    code, text = render(data)
    assert (code, text.count("\n")) == (1, 1)
    assert message in text


def test_only_the_first_mistaken_placeholders_are_explained():
    code, text = render(pool(workers=[group(1, args=[" ".join(f"$(ports.p{i})" for i in range(5000))])]))
    assert (code, text.count("\n")) == (1, 20)


@pytest.mark.parametrize(("replicas", "overlap"), [(498, False), (499, False), (500, True), (2000, True)])
def test_a_port_that_moves_with_the_cell_may_come_up_to_a_pinned_one(replicas, overlap):
    ports = [{"name": "a", "port": 1000, "count": 2, "offsetByCell": True}, {"name": "b", "port": 1999}]
    _, text = render(pool(suspend=True, workers=[group(replicas, ports=ports)]))
    assert ("the pinned ports a and b overlap" in text) == overlap
