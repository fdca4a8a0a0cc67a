"""A cluster with two real nodes, each with a kubelet, containerd and kube-proxy, and with CoreDNS."""

import contextlib
import socket
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import IO, Any

from testbed import sandbox, tools
from testbed.artifacts import images
from testbed.cluster.base import Cluster
from testbed.cluster.client import is_true
from testbed.cluster.control_plane import API_SERVICE_IP
from testbed.cluster.daemon import Daemon
from testbed.cluster.real import network, node_config
from testbed.cluster.real.network import NODES, Node

GPUS = {"nvidia.com/gpu": "8", "amd.com/gpu": "8"}
PROXY, DNS = "system:kube-proxy", "coredns"
DNS_READY_PORT = 8181
FORCE_DELETION_AFTER = timedelta(seconds=5)


class RealCluster(Cluster):
    def __init__(self, *, audit: bool = False, crds: bool = True) -> None:
        users = {PROXY: "testbed", DNS: "testbed"} | {f"system:node:{name}": "system:nodes" for name in NODES}
        super().__init__("real", network.GATEWAY, users, audit, crds)
        self.node_ips = {name: node.ip for name, node in NODES.items()}
        self._node_daemons: dict[str, Daemon] = {}

    def operator(self, *flags: str, release: str | None = None, **options: Any) -> Daemon:
        """The chart always names an image for guards, so without one the checkout's operator is given the testbed's."""
        if not release and not any(flag.partition("=")[0] in ("--image", "--endpoint-image") for flag in flags):
            flags = (*flags, f"--endpoint-image={images.IMAGE}")
        return super().operator(*flags, release=release, **options)

    def import_image(self, archive: Path) -> None:
        """Load a docker-archive into every node."""
        with ThreadPoolExecutor() as threads:
            list(threads.map(partial(self._import, archive=archive), NODES))

    def run_on_node(self, name: str, argv: Sequence[str | Path], **options: Any) -> subprocess.Popen[Any]:
        """Start a process on the node's network, with the options of Popen. It is killed when the scope ends."""
        process = subprocess.Popen(["nsenter", f"--net={NODES[name].network_namespace}", *argv], **options)
        self._started.enter_context(process)
        self._started.callback(process.kill)
        return process

    def kill_container(self, pod: str, name: str) -> None:
        """Send SIGKILL to a running container's first process, which nothing inside the container can do."""
        body = self.get("pods", pod)
        statuses = body["status"].get("initContainerStatuses", []) + body["status"]["containerStatuses"]
        (container,) = (status["containerID"].rpartition("/")[2] for status in statuses if status["name"] == name)
        self._ctr(body["spec"]["nodeName"], "tasks", "kill", "--signal=SIGKILL", container)

    def cut_off(self) -> contextlib.AbstractContextManager[None]:
        """Within the block, the operator and the test reach no pod at its own address. Services still work."""
        return network.pods_cut_off(self._plane.port)

    def _start(self) -> None:
        if any(node.network_namespace.exists() for node in NODES.values()):
            raise RuntimeError("a sandbox has room for only one real cluster, even after that has stopped")
        network.create()
        self._start_control_plane()
        for node in NODES.values():
            self._start_node(node)
        self._start_dns()
        images.write_pause_image(self.folder / "pause.tar")
        images.write_thin_image(self.folder / "thin.tar", sandbox.NO_USAGE_REPORTS)
        for name in NODES:
            self._prepare_node_for_pods(name)
        self._plane.wait_for(partial(_accepts_connections, API_SERVICE_IP, 443), "Service addresses")
        self._plane.wait_for(partial(_accepts_connections, network.GATEWAY, DNS_READY_PORT), "CoreDNS")

    def _start_node(self, node: Node) -> None:
        folder = self.folder / node.name
        node_config.write(folder, node, self._plane.kubeconfig(PROXY))
        self._node_daemons[node.name] = self._plane.spawn(
            node.name,
            [
                *("nsenter", f"--net={node.network_namespace}"),
                *("unshare", "--mount", "--uts", "--ipc", "--pid", "--mount-proc", "--fork", "--kill-child"),
                *(sys.executable, "-m", "testbed.cluster.real.node_init", node.name, folder),
                self._plane.kubeconfig(f"system:node:{node.name}"),
            ],
        )

    def _prepare_node_for_pods(self, name: str) -> None:
        self._plane.wait_for(lambda: is_true(self.get("nodes", name)), f"{name} to be ready")
        for archive in ("pause.tar", "thin.tar"):
            self._import(name, self.folder / archive)
        self.patch("nodes", name, {"status": {"capacity": GPUS, "allocatable": GPUS}}, subresource="status")
        self._plane.wait_for(lambda: not self.get("nodes", name)["spec"].get("taints"), f"{name} to lose its taints")

    def _start_dns(self) -> None:
        rbac = "rbac.authorization.k8s.io"
        header = {"apiVersion": f"{rbac}/v1", "metadata": {"name": DNS}}
        resources = ["endpoints", "endpointslices", "namespaces", "pods", "services"]
        rule = {"apiGroups": ["", "discovery.k8s.io"], "resources": resources, "verbs": ["list", "watch"]}
        role = {"apiGroup": rbac, "kind": "ClusterRole", "name": DNS}
        self.create({**header, "kind": "ClusterRole", "rules": [rule]})
        self.create(
            {**header, "kind": "ClusterRoleBinding", "roleRef": role, "subjects": [{"kind": "User", "name": DNS}]}
        )
        corefile = self.folder / "Corefile"
        corefile.write_text(f"""\
.:53 {{
    bind {network.GATEWAY}
    errors
    ready {network.GATEWAY}:{DNS_READY_PORT}
    kubernetes cluster.local in-addr.arpa {{
        kubeconfig "{self._plane.kubeconfig(DNS)}" testbed
    }}
}}
""")
        self._plane.spawn(DNS, [tools.path("coredns"), "-conf", corefile])

    def _import(self, node: str, archive: Path) -> None:
        with archive.open("rb") as stream:
            self._ctr(node, "images", "import", "-", stdin=stream)

    def _ctr(self, node: str, *args: str, stdin: IO[bytes] | None = None, check: bool = True) -> str:
        pid = self._node_daemons[node].process.pid
        enter = ["nsenter", f"--mount=/proc/{pid}/ns/mnt", f"--pid=/proc/{pid}/ns/pid_for_children"]
        argv = [*enter, "ctr", "--namespace=k8s.io", *args]
        done = subprocess.run(argv, stdin=stdin, capture_output=True, text=True, timeout=300)
        if check and done.returncode:
            raise RuntimeError(f"`ctr {' '.join(args)}` failed on {node}: {done.stderr}")
        return done.stdout

    def _remove_pods(self, namespace: str) -> None:
        # With no grace at all, a pod would vanish while its containers still held their ports.
        self.delete_all("pods", grace=1, namespace=namespace)
        # A kubelet that has begun a longer grace period does not cut it short, so the containers are killed here.
        selector = f'labels."io.kubernetes.pod.namespace"=={namespace},labels."io.cri-containerd.kind"==container'
        for node in NODES:
            containers = self._ctr(node, "containers", "list", "--quiet", selector).split()
            for container in set(containers) & set(self._ctr(node, "tasks", "list", "--quiet").split()):
                self._ctr(node, "tasks", "kill", "--signal=SIGKILL", container, check=False)  # It may have just ended.
        # What is left by now has no container, and waits on something else, such as a preStop sleep.
        for pod in self.list("pods", namespace=namespace):
            due = pod["metadata"].get("deletionTimestamp")
            if due and datetime.now(UTC) - datetime.fromisoformat(due) > FORCE_DELETION_AFTER:
                self.delete("pods", pod["metadata"]["name"], grace=0, namespace=namespace)


def _accepts_connections(host: str, port: int) -> bool:
    socket.create_connection((host, port), timeout=0.3).close()
    return True
