"""The built image, installed by the real Helm under the chart's RBAC and the restricted Pod Security level."""

import json
import shutil
import urllib.request

import pytest
import yaml

from testbed.artifacts import operator_image
from testbed.artifacts.images import IMAGE, MODEL
from testbed.artifacts.model import is_trained
from testbed.cluster.client import is_true
from testbed.drivers import helm
from testbed.waiting import wait_for

CRD = "workerpools.workerpool.dev"
MODEL_SPEC = {
    "name": "smol",
    "runtime": "llamacpp",
    "path": MODEL,
    "image": IMAGE,
    "args": ["--ctx-size", "256", "--threads", "1"],
    "router": {"image": IMAGE},
    "engines": [{"name": "cpu"}],
}
SLEEPER = {"name": "extra", "image": IMAGE, "command": ["sleep", "infinity"], "ports": [{"name": "http"}]}

# The command loads the controller only when it runs the operator.
LIST_UNCOMPILED_MODULES = """
import os, sys, workerpool.cli.app, workerpool.controller.main
caches = [vars(module).get("__cached__") for module in list(sys.modules.values())]
print(*(path for path in caches if path and not os.path.exists(path)))
"""


@pytest.fixture
def system(real):
    """The operator's namespace."""
    real.import_image(operator_image.archive())
    namespace = real.create_namespace(labels=helm.RESTRICTED)
    yield namespace
    helm.uninstall(real, namespace)


def older_chart(folder):
    """The chart, with a CRD from before `kubectl get` had columns."""
    shutil.copytree(helm.CHART, folder)
    crd = yaml.safe_load((folder / "files" / "crd.yaml").read_text())
    del crd["spec"]["versions"][0]["additionalPrinterColumns"]
    (folder / "files" / "crd.yaml").write_text(yaml.safe_dump(crd))
    return folder


def settled(real):
    pool = real.get("workerpool", "chat")
    current = pool["status"]["observedGeneration"] == pool["metadata"]["generation"]
    return current and is_true(pool) and not is_true(pool, "Reconciling") and pool


def answer(real):
    address = real.get("service", "chat-smol")["spec"]["clusterIP"]
    question = {"role": "user", "content": "What is the capital of France?"}
    body = json.dumps({"model": "smol", "messages": [question], "max_tokens": 8, "temperature": 0}).encode()
    url = f"http://{address}:8000/v1/chat/completions"
    with urllib.request.urlopen(
        urllib.request.Request(url, body, {"Content-Type": "application/json"}), timeout=30
    ) as r:
        return json.load(r)["choices"][0]["message"]["content"]


def workers(real):
    """Each pod's UID and restart count."""
    return {
        pod["metadata"]["name"]: (pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["restartCount"])
        for pod in real.list("pods")
    }


def columns(real):
    return real.get("crd", CRD)["spec"]["versions"][0].get("additionalPrinterColumns")


def replicas(real, system):
    """The operator's pods by name."""
    return {pod["metadata"]["name"]: pod for pod in real.list("pods", namespace=system)}


def install_and_serve(real, system, chart):
    # The testbed has applied the CRD already, like a user who began with crds/.
    helm.install(real, system, "--take-ownership", "--force-conflicts", chart=chart)
    assert not columns(real)
    pool = {"apiVersion": "workerpool.dev/v1alpha1", "kind": "WorkerPool", "metadata": {"name": "chat"}}
    real.apply(pool | {"spec": {"models": [MODEL_SPEC]}})
    wait_for(lambda: settled(real), "the pool", 120)
    assert "Paris" in wait_for(lambda: answer(real), "an answer")
    for pod in real.list("pods"):
        assert pod["spec"]["initContainers"][0]["image"] == operator_image.REFERENCE

    wait_for(lambda: list(map(is_true, replicas(real, system).values())) == [True, True], "the leader and the standby")
    holder = real.get("lease", "workerpool", namespace=system)["spec"]["holderIdentity"]
    names = list(replicas(real, system))
    assert [name for name in names if holder.startswith(name)]
    command = ["python", "-c", LIST_UNCOMPILED_MODULES]
    assert real.kubectl("exec", f"--namespace={system}", min(names), "--", *command).stdout.split() == []


def upgrade_and_add_a_worker(real, system):
    old = set(replicas(real, system))
    before = workers(real)
    helm.install(real, system, "--set=portRanges={23000-23999}")
    assert columns(real)
    wait_for(lambda: old.isdisjoint(replicas(real, system)), "the old replicas to go", 90)

    real.patch("workerpool", "chat", {"spec": {"workers": [SLEEPER]}})
    allocations = wait_for(lambda: settled(real), "the new leader to add a worker", 60)["status"]["allocations"]
    assert [entry["start"] >= 23000 for entry in allocations if entry["worker"] == "chat-extra-0-0"] == [True]
    assert workers(real).items() > before.items()
    for name, pod in replicas(real, system).items():
        assert pod["status"]["containerStatuses"][0]["restartCount"] == 0
        assert "forbidden" not in real.logs(name, namespace=system).lower()
    assert not [write for write in real.writes(f"system:serviceaccount:{system}:workerpool") if write.code == 403]


@pytest.mark.skipif(not is_trained(), reason="the model could not be downloaded")
def test_a_pool_serves_through_an_install_an_upgrade_and_an_uninstall(real, system, tmp_path):
    install_and_serve(real, system, older_chart(tmp_path / "older"))
    upgrade_and_add_a_worker(real, system)
    before = workers(real)

    helm.uninstall(real, system)
    wait_for(lambda: not replicas(real, system), "the operator to go", 60)
    assert "deletionTimestamp" not in real.get("crd", CRD)["metadata"]
    assert "Paris" in answer(real)
    assert workers(real) == before
