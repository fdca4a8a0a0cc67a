"""The chart's admission policy, in the real API server."""

import contextlib

import pytest

from testbed.cluster.client import ApiError, Client
from testbed.drivers import helm
from testbed.waiting import wait_for

MODEL = {"name": "m", "path": "w", "runtime": "vllm", "engines": [{"name": "e"}]}
INGRESS = {"keysSecret": "keys", "host": "llm.example.com"}
ROUTE = INGRESS | {"gateway": {"name": "public"}}
TOUCHING = (
    {"host": "other.example.com"},
    {"gateway": {"namespace": "other"}},
    {"serviceName": "other"},
    {"annotations": {"a": "b"}},
)


def pool(name, **spec):
    head = {"apiVersion": "workerpool.dev/v1alpha1", "kind": "WorkerPool", "metadata": {"name": name}}
    return head | {"spec": {"models": [MODEL], **spec}}


@pytest.fixture
def editor(sim):
    """It has the built-in role `edit` in the test's namespace, for which the chart is installed."""
    sim.install_crds()
    system = sim.create_namespace()
    helm.install(sim, system, f"--set=crd.install=false,replicas=0,namespaces={{{sim.namespace}}}")
    sim.kubectl("create", "serviceaccount", "editor")
    sim.kubectl("create", "rolebinding", "edit", "--clusterrole=edit", f"--serviceaccount={sim.namespace}:editor")
    token = sim.kubectl("create", "token", "editor").stdout.strip()
    with contextlib.closing(Client(sim.server, sim.ca, token, sim.namespace)) as client:
        yield client
    helm.uninstall(sim, system)


def is_refused(write, *args, **options):
    try:
        write(*args, **options)
    except ApiError as error:
        assert "spec.endpoint.gateway: this would create or change an HTTPRoute" in str(error)
        return True
    return False


def test_only_those_who_may_create_routes_can_give_a_pool_one_or_change_it(sim, editor):
    wait_for(lambda: is_refused(editor.create, pool("new", endpoint=ROUTE), dry_run=True), "the policy", 60)
    editor.create(pool("plain"))
    editor.create(pool("ingress", endpoint=INGRESS))
    for name in ("plain", "ingress"):
        assert is_refused(editor.patch, "workerpools", name, {"spec": {"endpoint": ROUTE}})

    sim.create(pool("routed", endpoint=ROUTE))
    for change in TOUCHING:
        assert is_refused(editor.patch, "workerpools", "routed", {"spec": {"endpoint": change}}), change
    editor.patch("workerpools", "routed", {"metadata": {"labels": {"a": "b"}}})
    editor.patch("workerpools", "routed", {"spec": {"suspend": True, "endpoint": {"replicas": 3, "annotations": {}}}})
    editor.patch("workerpools", "routed", {"spec": {"replicas": 2}}, subresource="scale")
    editor.patch("workerpools", "routed", {"spec": {"endpoint": None}})

    rules = [{"apiGroups": ["gateway.networking.k8s.io"], "resources": ["httproutes"], "verbs": ["create"]}]
    sim.create(
        {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "r"}, "rules": rules}
    )
    sim.kubectl("create", "rolebinding", "routes", "--role=r", f"--serviceaccount={sim.namespace}:editor")
    wait_for(lambda: not is_refused(editor.create, pool("new", endpoint=ROUTE)), "the right to take effect", 60)
    for change in TOUCHING:
        editor.patch("workerpools", "new", {"spec": {"endpoint": change}})


def test_a_route_with_every_field_is_compared_whole_and_other_namespaces_are_left_alone(sim, editor):
    wait_for(lambda: is_refused(editor.create, pool("new", endpoint=ROUTE), dry_run=True), "the policy", 60)
    gateway = {"name": "public", "namespace": "gateways", "sectionName": "https"}
    sim.create(pool("full", endpoint=ROUTE | {"gateway": gateway, "serviceName": "s", "annotations": {"a": "b"}}))
    editor.patch("workerpools", "full", {"spec": {"replicas": 2}})
    assert is_refused(editor.patch, "workerpools", "full", {"spec": {"endpoint": {"annotations": {"a": "c"}}}})

    other = sim.create_namespace()
    account = f"--serviceaccount={sim.namespace}:editor"
    sim.kubectl("create", "rolebinding", "edit", "--clusterrole=edit", account, f"--namespace={other}")
    wait_for(lambda: not is_refused(editor.create, pool("new", endpoint=ROUTE), namespace=other), "the role", 60)
