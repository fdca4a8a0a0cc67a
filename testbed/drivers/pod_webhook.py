"""An admission webhook that the real API server calls for each new pod."""

import contextlib
import json
import ssl
import threading
from base64 import b64encode
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from testbed.cluster.base import Cluster
from testbed.cluster.client import Object
from testbed.waiting import wait_for

NAME = "pods.example.com"
GATE = [{"op": "add", "path": "/spec/schedulingGates", "value": [{"name": "kueue.x-k8s.io/admission"}]}]


@contextlib.contextmanager
def pod_webhook(cluster: Cluster, group: str, objection: Callable[[Object], str | None]) -> Iterator[None]:
    """Hands the AdmissionRequest for each of this group's pods to `objection`, and refuses the pod if it has one."""

    def verdict(request: Object) -> Object:
        message = objection(request)
        return {"allowed": not message, "status": {"message": message}}

    with _webhook(cluster, "ValidatingWebhookConfiguration", {"workerpool.dev/group": group}, verdict):
        yield


@contextlib.contextmanager
def gating_webhook(cluster: Cluster) -> Iterator[None]:
    """Gives every new pod a scheduling gate, as Kueue does in a namespace that it manages. Nothing admits them."""
    gated = {"allowed": True, "patchType": "JSONPatch", "patch": b64encode(json.dumps(GATE).encode()).decode()}
    with _webhook(cluster, "MutatingWebhookConfiguration", {}, lambda _: gated):
        yield


@contextlib.contextmanager
def _webhook(cluster: Cluster, kind: str, labels: Object, answer: Callable[[Object], Object]) -> Iterator[None]:
    probed = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            probed.set()
            response = {"allowed": True} if request["name"] == "probe" else answer(request)
            response = response | {"uid": request["uid"]}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(review | {"response": response}).encode())

        def log_message(self, *_: object) -> None:
            pass

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cluster.folder / "apiserver.crt", cluster.folder / "apiserver.key")  # It covers 127.0.0.1.
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        authority = b64encode(cluster.ca.read_bytes()).decode()
        hook = {
            "name": NAME,
            "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}/", "caBundle": authority},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
            "objectSelector": {"matchLabels": labels},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
        }
        containers = [{"name": "c", "image": "any"}]
        probe = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe", "labels": labels}}
        head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": NAME}}
        try:
            cluster.create(head | {"webhooks": [hook]})
            wait_for(
                lambda: cluster.create(probe | {"spec": {"containers": containers}}, dry_run=True) and probed.is_set(),
                "the API server to call the webhook",
            )
            yield
        finally:
            cluster.delete(kind, NAME)
            server.shutdown()
