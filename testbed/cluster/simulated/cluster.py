"""A real control plane whose nodes are only objects, served by a stand-in kubelet."""

import contextlib
import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from testbed.cluster.base import Cluster
from testbed.cluster.client import ALL_NAMESPACES, Object, is_true
from testbed.cluster.control_plane import MASTERS, free_port
from testbed.cluster.simulated.network import Network
from testbed.cluster.simulated.pod_status import HOLD, HOLD_DELETION, timestamp
from testbed.cluster.simulated.server_handle import ServerHandle, control
from testbed.waiting import wait_for

KUBELET = "stand-in-kubelet"
UNREACHABLE = "node.kubernetes.io/unreachable"


class SimulatedCluster(Cluster):
    def __init__(self, *, audit: bool = False, crds: bool = True, kubernetes: Path | None = None) -> None:
        """`kubernetes` is a folder with the control plane's programs, for another version than the testbed's."""
        super().__init__("simulated", "127.0.0.1", {KUBELET: MASTERS}, audit, crds)
        self._plane.other_version = kubernetes
        self._network = Network.claim()
        self._control_port = free_port()

    def add_nodes(
        self,
        count: int,
        gpus: int = 8,
        *,
        labels: Mapping[str, str] | None = None,
        taints: Sequence[Object] = (),
        gpu_resource: str = "nvidia.com/gpu",
        resources: Mapping[str, str] | None = None,
    ) -> list[str]:
        """Add ready nodes under the first free names of sim-1, sim-2 and so on, and return the names."""
        capacity = {"cpu": "256", "memory": "2Ti", "ephemeral-storage": "10Ti", "pods": "256"}
        capacity |= ({gpu_resource: str(gpus)} if gpus else {}) | dict(resources or {})
        taken = self._names("nodes")
        numbers = itertools.islice((number for number in itertools.count(1) if f"sim-{number}" not in taken), count)
        nodes = [self.create(_node(n, self._network.node_address(n), capacity, labels or {}, taints)) for n in numbers]
        return [node["metadata"]["name"] for node in nodes]

    def remove_nodes(self, *names: str, keep_pods: bool = False) -> None:
        """Delete these nodes, or all. Their pods go at once too, which Kubernetes alone takes a minute to do."""
        removed = set(names) or self._names("nodes")
        for name in removed:
            self.delete("nodes", name)
        for pod in [] if keep_pods else self.list("pods", namespace=ALL_NAMESPACES):
            if pod["spec"].get("nodeName") in removed:
                self.delete("pods", pod["metadata"]["name"], grace=0, namespace=pod["metadata"]["namespace"])

    def set_node_ready(self, name: str, ready: bool) -> None:
        """Lose a node or get it back, with the conditions and taints that the node lifecycle controller would set."""
        self.patch("nodes", name, {"status": {"conditions": [_ready_condition(ready)]}}, subresource="status")
        taints = [taint for taint in self.get("nodes", name)["spec"].get("taints", []) if taint["key"] != UNREACHABLE]
        if not ready:
            taints.append({"key": UNREACHABLE, "effect": "NoSchedule"})
            taints.append({"key": UNREACHABLE, "effect": "NoExecute", "timeAdded": timestamp()})
        self.patch("nodes", name, {"spec": {"taints": taints}})
        pod_ready = {"type": "Ready", "status": str(ready), "lastTransitionTime": timestamp()}
        for pod in self.list("pods", fields=f"spec.nodeName={name}", namespace=ALL_NAMESPACES):
            if is_true(pod, "ContainersReady") and is_true(pod) != ready:
                with contextlib.suppress(LookupError):
                    self.patch(
                        "pods",
                        pod["metadata"]["name"],
                        {"status": {"conditions": [pod_ready]}},
                        subresource="status",
                        type="strategic",
                        namespace=pod["metadata"]["namespace"],
                    )

    def pod_server(self, pod: str, *, namespace: str | None = None) -> ServerHandle:
        """Wait until the router, engine or Ray head of that name runs, and return a handle on its answers."""

        def running() -> ServerHandle:
            uid = self.get("pods", pod, namespace=namespace)["metadata"]["uid"]
            return ServerHandle(f"http://127.0.0.1:{self._control_port}/{uid}")

        return wait_for(running, f"{pod} to run as a router, an engine or a Ray head")

    @contextlib.contextmanager
    def cut_off(self) -> Iterator[None]:
        """Within the block, packets to every pod are dropped, new pods included. The API server is still reached."""
        url = f"http://127.0.0.1:{self._control_port}/cut-off"
        control(url, cut_off=True)
        try:
            yield
        finally:
            control(url, cut_off=False)

    def hold_starts(self, *nodes: str) -> contextlib.AbstractContextManager[None]:
        """Within the block, pods bound to these nodes, or to any that exists already, stay Pending."""
        return self._annotated(HOLD, nodes)

    def hold_deletions(self, *nodes: str) -> contextlib.AbstractContextManager[None]:
        """Within the block, deleted pods on these nodes, or on any that exists already, stay Terminating."""
        return self._annotated(HOLD_DELETION, nodes)

    @contextlib.contextmanager
    def _annotated(self, annotation: str, nodes: Sequence[str]) -> Iterator[None]:
        names = set(nodes) or self._names("nodes")
        for name in names:
            self.patch("nodes", name, {"metadata": {"annotations": {annotation: "true"}}})
        try:
            yield
        finally:
            for name in names & self._names("nodes"):
                self.patch("nodes", name, {"metadata": {"annotations": {annotation: None}}})

    def _start(self) -> None:
        # No node sends heartbeats, so whatever would taint them for that is off.
        self._start_control_plane(
            [
                "--bind-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--disable-admission-plugins=TaintNodesByCondition",
            ],
            ["--controllers=*,-node-lifecycle-controller"],
        )
        kubeconfig = self._plane.kubeconfig(KUBELET)
        arguments = [str(argument) for argument in (kubeconfig, self._network.addresses, self._control_port)]
        kubelet = self._plane.spawn(KUBELET, [sys.executable, "-m", "testbed.cluster.simulated.kubelet", *arguments])
        self._plane.wait_for(lambda: "watching pods" in kubelet.log(), "the stand-in kubelet")

    def _stop(self) -> None:
        super()._stop()
        self._network.release()

    def _remove_pods(self, namespace: str) -> None:
        self.delete_all("pods", grace=0, namespace=namespace)


def _node(
    number: int, address: str, capacity: Mapping[str, str], labels: Mapping[str, str], taints: Sequence[Object]
) -> Object:
    name = f"sim-{number}"
    usual_labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {**usual_labels, **labels}},
        "spec": {"taints": list(taints)},
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "addresses": [
                {"type": "InternalIP", "address": address},
                {"type": "Hostname", "address": name},
            ],
            "conditions": [_ready_condition(True)],
        },
    }


def _ready_condition(ready: bool) -> Object:
    status, reason = ("True", "KubeletReady") if ready else ("Unknown", "NodeStatusUnknown")
    now = timestamp()
    return {"type": "Ready", "status": status, "reason": reason, "lastHeartbeatTime": now, "lastTransitionTime": now}
