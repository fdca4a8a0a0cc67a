"""A handle on one WorkerPool in a test cluster, which looks at it as a user would."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable

from testbed.cluster.client import ALL_NAMESPACES, Client, Object, condition, is_true
from testbed.waiting import wait_for

LABEL = "workerpool.dev/"


def workers(name: str = "w", replicas: int = 1, ports: int = 1, **fields: object) -> Object:
    """An entry of `spec.workers` whose block is `ports` wide."""
    runs = [{"name": "http"}, {"name": "mesh", "count": ports - 1}][: min(ports, 2)]
    return {"name": name, "image": "example/worker:1", "replicas": replicas, "ports": runs, **fields}


class Pool:
    """Creating the handle applies the pool."""

    def __init__(self, cluster: Client, name: str = "pool", namespace: str | None = None, **spec: object) -> None:
        self.cluster, self.name, self.namespace = cluster, name, namespace or cluster.namespace
        self.spec: Object = copy.deepcopy(spec)
        self.apply()

    def apply(self, **changes: object) -> None:
        """Applies `self.spec`, which the caller may have edited."""
        self.spec |= copy.deepcopy(changes)
        head = {"apiVersion": "workerpool.dev/v1alpha1", "kind": "WorkerPool", "metadata": {"name": self.name}}
        self.cluster.apply({**head, "spec": self.spec}, namespace=self.namespace)

    def delete(self) -> None:
        self.cluster.delete("workerpools", self.name, namespace=self.namespace)

    def get(self) -> Object:
        return self.cluster.get("workerpools", self.name, namespace=self.namespace)

    def status(self) -> Object:
        status: Object = self.get()["status"]
        return status

    def pods(self, **labels: object) -> dict[str, Object]:
        """The pool's pods by name. `labels` are those of the operator, without their prefix."""
        selector = ",".join(f"{LABEL}{key}={value}" for key, value in {"pool": self.name, **labels}.items())
        return {pod["metadata"]["name"]: pod for pod in self.cluster.list("pods", selector, namespace=self.namespace)}

    def uids(self, **labels: object) -> dict[str, str]:
        return {name: pod["metadata"]["uid"] for name, pod in self.pods(**labels).items()}

    def events(self, reason: str) -> list[str]:
        """The message of each event with this reason, as often as it has happened."""
        fields = f"involvedObject.name={self.name},reason={reason}"
        messages = []
        for event in self.cluster.list("events", fields=fields, namespace=self.namespace):
            messages += [event["message"]] * event["count"]
        return messages

    def until(self, check: Callable[[Object], object], what: str, timeout: float = 60) -> Object:
        """Waits for a status of the latest spec that passes the check, and returns it."""

        def checked() -> Object:
            body = self.get()
            status: Object = body["status"]
            current = status["observedGeneration"] == body["metadata"]["generation"]
            assert current and check(body), [(c["type"], c["reason"], c["message"]) for c in status["conditions"]]
            return status

        return wait_for(checked, f"{self.name} to be {what}", timeout)

    def settled(self, timeout: float = 60) -> Object:
        """Waits until the pool is ready, nothing is under way, and its status describes exactly its pods."""

        def done(body: Object) -> bool:
            quiet = is_true(body) and not is_true(body, "Reconciling") and not is_true(body, "Stalled")
            return quiet and self.describes_pods(body["status"])

        return self.until(done, "settled", timeout)

    def stalled(self, reason: str, timeout: float = 60) -> str:
        """Waits for `Stalled` with this reason, and returns its message."""
        status = self.until(lambda body: condition(body, "Stalled")["reason"] == reason, reason, timeout)
        return str(condition({"status": status}, "Stalled")["message"])

    def describes_pods(self, status: Object) -> bool:
        pods = self.pods()
        allocations = {entry["worker"]: entry for entry in status["allocations"]}
        return allocations.keys() == pods.keys() and all(
            _describes(allocations[name], pod) for name, pod in pods.items()
        )


def host_ports(pod: Object) -> list[int]:
    containers = pod["spec"]["containers"]
    return [port["hostPort"] for container in containers for port in container.get("ports", ()) if "hostPort" in port]


def collisions(cluster: Client) -> list[tuple[str, int]]:
    """Each node and port that more than one pod holds."""
    pods: Iterable[Object] = cluster.list("pods", namespace=ALL_NAMESPACES)
    held = Counter((pod["spec"].get("nodeName"), port) for pod in pods for port in host_ports(pod))
    return [(node, port) for (node, port), holders in held.items() if node and holders > 1]


def _describes(allocation: Object, pod: Object) -> bool:
    start, held = allocation.get("start", 0), set(host_ports(pod))
    numbers = {*range(start, start + allocation["count"]), *allocation["ports"].values()}
    staying = "deletionTimestamp" not in pod["metadata"]
    return staying and allocation.get("node") == pod["spec"].get("nodeName") and (numbers <= held or not held)
