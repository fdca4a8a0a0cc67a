from functools import partial

import pytest
import yaml

from testbed import paths
from testbed.artifacts import releases
from testbed.cluster.client import is_true
from testbed.cluster.simulated.cluster import SimulatedCluster
from testbed.drivers import argo_health, helm
from testbed.waiting import wait_for

GITOPS = paths.CHECKOUT / "examples" / "gitops"
PREREQUISITES, OVERLAY = (GITOPS / "kustomize" / name for name in ("prerequisites", "overlay"))
BOTH_SIDES = pytest.mark.parametrize("side", ["--server-side=false", "--server-side=true"], ids=["client", "server"])
POOL = """
apiVersion: workerpool.dev/v1alpha1
kind: WorkerPool
metadata: {name: rl}
spec:
  podTemplate: {spec: {tolerations: [{operator: Exists}]}}
  workers:
    - name: reward
      image: example/reward:1
      replicas: 2
      workersPerCell: 2
      stableAddresses: true
      command: [serve, --port, "$(ports.http)"]
      resources: {requests: {cpu: 500m}, limits: {cpu: 1, memory: 1024Mi}}
      ports: [{name: http}, {name: mesh, count: 3}]
"""


@pytest.fixture(scope="module")
def empty_cluster():
    """A cluster of its own, where the CRD may come and go."""
    with SimulatedCluster(crds=False) as cluster:
        yield cluster


def health(sim):
    return argo_health.assess(sim.get("workerpool", "rl"))[0]


def assert_no_diff(cluster, manifests, side):
    diff = cluster.kubectl("diff", side, "-f", "-", input=manifests, check=False)
    assert (diff.returncode, diff.stdout, diff.stderr) == (0, "", "")


@BOTH_SIDES
@pytest.mark.parametrize("tool", ["helm", "kustomize"])
def test_the_operators_manifests_show_no_diff_once_applied(empty_cluster, tool, side):
    if tool == "helm":
        namespace = empty_cluster.create_namespace(labels={"pod-security.kubernetes.io/warn": "restricted"})
        manifests = helm.template(f"--namespace={namespace}", "--set=metrics.dashboard.enabled=true")
    else:
        manifests = "---\n".join(empty_cluster.kubectl("kustomize", each).stdout for each in (PREREQUISITES, OVERLAY))
        namespace = "workerpool-system"
    assert empty_cluster.kubectl("apply", side, "-f", "-", input=manifests).stderr == ""
    wait_for(lambda: len(empty_cluster.list("pods", namespace=namespace)) == 2, "the replicas to be admitted")

    assert_no_diff(empty_cluster, manifests, side)

    # A namespace takes seconds to go, and has nothing to compare.
    rest = yaml.safe_dump_all(body for body in yaml.safe_load_all(manifests) if body and body["kind"] != "Namespace")
    empty_cluster.kubectl("delete", "--cascade=foreground", "-f", "-", input=rest)


def test_deleting_the_overlay_leaves_every_pool_also_after_an_upgrade_from_one_that_held_the_crd(empty_cluster):
    cluster, first_overlay = empty_cluster, releases.source(releases.RELEASES[0]) / OVERLAY.relative_to(paths.CHECKOUT)
    cluster.kubectl("apply", "--server-side", "-k", first_overlay)
    namespaces = [cluster.create_namespace(), "workerpool-system"]
    for namespace in namespaces:
        apply = partial(cluster.kubectl, "apply", f"--namespace={namespace}", "-f", "-", input=POOL)
        wait_for(apply, "the CRD to be served")

    for folder in (PREREQUISITES, OVERLAY):
        cluster.kubectl("apply", "--server-side", "-k", folder)
    cluster.kubectl("delete", "--cascade=foreground", "-k", OVERLAY)

    assert not cluster.list("deployments", namespace="workerpool-system")
    for namespace in namespaces:
        assert "deletionTimestamp" not in cluster.get("workerpool", "rl", namespace=namespace)["metadata"]
    cluster.kubectl("delete", "crd", "workerpools.workerpool.dev")


@BOTH_SIDES
def test_a_running_pool_shows_no_diff(sim, side):
    sim.add_nodes(2)
    sim.operator()
    sim.kubectl("apply", side, "-f", "-", input=POOL)
    wait_for(lambda: health(sim) == "Healthy", "the pool")
    assert_no_diff(sim, POOL, side)
    assert sim.get("workerpool", "rl")["spec"] == yaml.safe_load(POOL)["spec"] | {"replicas": 1}  # The CRD's default


def test_argo_reads_the_status_that_the_operator_writes(sim):
    sim.add_nodes(2)
    sim.kubectl("apply", "-f", "-", input=POOL)
    assert health(sim) == "Progressing"
    with sim.hold_starts():
        sim.operator()
        wait_for(lambda: is_true(sim.get("workerpool", "rl"), "Reconciling"), "the operator")
        assert health(sim) == "Progressing"
    for edit, expected in (
        ({}, "Healthy"),
        ({"env": [{"name": "PORT", "value": "$(ports.misspelt)"}]}, "Degraded"),
        ({"env": None, "suspend": True}, "Suspended"),
        ({"suspend": False, "replicas": 0}, "Healthy"),
    ):
        sim.patch("workerpool", "rl", {"spec": edit})
        wait_for(lambda expected=expected: health(sim) == expected, f"the pool to be {expected}")


def test_a_pool_restored_from_a_backup_comes_up_without_its_status(sim):
    sim.add_nodes(2)
    sim.operator()
    sim.kubectl("apply", "-f", "-", input=POOL)
    wait_for(lambda: health(sim) == "Healthy", "the pool")
    backup = sim.get("workerpool", "rl")
    for key in ("uid", "resourceVersion"):
        del backup["metadata"][key]

    # The restore does not wait for the old pods, which still have the names that the new ones need.
    with sim.hold_deletions():
        sim.delete("workerpool", "rl")
        restored = sim.create(backup)
        assert "allocations" not in restored.get("status", {})
        wait_for(lambda: sim.get("workerpool", "rl")["status"]["conditions"], "the operator to see the restored pool")
    wait_for(lambda: health(sim) == "Healthy", "the restored pool", 60)

    pods = sim.list("pods")
    assert [pod["metadata"]["ownerReferences"][0]["uid"] for pod in pods] == [restored["metadata"]["uid"]] * 4
    allocations = sim.get("workerpool", "rl")["status"]["allocations"]
    assert {entry["worker"] for entry in allocations} == {pod["metadata"]["name"] for pod in pods}
