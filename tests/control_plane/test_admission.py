"""What `kubectl apply` itself refuses, with no operator running."""

import json

import pytest

from testbed.drivers.pools import workers
from workerpool.api.pool import Pool, parse_spec
from workerpool.api.schema import SpecError
from workerpool.plan.checks import worker_specs

PAIR = [{"name": "p", "role": "prefill"}, {"name": "d", "role": "decode"}]


def model(**fields):
    return {
        "models": [
            {"name": "m", "path": "/m", "runtime": "sglang", "image": "e:1", "engines": [{"name": "e"}], **fields}
        ]
    }


REFUSED = {
    "the Miles router with prefill and decode": (
        model(engines=PAIR, router={"kind": "miles"}),
        "router.kind",
        "use sglang",
    ),
    "prefill without decode": (model(engines=PAIR[:1]), "models[0].engines", "both or neither"),
    "a policy that cannot start empty": (model(router={"policy": "power_of_two"}), "router.policy", "use cache_aware"),
    "a managed flag on an engine": (
        model(engines=[{"name": "e", "args": ["--port", "1"]}]),
        "--port",
        "ports: [{name: http",
    ),
    "a managed flag with a value": (model(args=["--port=8000"]), "--port", "ports: [{name: http"),
    "a managed variable": (
        model(runtime="vllm", env=[{"name": "VLLM_PORT", "value": "1"}]),
        "VLLM_PORT",
        "set by the operator",
    ),
    "a managed flag on a router": (model(router={"args": ["--policy=random"]}), "router.args", "use router.policy"),
    "a managed flag of Ray": ({"ray": {"image": "r", "head": {"args": ["--port=1"]}}}, "ray.head.args", "name: gcs"),
    "a name used twice": ({"workers": [workers(), workers()]}, "workers[1]", "uplicate"),
    "an unknown field": ({"workers": [workers(replica=2)]}, "workers[0].replica", "unknown field"),
}


@pytest.mark.parametrize(("spec", "field", "advice"), REFUSED.values(), ids=REFUSED)
def test_the_api_server_and_the_operator_refuse_alike(control_plane, spec, field, advice):
    pool = {"apiVersion": "workerpool.dev/v1alpha1", "kind": "WorkerPool", "metadata": {"name": "p"}, "spec": spec}
    done = control_plane.kubectl("apply", "--dry-run=server", "-f", "-", input=json.dumps(pool), check=False)
    with pytest.raises(SpecError) as refusal:
        worker_specs(Pool("p", "default"), parse_spec(spec))
    assert done.returncode == 1
    for said in (done.stderr, str(refusal.value)):
        assert field in said
        assert advice in said


def test_kubectl_explain_describes_nested_fields(control_plane):
    said = control_plane.kubectl("explain", "wp.spec.models.engines.rollout.drainSeconds").stdout
    assert "finish its requests" in " ".join(said.split())


@pytest.mark.parametrize(("fields", "accepted"), [({}, True), ({"engines": PAIR}, False)])
def test_vllm_routers_default_policy_may_be_written_out_where_it_is_the_default(control_plane, fields, accepted):
    spec = model(runtime="vllm", router={"policy": "power_of_two"}, **fields)
    pool = {"apiVersion": "workerpool.dev/v1alpha1", "kind": "WorkerPool", "metadata": {"name": "p"}, "spec": spec}
    done = control_plane.kubectl("apply", "--dry-run=server", "-f", "-", input=json.dumps(pool), check=False)
    assert (done.returncode == 0) == accepted, done.stderr
