"""Runs Argo CD's application controller and repository server beside a cluster, with a local Git repository."""

import contextlib
import os
import secrets
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

from testbed import paths, tools
from testbed.artifacts import ecosystem
from testbed.cluster.base import Cluster
from testbed.cluster.client import Object
from testbed.cluster.control_plane import free_port
from testbed.cluster.daemon import Daemon
from testbed.drivers.foreign_kinds import foreign_crd
from testbed.waiting import wait_for

NAMESPACE = "argocd"
HEALTH_CHECK = paths.CHECKOUT / "examples" / "gitops" / "argocd" / "health" / "health.lua"
PATIENCE = 180


class Repository:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.url = folder.as_uri()
        self.git("init", "--initial-branch=main")

    def git(self, *args: str) -> str:
        settings = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgSign=false")
        return subprocess.check_output(["git", "-C", self.folder, *settings, *args], text=True).strip()

    def commit(self) -> None:
        self.git("add", "--all")
        self.git("commit", "--no-verify", "--message=Edit")


class Application:
    """Creating the handle applies the manifest, with the repository as its source."""

    def __init__(self, cluster: Cluster, repository: Repository, manifest: Object) -> None:
        self._cluster = cluster
        self._repository = repository
        self._name = manifest["metadata"]["name"]
        manifest["spec"]["source"]["repoURL"] = repository.url
        cluster.apply(manifest)

    def status(self) -> Object:
        status: Object = self._cluster.get("applications", self._name, namespace=NAMESPACE)["status"]
        return status

    def refresh(self) -> None:
        """Has Argo CD compare Git with the cluster now, as a webhook would, and waits until it has."""
        annotation = "argocd.argoproj.io/refresh"
        patch = {"metadata": {"annotations": {annotation: "normal"}}}
        self._cluster.patch("applications", self._name, patch, namespace=NAMESPACE)

        def done() -> bool:
            metadata = self._cluster.get("applications", self._name, namespace=NAMESPACE)["metadata"]
            return annotation not in metadata.get("annotations", {})

        wait_for(done, f"Argo CD to refresh {self._name}", PATIENCE)

    def synced(self, health: str, timeout: float = PATIENCE) -> Object:
        """Waits until the newest commit is synced with this health, and returns the status."""
        commit = self._repository.git("rev-parse", "HEAD")
        self.refresh()

        def reached() -> Object:
            status = self.status()
            found = status["sync"].get("revision"), status["sync"]["status"], status["health"]["status"]
            operation = status.get("operationState", {})
            story = found, status.get("conditions"), operation.get("message"), status.get("resources")
            assert found == (commit, "Synced", health) and operation.get("phase") == "Succeeded", story
            return status

        return wait_for(reached, f"{self._name} to be synced and {health}", timeout)


@contextlib.contextmanager
def running(cluster: Cluster) -> Iterator[None]:
    """Argo CD has its default settings and our health check. It manages the cluster as `in-cluster`."""
    _install(cluster)
    programs = ecosystem.programs()
    home = cluster.folder / "argocd"
    home.mkdir()
    redis_port = free_port()
    repo_port = free_port()
    environment = {
        "ARGOCD_ASK_PASS_SOCK": f"/run/argocd-{repo_port}.sock",
        "ARGOCD_FAKE_IN_CLUSTER": "true",  # `in-cluster` is then what KUBECONFIG names.
        "ARGOCD_GPG_ENABLED": "false",
        "ARGOCD_PLUGINSOCKFILEPATH": str(home),
        "HOME": str(home),
        "KUBECONFIG": str(cluster.kubeconfig),
        "PATH": f"{tools.path('helm').parent}:{os.environ['PATH']}",
        "TMPDIR": str(home),
    }

    def component(name: str, *flags: str) -> Daemon:
        argv = [str(programs / "argocd"), f"--redis=127.0.0.1:{redis_port}", f"--metrics-port={free_port()}", *flags]
        return Daemon(argv, cluster.folder / f"{name}.log", environment | {"ARGOCD_BINARY_NAME": name})

    redis = [str(programs / "redis-server"), "--bind", "127.0.0.1", "--port", str(redis_port), "--dir", str(home)]
    with Daemon(redis, cluster.folder / "redis.log"), component("argocd-repo-server", f"--port={repo_port}") as server:

        def listening() -> bool:
            server.check()
            socket.create_connection(("127.0.0.1", repo_port)).close()
            return True

        wait_for(listening, "Argo CD's repository server", PATIENCE)
        flags = f"--namespace={NAMESPACE}", f"--repo-server=127.0.0.1:{repo_port}", "--persist-resource-health"
        with component("argocd-application-controller", *flags):
            yield


def _install(cluster: Cluster) -> None:
    for kind in ("Application", "AppProject"):
        foreign_crd(cluster, "argoproj.io", "v1alpha1", kind)
    cluster.create_namespace(NAMESPACE)

    def create(api_version: str, kind: str, name: str, **content: object) -> None:
        metadata = {"name": name, "namespace": NAMESPACE, "labels": {"app.kubernetes.io/part-of": "argocd"}}
        cluster.create({"apiVersion": api_version, "kind": kind, "metadata": metadata, **content})

    health = {"resource.customizations.health.workerpool.dev_WorkerPool": HEALTH_CHECK.read_text()}
    create("v1", "ConfigMap", "argocd-cm", data=health)
    create("v1", "Secret", "argocd-secret", stringData={"server.secretkey": secrets.token_hex()})
    anything = {
        "sourceRepos": ["*"],
        "destinations": [{"server": "*", "namespace": "*"}],
        "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
    }
    create("argoproj.io/v1alpha1", "AppProject", "default", spec=anything)
