"""A pool that several clients share: two llama.cpp engines on the real nodes, behind two replicas of the endpoint."""

import base64
import json
import urllib.request
from collections.abc import Sequence
from pathlib import Path

from testbed.artifacts.images import IMAGE
from testbed.cluster.client import Object
from testbed.cluster.real.cluster import RealCluster
from testbed.drivers import replica
from testbed.drivers.pools import LABEL, Pool
from testbed.waiting import wait_for
from workerpool.api.guard import KEY_HEADER

NAME, MODEL = "teams", "smol"
ENGINES, SLOTS = 2, 4
PATIENCE = 300
WEIGHTS = "/weights/model.gguf"
ANY_USER = {"spec": {"securityContext": {"runAsUser": 65532}}}  # The testbed's image has no user.


def key_of(client: str) -> str:
    return f"sk-{client}"


class SharedPool:
    """Creating it starts an operator, and waits until the pool serves and its replicas hear each other."""

    def __init__(self, real: RealCluster, weights: Path, clients: Sequence[Object], context_tokens: int = 1024) -> None:
        keys = {client["name"]: base64.b64encode(key_of(client["name"]).encode()).decode() for client in clients}
        real.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "data": keys})
        self.operator = real.operator()
        endpoint = {"keysSecret": "keys", "clients": clients, "podTemplate": ANY_USER}
        self.pool = Pool(real, NAME, endpoint=endpoint, models=[_model(weights, context_tokens)])
        self.pool.settled(PATIENCE)

        self.url = f"http://{real.get('service', NAME)['spec']['clusterIP']}:8000"
        self.engine_urls = [_url(pod) for pod in self.pool.pods(component="engine").values()]
        self.engine_headers = {
            KEY_HEADER: base64.b64decode(real.get("secret", f"{NAME}-access-key")["data"]["token"]).decode()
        }
        self._real = real
        wait_for(self._replicas_are_ready, "two replicas that hear each other and know the engines", PATIENCE)
        wait_for(lambda: urllib.request.urlopen(f"{self.url}/health", timeout=5).read(), "the Service", PATIENCE)
        self.replica_urls = [f"http://{address}:8000" for address in self._replica_addresses()]

    def metrics(self, name: str, **labels: str) -> list[float]:
        """Of each replica."""
        return [replica.metric(f"http://{address}:8001", name, **labels) for address in self._replica_addresses()]

    def engine_metrics(self, name: str) -> list[float]:
        """Of each engine."""
        return [replica.metric(url, f"llamacpp:{name}") for url in self.engine_urls]

    def ask_engine(self, path: str, body: Object) -> Object:
        headers = {"Content-Type": "application/json", **self.engine_headers}
        request = urllib.request.Request(self.engine_urls[0] + path, json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request, timeout=PATIENCE) as response:
            answer: Object = json.load(response)
        return answer

    def _replica_addresses(self) -> list[str]:
        return sorted(pod["status"]["podIP"] for pod in self._real.list("pods", f"{LABEL}endpoint={NAME}"))

    def _replicas_are_ready(self) -> bool:
        return self.metrics("replicas_heard") == [1, 1] and self.metrics("engine_up") == [ENGINES, ENGINES]


def _model(weights: Path, context_tokens: int) -> Object:
    mount = {"name": "weights", "mountPath": WEIGHTS, "readOnly": True}
    volume = {"name": "weights", "hostPath": {"path": str(weights)}}
    return {
        "name": MODEL,
        "path": WEIGHTS,
        "runtime": "llamacpp",
        "image": IMAGE,
        "args": ["--parallel", str(SLOTS), "--ctx-size", str(SLOTS * context_tokens), "--threads", "1"],
        "podTemplate": {"spec": {"volumes": [volume], "containers": [{"name": "worker", "volumeMounts": [mount]}]}},
        "engines": [{"name": "engine", "replicas": ENGINES}],
    }


def _url(pod: Object) -> str:
    ports = {port.get("name"): port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
    return f"http://{pod['status']['podIP']}:{ports['http']}"
