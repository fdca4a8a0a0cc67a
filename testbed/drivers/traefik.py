"""Runs Traefik beside a cluster with its default settings, for Ingresses and for the Gateway API."""

import http.client
import socket
import ssl

import trustme

from testbed.artifacts import ecosystem
from testbed.cluster.base import Cluster
from testbed.cluster.client import Object
from testbed.cluster.control_plane import free_port
from testbed.cluster.daemon import Daemon
from testbed.drivers.foreign_kinds import ANY_OBJECT, foreign_crd

GATEWAY_API = "gateway.networking.k8s.io"
DOMAIN = "example.com"
TLS_SECRET = "tls"
SILENCE_SECONDS = 300


class Traefik(Daemon):
    """It has one entry point for HTTP and one for HTTPS. The Secret TLS_SECRET is valid for any name in DOMAIN."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._http_port = free_port()
        self._https_port = free_port()
        self._tls = ssl.create_default_context()
        self._create_certificate()
        _install_gateway_api(cluster)
        argv = [
            str(ecosystem.programs() / "traefik"),
            "--global.checkNewVersion=false",
            "--global.sendAnonymousUsage=false",
            "--log.level=INFO",
            f"--entryPoints.web.address=127.0.0.1:{self._http_port}",
            f"--entryPoints.websecure.address=127.0.0.1:{self._https_port}",
            "--providers.kubernetesIngress",
            "--providers.kubernetesGateway",
        ]
        super().__init__(argv, cluster.folder / "traefik.log", {"KUBECONFIG": str(cluster.kubeconfig)})

    def apply_gateway(self, name: str, routes_from: str) -> None:
        """A Gateway for HTTPS in the cluster's current namespace. `routes_from` is `Same` or `All` namespaces."""
        listener = {
            "name": "https",
            "port": self._https_port,
            "protocol": "HTTPS",
            "tls": {"mode": "Terminate", "certificateRefs": [{"group": "", "kind": "Secret", "name": TLS_SECRET}]},
            "allowedRoutes": {"namespaces": {"from": routes_from}},
        }
        spec = {"gatewayClassName": "traefik", "listeners": [listener]}
        head = {"apiVersion": f"{GATEWAY_API}/v1", "kind": "Gateway", "metadata": {"name": name}}
        self._cluster.apply({**head, "spec": spec})

    def connect(self, host: str, tls: bool = True) -> http.client.HTTPConnection:
        """A connection as if DNS gave Traefik's address for the host. It checks the certificate."""
        self.check()
        port = self._https_port if tls else self._http_port
        plain = socket.create_connection(("127.0.0.1", port), SILENCE_SECONDS)
        connection = http.client.HTTPConnection(host)
        connection.auto_open = False
        connection.sock = self._tls.wrap_socket(plain, server_hostname=host) if tls else plain
        return connection

    def _create_certificate(self) -> None:
        authority = trustme.CA()
        authority.configure_trust(self._tls)
        issued = authority.issue_cert(f"*.{DOMAIN}")
        data = {
            "tls.crt": issued.cert_chain_pems[0].bytes().decode(),
            "tls.key": issued.private_key_pem.bytes().decode(),
        }
        head = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": TLS_SECRET}}
        self._cluster.create({**head, "type": "kubernetes.io/tls", "stringData": data})


def _install_gateway_api(cluster: Cluster) -> None:
    """The kinds that Traefik watches. An HTTPRoute gets the defaults that the specification gives it."""
    parent = _with_defaults(group=GATEWAY_API, kind="Gateway")
    backend = _with_defaults(group="", kind="Service", weight=1)
    matches = _list(ANY_OBJECT) | {"default": [{"path": {"type": "PathPrefix", "value": "/"}}]}
    rule = ANY_OBJECT | {"properties": {"matches": matches, "backendRefs": _list(backend)}}
    route = ANY_OBJECT | {"properties": {"parentRefs": _list(parent), "rules": _list(rule)}}

    foreign_crd(cluster, GATEWAY_API, "v1", "HTTPRoute", status=True, spec_schema=route)
    foreign_crd(cluster, GATEWAY_API, "v1", "GatewayClass", plural="gatewayclasses", scope="Cluster", status=True)
    foreign_crd(cluster, GATEWAY_API, "v1", "BackendTLSPolicy", plural="backendtlspolicies", status=True)
    foreign_crd(cluster, GATEWAY_API, "v1beta1", "ReferenceGrant")
    for kind in ("Gateway", "GRPCRoute", "TLSRoute"):
        foreign_crd(cluster, GATEWAY_API, "v1", kind, status=True)

    head = {"apiVersion": f"{GATEWAY_API}/v1", "kind": "GatewayClass", "metadata": {"name": "traefik"}}
    cluster.apply({**head, "spec": {"controllerName": "traefik.io/gateway-controller"}})


def _with_defaults(**defaults: str | int) -> Object:
    properties = {}
    for name, default in defaults.items():
        properties[name] = {"type": "string" if isinstance(default, str) else "integer", "default": default}
    return ANY_OBJECT | {"properties": properties}


def _list(items: Object) -> Object:
    return {"type": "array", "items": items}
