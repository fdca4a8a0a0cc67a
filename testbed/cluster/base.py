"""What the simulated and the real cluster have in common."""

import contextlib
import functools
import itertools
import json
import os
import shlex
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import yaml

from testbed import cache, paths, sandbox, tools
from testbed.artifacts import releases
from testbed.cluster import credentials, operator_role
from testbed.cluster.client import ALL_NAMESPACES, Client, NotFound, Object, condition, is_true
from testbed.cluster.control_plane import ADMIN, OPERATOR, ControlPlane
from testbed.cluster.daemon import Daemon
from testbed.drivers.recorder import Recorder
from testbed.waiting import wait_for


@dataclass(frozen=True)
class Write:
    """One request that tried to change something, from the audit log."""

    user: str
    user_agent: str
    verb: str
    resource: str  # Such as "pods" or "workerpools/status"
    namespace: str
    name: str
    code: int
    authorized: bool  # False if no role of the user allows it


class Cluster(Client, ABC):
    """A context manager: entering starts the cluster, and leaving stops it."""

    def __init__(self, kind: str, address: str, users: Mapping[str, str], audit: bool, crds: bool) -> None:
        if not sandbox.inside():
            raise cache.Unavailable("a cluster runs only in the sandbox: call testbed.sandbox.enter() first")
        self.folder = paths.new_run_folder(kind)
        self.operators: list[Daemon] = []
        self._plane = ControlPlane(self.folder, address, users)
        self._audit = audit
        self._audit_start = 0
        self._crds = crds
        self._numbers = itertools.count(1)
        self._started = contextlib.ExitStack()  # What the current scope has to stop.
        super().__init__(self._plane.server, self._plane.ca, self._plane.tokens[ADMIN])

    def __enter__(self) -> Self:
        try:
            self._start()
            self._plane.wait_for(lambda: self.get("serviceaccounts", "default"), "the controller manager")
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    @property
    def kubeconfig(self) -> Path:
        """The administrator's kubeconfig, with `self.namespace` as its default."""
        return self._plane.kubeconfig(ADMIN, self.namespace)

    def kubeconfig_for(self, *, token: str | None = None, server: str | None = None) -> Path:
        """A kubeconfig with another identity than the operator's, or another address such as a proxy's."""
        path = self.folder / f"{next(self._numbers)}.kubeconfig"
        token = token or self._plane.tokens[OPERATOR]
        return credentials.write_kubeconfig(path, server or self.server, self.ca, token, self.namespace)

    def kubectl(
        self, *args: str | Path, input: str | None = None, check: bool = True, timeout: float = 120
    ) -> subprocess.CompletedProcess[str]:
        __tracebackhide__ = True
        flags = f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/kubectl-cache"
        argv = [str(tools.path("kubectl")), *flags, *map(str, args)]
        done = subprocess.run(argv, input=input or "", capture_output=True, text=True, timeout=timeout)
        if check and done.returncode:
            raise AssertionError(f"kubectl {shlex.join(map(str, args))} exited with {done.returncode}: {done.stderr}")
        return done

    def shell_command(self) -> str:
        """What to type in another terminal, for a shell in which kubectl, helm and workerpool reach this cluster."""
        search_path = os.pathsep.join(map(str, [Path(sys.executable).parent, tools.path("kubectl").parent, os.defpath]))
        variables = [f"{name}={os.environ[name]}" for name in ("HOME", "TERM") if name in os.environ]
        variables += [f"KUBECONFIG={self.kubeconfig}", f"PATH={search_path}"]
        # The user's own variables and start-up files may name a proxy or another cluster.
        return shlex.join(sandbox.command_from_outside(["env", "-i", *variables, "bash", "--norc"]))

    def watch(self, kind: str = "pods", labels: str = "", *, namespace: str | None = None) -> Recorder:
        return self._started.enter_context(Recorder(self, kind, labels, namespace or self.namespace))

    def install_crds(self, release: str | None = None) -> None:
        """Install the CRDs of the checkout, or of an earlier release."""
        source = releases.source(release) if release else paths.CHECKOUT
        for path in sorted((source / "crds").glob("*.yaml")):
            self._install_crd(_read_yaml(path))

    def operator(
        self,
        *flags: str,
        kubeconfig: Path | None = None,
        env: Mapping[str, str] | None = None,
        release: str | None = None,
    ) -> Daemon:
        """Install the CRDs and start `workerpool run`, by default as the user `workerpool` with the chart's role.

        With `release`, both the CRDs and the operator are those of that earlier release.
        """
        self.install_crds(release)
        environment = {"KUBECONFIG": str(kubeconfig or self.kubeconfig_for()), "PYTHONUNBUFFERED": "1", **(env or {})}
        argv = [
            str(releases.command(release) if release else Path(sys.executable).with_name("workerpool")),
            "run",
            *flags,
        ]
        operator = Daemon(argv, self.folder / f"operator-{next(self._numbers)}.log", environment)
        self.operators.append(operator)
        self._started.callback(operator.kill)
        return operator

    def writes(self, user: str | None = OPERATOR, user_agent: str = "") -> list[Write]:
        """The scope's write requests by that user (None for anyone) whose user agent starts as given."""
        if not self._audit:
            raise RuntimeError("start the cluster with audit=True to count writes")
        with self._plane.audit_log.open("rb") as log:
            log.seek(self._audit_start)
            lines = (line for line in log if line.startswith(b'{"kind"') and line.endswith(b"\n"))
            writes = [_write(json.loads(line)) for line in lines]
        return [write for write in writes if user in (None, write.user) and write.user_agent.startswith(user_agent)]

    def create_namespace(self, name: str | None = None, labels: Mapping[str, str] | None = None) -> str:
        """Make a namespace that is ready for pods, and return its name."""
        name = name or f"test-{next(self._numbers)}"
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": dict(labels or {})}})
        wait_for(lambda: self.get("serviceaccounts", "default", namespace=name), f"the service account of {name}")
        return name

    @contextlib.contextmanager
    def scope(self) -> Iterator[Self]:
        """Work in a fresh namespace. At the end, whatever was started and every new namespace is removed."""
        outer = self.namespace, self.operators, self._started, self._audit_start
        namespaces, nodes = self._names("namespaces"), self.list("nodes")
        self.namespace, self.operators, self._started = self.create_namespace(), [], contextlib.ExitStack()
        self._audit_start = self._plane.audit_log.stat().st_size if self._audit else 0
        try:
            yield self
            if self._audit:
                denied = {(write.verb, write.resource) for write in self.writes() if not write.authorized}
                assert not denied, f"the chart's role does not let the operator {sorted(denied)}"
        finally:
            started = self._started
            self.namespace, self.operators, self._started, self._audit_start = outer
            started.close()
            self._remove_namespaces(self._names("namespaces") - namespaces)
            self._restore_nodes(nodes)

    def pod_summary(self) -> str:
        """A line for each pod, saying where it is and why it is not ready."""
        return "\n".join(_describe(pod) for pod in self.list("pods", namespace=ALL_NAMESPACES)) or "no pods"

    @abstractmethod
    def _start(self) -> None: ...

    @abstractmethod
    def _remove_pods(self, namespace: str) -> None:
        """Remove the namespace's pods without their grace period. It is called repeatedly until they are gone."""

    def _stop(self) -> None:
        self._started.close()
        self.close()
        self._plane.stop()

    def _start_control_plane(self, api_flags: Sequence[str] = (), controller_flags: Sequence[str] = ()) -> None:
        self._plane.start_api_server(self, api_flags, self._audit)
        if self._crds:  # The garbage collector looks for new kinds at its start, and then only every 30 s.
            self.install_crds()
        self._plane.start_controllers(controller_flags)
        operator_role.grant(self, OPERATOR)

    def _install_crd(self, crd: Object) -> None:
        name = self.apply(crd)["metadata"]["name"]
        wait_for(lambda: is_true(self.get("crd", name), "Established"), f"the CRD {name}")
        wait_for(lambda: self.resource(crd["spec"]["names"]["plural"]), f"{name} in discovery")

    def _names(self, kind: str) -> set[str]:
        return {body["metadata"]["name"] for body in self.list(kind)}

    def _remove_namespaces(self, namespaces: set[str]) -> None:
        # Nothing new can be made in a terminating namespace. Its controller starts only 5 s later, too late for
        # the next test, so pools and pods are removed here.
        for namespace in namespaces:
            self.delete("namespaces", namespace)
        for namespace in namespaces:
            with contextlib.suppress(NotFound):
                self.delete_all("workerpools", namespace=namespace)

        def emptied() -> bool:
            pods = [pod["metadata"] for pod in self.list("pods", namespace=ALL_NAMESPACES)]
            left = [pod for pod in pods if pod["namespace"] in namespaces]
            for pod in left:
                if pod.get("finalizers"):
                    self.patch("pods", pod["name"], {"metadata": {"finalizers": None}}, namespace=pod["namespace"])
            for namespace in {pod["namespace"] for pod in left}:
                self._remove_pods(namespace)
            return not left

        wait_for(emptied, f"the pods of {', '.join(sorted(namespaces))} to go", 120)

    def _restore_nodes(self, before: Sequence[Object]) -> None:
        """Remove new nodes, and undo labels, annotations, taints and cordons on the others."""
        originals = {node["metadata"]["name"]: node for node in before}
        for node in self.list("nodes"):
            name = node["metadata"]["name"]
            if name not in originals:
                self.delete("nodes", name)
                continue
            original = originals[name]
            metadata = {
                key: dict.fromkeys(node["metadata"].get(key, {})) | original["metadata"].get(key, {})
                for key in ("labels", "annotations")
            }
            spec = {key: original["spec"].get(key) for key in ("taints", "unschedulable")}
            self.patch("nodes", name, {"metadata": metadata, "spec": spec})


@functools.cache
def _read_yaml(path: Path) -> Object:
    document: Object = yaml.load(path.read_text(), yaml.CSafeLoader)
    return document


def _write(event: Object) -> Write:
    target = event.get("objectRef", {})
    return Write(
        user=event["user"].get("username", ""),
        user_agent=event.get("userAgent", ""),
        verb=event["verb"],
        resource="/".join(filter(None, [target.get("resource"), target.get("subresource")])),
        namespace=target.get("namespace", ""),
        name=target.get("name", ""),
        code=event.get("responseStatus", {}).get("code", 0),
        authorized=event.get("annotations", {}).get("authorization.k8s.io/decision") != "forbid",
    )


def _describe(pod: Object) -> str:
    metadata, status = pod["metadata"], pod["status"]
    words = [
        f"{metadata['namespace']}/{metadata['name']}",
        pod["spec"].get("nodeName", "(no node)"),
        "Terminating" if "deletionTimestamp" in metadata else status["phase"],
        "ready" if is_true(pod) else "not ready",
        status.get("message") or condition(pod, "PodScheduled").get("message"),
    ]
    for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        state = container.get("state", {})
        if stopped := state.get("waiting") or state.get("terminated"):
            words.append(f"{container['name']}: {stopped.get('reason')} {stopped.get('message', '')}".strip())
        if container.get("restartCount"):
            words.append(f"{container['name']} restarted {container['restartCount']} times")
    return "  ".join(filter(None, words))
