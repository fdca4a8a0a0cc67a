"""An admission webhook that gives each new pod a scheduling gate, as Kueue's does in a namespace that it manages."""

import contextlib
import json
import ssl
import threading
from base64 import b64encode
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from testbed.cluster.base import Cluster
from testbed.waiting import wait_for

NAME, KIND = "gating.example.com", "MutatingWebhookConfiguration"
PATCH = [{"op": "add", "path": "/spec/schedulingGates", "value": [{"name": "kueue.x-k8s.io/admission"}]}]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        patch = {"patchType": "JSONPatch", "patch": b64encode(json.dumps(PATCH).encode()).decode()}
        response = {"uid": review.pop("request")["uid"], "allowed": True, **patch}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review | {"response": response}).encode())

    def log_message(self, *_: object) -> None:
        pass


@contextlib.contextmanager
def gating_webhook(cluster: Cluster) -> Iterator[None]:
    """Gates the pods that are created in the test's namespace within the block. Nothing admits them."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cluster.folder / "apiserver.crt", cluster.folder / "apiserver.key")  # It covers 127.0.0.1.
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        authority = b64encode(cluster.ca.read_bytes()).decode()
        hook = {
            "name": NAME,
            "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}/", "caBundle": authority},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        containers = [{"name": "c", "image": "any"}]
        probe = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe"}, "spec": {"containers": containers}}
        head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": KIND, "metadata": {"name": NAME}}
        try:
            cluster.create(head | {"webhooks": [hook]})
            wait_for(lambda: "schedulingGates" in cluster.create(probe, dry_run=True)["spec"], "the webhook's gate")
            yield
        finally:
            cluster.delete(KIND, NAME)
            server.shutdown()
