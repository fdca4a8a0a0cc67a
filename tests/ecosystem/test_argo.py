"""The real Argo CD syncs examples/gitops from a Git repository onto simulated nodes.

Those run no container, so the operator is a process with the service account that Argo CD has installed.
"""

import shutil

import pytest
import yaml

from testbed import paths
from testbed.cluster.client import condition
from testbed.cluster.simulated.cluster import SimulatedCluster
from testbed.drivers import argo
from testbed.drivers.argo import PATIENCE
from testbed.drivers.command import BIN, Command
from testbed.waiting import wait_for
from workerpool.api.endpoint_table import Comparison, Demand, Results

POOLS = "examples/gitops/pools"
SYSTEM = "workerpool-system"

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def cluster():
    with SimulatedCluster(audit=True, crds=False) as cluster, argo.running(cluster):
        cluster.add_nodes(2)
        cluster.namespace = "inference"
        yield cluster


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for part in ("charts", POOLS):
        shutil.copytree(paths.CHECKOUT / part, folder / part)
    repository = argo.Repository(folder)
    repository.commit()
    return repository


@pytest.fixture(scope="module")
def applications(cluster, repository):
    """The pools come first, so that their first sync finds no CRD."""
    pools = argo.Application(cluster, repository, example("argocd/pools.yaml"))
    wait_for(lambda: pools.status()["operationState"]["retryCount"], "a first try to fail", PATIENCE)
    operator = argo.Application(cluster, repository, example("argocd/operator.yaml"))
    operator.synced("Healthy")

    token = cluster.kubectl("create", "token", "workerpool", f"--namespace={SYSTEM}").stdout.strip()
    cluster.operator("--endpoint-image=example/workerpool:1", kubeconfig=cluster.kubeconfig_for(token=token))
    pools.synced("Healthy")
    return operator, pools


@pytest.fixture
def pools(applications):
    return applications[1]


def example(name):
    return yaml.safe_load((paths.CHECKOUT / "examples" / "gitops" / name).read_text())


def commit_pool(repository, spec=None, **model):
    """Commits the example's pool with these changes to its spec and its model."""
    pool = example("pools/chat.yaml")
    pool["spec"] |= spec or {}
    pool["spec"]["models"][0] |= model
    (repository.folder / POOLS / "chat.yaml").write_text(yaml.safe_dump(pool))
    repository.commit()


def engines(cluster):
    return {pod["metadata"]["uid"] for pod in cluster.list("pods", "workerpool.dev/component=engine")}


def endpoint(cluster):
    replica = min(pod["metadata"]["name"] for pod in cluster.list("pods", "workerpool.dev/endpoint=chat"))
    return cluster.pod_server(replica)


def message(status):
    [pool] = [resource for resource in status["resources"] if resource["kind"] == "WorkerPool"]
    return pool["health"]["message"]


def test_the_chart_and_a_pool_are_installed_and_stay_synced(cluster, applications):
    for application in applications:
        assert len(application.synced("Healthy")["history"]) == 1
    assert len(engines(cluster)) == 2


def test_a_restart_is_no_drift_and_undo_warns_of_the_next_sync(cluster, repository, pools):
    commit_pool(repository, args=["--context-length=4096"])
    syncs = pools.synced("Healthy")["history"]
    before = engines(cluster)
    workerpool = Command(cluster.kubeconfig)

    workerpool("restart", "chat")
    wait_for(lambda: engines(cluster).isdisjoint(before), "new engines", PATIENCE)
    assert pools.synced("Healthy")["history"] == syncs

    done = workerpool.run(BIN / "workerpool", "undo", "chat")
    assert "Argo CD" in done.stdout + done.stderr
    wait_for(lambda: "args" in cluster.get("workerpool", "chat")["spec"]["models"][0], "the next sync", PATIENCE)
    pools.synced("Healthy")


def test_a_canary_that_is_rolled_back_is_degraded_until_its_commit_is_reverted(cluster, repository, pools):
    commit_pool(repository, {"endpoint": {}}, canary={})
    pools.synced("Healthy")
    before = engines(cluster)

    commit_pool(repository, {"endpoint": {}}, canary={}, path="Qwen/Bad")
    pools.synced("Progressing")
    replica = endpoint(cluster)
    route = wait_for(lambda: replica.table()["routes"]["qwen"]["canary"], "the canary's share", PATIENCE)
    counted = Comparison(stable=Results(requests=900), canary=Results(requests=100, errors=20))
    replica.set(traffic={"comparisons": {route["release"]: counted.model_dump()}})
    assert "20.0% of requests failed" in message(pools.synced("Degraded"))

    repository.git("revert", "--no-edit", "HEAD")
    pools.synced("Healthy")
    assert len(engines(cluster) & before) == 1  # The other gave its room to the canary.


def test_a_model_that_sleeps_and_wakes_stays_synced_and_healthy(cluster, repository, pools):
    autoscale = {"min": 0, "max": 2, "idleSeconds": 5, "coldStartSeconds": 5}
    commit_pool(repository, {"endpoint": {}}, engines=[{"name": "main", "gpus": 1, "autoscale": autoscale}])
    before = pools.synced("Healthy")

    def scaling():
        return condition(cluster.get("workerpool", "chat"), "Scaling")["reason"]

    wait_for(lambda: scaling() == "Asleep", "the model to sleep", PATIENCE)
    with cluster.hold_starts():
        endpoint(cluster).set(traffic={"demand": {"qwen": Demand(in_flight=1, held=1, arrivals=1).model_dump()}})
        wait_for(lambda: scaling() == "Waking", "the model to wake", PATIENCE)
        pools.synced("Healthy")
    wait_for(lambda: scaling() == "Steady", "the model to be awake", PATIENCE)

    after = pools.synced("Healthy")
    assert after["history"] == before["history"]
    assert after["health"]["lastTransitionTime"] == before["health"]["lastTransitionTime"]


def test_a_commit_that_the_api_server_refuses_does_not_hold_up_the_next(cluster, repository, pools):
    commit_pool(repository, args=["--port=1"])
    pools.refresh()
    wait_for(lambda: "--port" in pools.status()["operationState"]["message"], "the refusal", PATIENCE)

    commit_pool(repository, {"suspend": True})
    pools.synced("Suspended", timeout=60)  # The retries of the first commit would take a quarter of an hour.
    assert cluster.list("pods", "workerpool.dev/pool") == []


def test_deleting_the_operator_keeps_the_pool_and_pruning_the_pool_leaves_nothing(cluster, repository, pools):
    commit_pool(repository, {"endpoint": {}})
    pools.synced("Healthy")
    before = engines(cluster)

    cascade = {"metadata": {"finalizers": ["resources-finalizer.argocd.argoproj.io"]}}
    cluster.patch("applications", "workerpool", cascade, namespace=argo.NAMESPACE)
    cluster.delete("applications", "workerpool", namespace=argo.NAMESPACE)
    wait_for(lambda: not cluster.find("applications", "workerpool", namespace=argo.NAMESPACE), "its end", PATIENCE)
    assert cluster.list("deployments", namespace=SYSTEM) == []
    assert "deletionTimestamp" not in cluster.get("crd", "workerpools.workerpool.dev")["metadata"]
    assert engines(cluster) == before

    (repository.folder / POOLS / "kustomization.yaml").write_text("resources: [namespace.yaml]\n")
    repository.commit()
    pools.synced("Healthy")
    kinds = ("workerpools", "pods", "services", "deployments", "secrets", "pdb", "controllerrevisions")
    wait_for(lambda: not [kind for kind in kinds if cluster.list(kind)], "all of the pool to go", PATIENCE)
    assert cluster.get("namespace", "inference")["status"]["phase"] == "Active"
