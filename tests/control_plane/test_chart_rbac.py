import pytest

from testbed.cluster.client import Client, is_true
from testbed.drivers import helm
from testbed.waiting import wait_for

WORKERS = {"name": "w", "image": "any", "replicas": 2, "workersPerCell": 2, "gpus": 1, "ports": [{"name": "http"}]}
POOL = {
    "apiVersion": "workerpool.dev/v1alpha1",
    "kind": "WorkerPool",
    "metadata": {"name": "p"},
    "spec": {"workers": [WORKERS], "ray": {"image": "any"}, "schedulingDeadlineSeconds": 5},
}


@pytest.fixture
def system(sim):
    """The operator's namespace."""
    namespace = sim.create_namespace()
    yield namespace
    helm.uninstall(sim, namespace)


def token(sim, account, namespace):
    return sim.kubectl("create", "token", account, f"--namespace={namespace}").stdout.strip()


def may(sim, bearer, verb, resource, namespace="", group=""):
    resource, _, subresource = resource.partition("/")
    asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace}
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview"}
    path = sim.path("selfsubjectaccessreviews")
    client = Client(sim.server, sim.ca, bearer)
    try:
        return client.request("POST", path, review | {"spec": {"resourceAttributes": asked}})["status"]["allowed"]
    finally:
        client.close()


@pytest.mark.parametrize("read_cluster", [True, False])
def test_an_operator_for_listed_namespaces_runs_their_pools_and_can_write_nowhere_else(sim, system, read_cluster):
    sim.add_nodes(1, gpus=3)
    values = f"namespaces={{{sim.namespace}}},rbac.readCluster={str(read_cluster).lower()},crd.install=false,replicas=0"
    helm.install(sim, system, f"--set={values}")
    bearer = token(sim, "workerpool", system)
    sim.operator(f"--namespace={sim.namespace}", kubeconfig=sim.kubeconfig_for(token=bearer))

    # Pods that do not fit make the operator look at the nodes, if it may.
    sim.create(POOL)
    wait_for(lambda: sim.list("events", fields="reason=FailedScheduling"), "a pod that does not fit")
    wait_for(lambda: is_true(sim.get("workerpool", "p"), "Stalled"), "the pool to say so", 60)
    sim.add_nodes(1)
    wait_for(lambda: is_true(sim.get("workerpool", "p")), "the pool", 60)
    sim.patch("workerpool", "p", {"spec": {"ray": None, "workers": [WORKERS | {"replicas": 1}]}})
    wait_for(lambda: len(sim.list("pods")) == 2, "the pool to shrink")

    writes = sim.writes(f"system:serviceaccount:{system}:workerpool")
    assert {"pods", "services", "secrets", "workerpools/status"} <= {write.resource for write in writes}
    assert not [write for write in writes if write.code == 403]
    assert may(sim, bearer, "list", "nodes") == may(sim, bearer, "list", "pods") == read_cluster
    assert not may(sim, bearer, "create", "pods", "default")
    assert not may(sim, bearer, "get", "namespaces", "default")
    assert not may(sim, bearer, "get", "secrets", "default")
    assert not may(sim, bearer, "list", "secrets", sim.namespace)
    assert not may(sim, bearer, "patch", "workerpools", sim.namespace, "workerpool.dev")


def test_an_operator_without_a_cluster_role_gives_cached_weights_the_uid_of_their_namespace(sim, system):
    sim.add_nodes(1)
    values = f"namespaces={{{sim.namespace}}},rbac.readCluster=false,crd.install=false,replicas=0"
    helm.install(sim, system, f"--set={values}")
    kubeconfig = sim.kubeconfig_for(token=token(sim, "workerpool", system))
    sim.operator(f"--namespace={sim.namespace}", "--endpoint-image=operator", kubeconfig=kubeconfig)
    model = {"name": "m", "path": f"hf://a/b@{'0' * 40}", "runtime": "vllm", "engines": [{"name": "e"}]}
    sim.create(POOL | {"spec": {"models": [model]}})
    [engine, *_] = wait_for(lambda: sim.get("pods", "p-m-e-0-0"), "the engine", 60)["spec"]["containers"]
    uid = sim.get("namespaces", sim.namespace)["metadata"]["uid"]
    assert {mount["subPath"].split("/")[1] for mount in engine["volumeMounts"] if "subPath" in mount} == {uid}


def test_the_built_in_roles_gain_pools_but_nobody_may_write_their_status(sim, system):
    helm.install(sim, system, "--set=crd.install=false,replicas=0")
    for role, allowed in (("view", [True, False, False, False]), ("edit", [True, True, True, False])):
        sim.kubectl("create", "serviceaccount", role)
        sim.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--serviceaccount={sim.namespace}:{role}")
        bearer = token(sim, role, sim.namespace)
        asks = (("list", ""), ("create", ""), ("patch", "/scale"), ("patch", "/status"))

        def rights(bearer=bearer, asks=asks):
            return [
                may(sim, bearer, verb, f"workerpools{part}", sim.namespace, "workerpool.dev") for verb, part in asks
            ]

        wait_for(lambda allowed=allowed: rights() == allowed, f"the rights of {role}")
