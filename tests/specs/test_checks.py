import pytest

from workerpool.api.pool import Pool, parse_spec
from workerpool.api.schema import SpecError
from workerpool.plan.checks import worker_specs


def problems(*groups, **spec):
    with pytest.raises(SpecError) as refusal:
        workers = [{"name": "w", "image": "i"} | group for group in groups]
        worker_specs(Pool("p", "ns"), parse_spec({"workers": workers, **spec}))
    return refusal.value.problems


@pytest.mark.parametrize(
    ("group", "problem"),
    [
        ({"image": None}, ".image: is required"),
        ({"replicas": "2"}, ".replicas: must be a valid integer"),
        ({"args": [8000]}, ".args[0]: must be a string; put it in quotes"),
        ({"resources": {"limits": {"memory": "8GB"}}}, ".resources.limits.memory: must be a quantity"),
        ({"resources": {"limits": {"nvidia.com/gpu": 1}}}, ".resources: nvidia.com/gpu is set from gpus"),
        ({"args": ["$(worker.hots)"]}, ".args[0]: $(worker.hots) is not a placeholder here; did you mean worker.host?"),
        ({"dependsOn": ["w"]}, ".dependsOn: w waits for w, which is a cycle"),
        ({"dependsOn": ["x"]}, ".dependsOn: there is no group x"),
        ({"stableAddresses": True, "rollout": {"maxSurge": 1}}, ".rollout.maxSurge: a second cell cannot share"),
        ({"ports": [{"name": "a", "port": 7000}], "rollout": {"maxSurge": 1}}, ".rollout.maxSurge: a second cell"),
        ({"rollout": {"maxUnavailable": 0}}, ".rollout.maxUnavailable: with no surge either"),
        ({"ports": [{"name": "a", "port": 65535, "count": 2}]}, ".ports: a would reach port 65536"),
        ({"ports": [{"name": "a", "port": 7000, "count": 2}, {"name": "b", "port": 7001}]}, ".ports: the pinned ports"),
        ({"podTemplate": {"spec": {"hostNetwork": False}}}, ".podTemplate.spec.hostNetwork: is set by the operator"),
        (
            {"podTemplate": {"spec": {"containers": [{}]}}},
            ".podTemplate.spec.containers[0]: must be a mapping with name",
        ),
        (
            {"podTemplate": {"spec": {"containers": [{"name": "worker", "image": "other"}]}}},
            ".podTemplate.spec.containers[0].image: would be hidden",
        ),
        ({"podTemplate": {"spec": {"nodeSelector": ["gpu"]}}}, ".podTemplate.spec.nodeSelector: must be a mapping"),
        ({"args": ["é" * 400_000] * 2}, ".args: with what it inherits, each pod would take over 1562 KiB"),
        (
            {"podTemplate": {"metadata": {"annotations": {"a": "x" * 300_000}}}},
            ".podTemplate.metadata.annotations: they take 292 KiB, and the limit is 256 KiB",
        ),
        ({"replicas": 1025, "workersPerCell": 2}, ".replicas: the pool would have 2050 workers"),
        (
            {"replicas": 2048, "ports": [{"name": f"port-{i}"} for i in range(40)]},
            ".ports: status.allocations would take",
        ),
    ],
)
def test_a_mistake_is_named_by_its_path(group, problem):
    (found,) = problems(group)
    assert found.startswith(f"spec.workers[0]{problem}")


def test_all_mistakes_are_reported_at_once():
    found = problems({"args": ["$(ports.a)", "$(ports.b)"]}, {"name": "x", "image": None})
    assert [problem.partition(":")[0] for problem in found] == [
        "spec.workers[0].args[0]",
        "spec.workers[0].args[1]",
        "spec.workers[1].image",
    ]


def test_a_name_that_is_in_no_registry_is_refused_with_those_that_are():
    model = {"name": "m", "path": "/m", "runtime": "tgi", "router": {"kind": ""}, "engines": [{"name": "e"}]}
    assert problems({"gang": {"scheduler": "kueue"}}, models=[model]) == (
        "spec.models[0].runtime: must be 'sglang', 'vllm', 'llamacpp' or 'trtllm'",
        "spec.models[0].router.kind: must be 'sglang', 'vllm', 'miles' or 'none'",
        "spec.workers[0].gang.scheduler: must be 'Kueue' or 'Volcano'",
    )
