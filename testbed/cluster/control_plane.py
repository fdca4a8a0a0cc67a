"""Runs etcd, kube-apiserver, kube-scheduler and kube-controller-manager."""

import itertools
import json
import shutil
import socket
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from testbed import tools
from testbed.cluster import credentials
from testbed.cluster.client import ApiError, Client
from testbed.cluster.daemon import Daemon
from testbed.waiting import wait_for

T = TypeVar("T")

ADMIN, OPERATOR = "admin", "workerpool"
SCHEDULER, CONTROLLERS = "system:kube-scheduler", "system:kube-controller-manager"
MASTERS = "system:masters"
# The API server shares out its capacity by group, and an installed operator is in this one.
SERVICE_ACCOUNTS = "system:serviceaccounts"
SERVICE_RANGE, API_SERVICE_IP = "10.78.0.0/16", "10.78.0.1"
START_SECONDS = 120
# At their default rates, a benchmark would measure the scheduler's and the controllers' throttles.
CLIENT_FLAGS = ("--leader-elect=false", "--secure-port=0", "--kube-api-qps=2000", "--kube-api-burst=4000")
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]}],
}

# Below the ephemeral range, where an outgoing connection could take a port between choosing and binding it.
_candidate_ports = itertools.count(6443)


def free_port() -> int:
    while True:
        port = next(_candidate_ports)
        with socket.socket() as probe:
            try:
                probe.bind(("", port))
            except OSError:
                continue
            return port


class ControlPlane:
    """The cluster's other daemons are started through it too, so that a wait ends as soon as any of them has died."""

    def __init__(self, folder: Path, address: str, users: Mapping[str, str]) -> None:
        self.folder = folder
        self.ca = folder / "ca.crt"
        self.audit_log = folder / "audit.log"
        self._address = address
        self.port = free_port()
        self.server = f"https://{address}:{self.port}"
        self.other_version: Path | None = None  # A folder with Kubernetes' programs, in place of the testbed's.
        self._daemons: list[Daemon] = []
        self._etcd_data = tempfile.mkdtemp(prefix="etcd-", dir="/run")
        credentials.write_certificates(folder, ["127.0.0.1", address, API_SERVICE_IP])
        own_users = {ADMIN: MASTERS, OPERATOR: SERVICE_ACCOUNTS, SCHEDULER: "testbed", CONTROLLERS: "testbed"}
        self.tokens = credentials.write_tokens(folder / "tokens.csv", {**own_users, **users})

    def kubeconfig(self, user: str, namespace: str = "default") -> Path:
        path = self.folder / f"{user.replace(':', '-')}.{namespace}.kubeconfig"
        return credentials.write_kubeconfig(path, self.server, self.ca, self.tokens[user], namespace)

    def spawn(self, name: str, argv: Sequence[str | Path]) -> Daemon:
        self._daemons.append(Daemon(argv, self.folder / f"{name}.log"))
        return self._daemons[-1]

    def wait_for(self, condition: Callable[[], T | None], what: str) -> T:
        def checked() -> T | None:
            for daemon in self._daemons:
                daemon.check()
            try:
                return condition()
            except ApiError as error:
                raise ConnectionError(error) from error

        return wait_for(checked, f"{what} (logs are in {self.folder})", START_SECONDS)

    def start_api_server(self, client: Client, flags: Sequence[str], audit: bool) -> None:
        etcd_port = free_port()
        etcd, peer = f"http://127.0.0.1:{etcd_port}", f"http://127.0.0.1:{free_port()}"
        self._run(
            "etcd",
            f"--data-dir={self._etcd_data}",
            "--unsafe-no-fsync",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--heartbeat-interval=20",  # A lone member still waits out an election before it serves.
            "--election-timeout=200",
        )
        if audit:
            (self.folder / "audit-policy.json").write_text(json.dumps(AUDIT_POLICY))
            policy = f"--audit-policy-file={self.folder}/audit-policy.json"
            flags = [*flags, policy, f"--audit-log-path={self.audit_log}", "--audit-log-maxsize=10000"]
        self._run(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--advertise-address={self._address}",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.folder}/apiserver.crt",
            f"--tls-private-key-file={self.folder}/apiserver.key",
            f"--token-auth-file={self.folder}/tokens.csv",
            "--authorization-mode=Node,RBAC",
            "--allow-privileged",
            "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
            f"--service-account-key-file={self.folder}/service-accounts.key",
            f"--service-account-signing-key-file={self.folder}/service-accounts.key",
            f"--service-cluster-ip-range={SERVICE_RANGE}",
            "--kubelet-preferred-address-types=InternalIP",
            "--delete-collection-workers=8",
            *flags,
        )
        self.wait_for(lambda: client.request_bytes("GET", "/readyz"), "the API server")

    def start_controllers(self, flags: Sequence[str]) -> None:
        self._run("kube-scheduler", f"--kubeconfig={self.kubeconfig(SCHEDULER)}", *CLIENT_FLAGS)
        self._run(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig(CONTROLLERS)}",
            "--use-service-account-credentials",
            f"--root-ca-file={self.ca}",
            f"--service-account-private-key-file={self.folder}/service-accounts.key",
            f"--flex-volume-plugin-dir={self.folder}/volume-plugins",  # It would create one under /usr.
            *CLIENT_FLAGS,
            *flags,
        )

    def stop(self) -> None:
        # Nothing here holds state worth a graceful stop, which takes the API server up to a minute.
        while self._daemons:
            self._daemons.pop().kill()
        shutil.rmtree(self._etcd_data, ignore_errors=True)

    def _run(self, program: str, *flags: str) -> None:
        if self.other_version and program.startswith("kube-"):
            self.spawn(program, [self.other_version / program, *flags])
        else:
            self.spawn(program, [tools.path(program), *flags])
