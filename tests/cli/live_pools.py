"""A pool that has long been rolled out, as values that a test can then spoil."""

import copy

from workerpool.api import names
from workerpool.api.pool import Pool, parse_spec
from workerpool.api.status import PoolStatus, timestamp
from workerpool.cli.cluster import LivePool
from workerpool.plan.checks import worker_specs
from workerpool.plan.desired import foresee
from workerpool.plan.preview import preview

POOL = Pool("p", "ns", "pool-uid")
NOW = 2e9


def ago(seconds):
    return timestamp(NOW - seconds)


def model(*engines, **fields):
    engines = list(engines or [{"name": "e"}])
    return {"name": "m", "path": "/m", "runtime": "sglang", "image": "e:1", "engines": engines, **fields}


def blueprint(spec):
    return worker_specs(POOL, parse_spec(spec))


class Settled:
    def __init__(self, spec, **status):
        planned = foresee(blueprint(spec), {}, PoolStatus.model_validate(status)).blueprint
        made = preview(planned, [range(20000, 30000)], "operator:1")
        self.pods = {
            pod["metadata"]["name"]: _running(pod)
            for pod in made
            if pod["kind"] == "Pod" and pod["metadata"]["labels"][names.COMPONENT] != names.WEIGHTS
        }
        self.spec = copy.deepcopy(spec)
        self.meta = {"name": "p", "namespace": "ns", "uid": POOL.uid, "generation": 2, "resourceVersion": "1"}
        self.meta |= {"creationTimestamp": ago(9000)}
        counts = ("desiredReplicas", "replicas", "readyReplicas", "updatedReplicas")
        self.status = {
            "observedGeneration": 2,
            "conditions": [],
            "groups": [{"name": name, **dict.fromkeys(counts, g.cells)} for name, g in planned.groups.items()],
            "allocations": [{"worker": name, "uid": name} for name in self.pods],
            **status,
        }
        self.condition("Ready", "Serving").edited(3600)

    @property
    def live(self):
        return LivePool({"metadata": self.meta, "spec": self.spec, "status": self.status}, [*self.pods.values()], NOW)

    def condition(self, kind, reason, message="", since=3600, status="True"):
        entry = {"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": ago(since)}
        self.status["conditions"] = [*(c for c in self.status["conditions"] if c["type"] != kind), entry]
        return self

    def edited(self, seconds_ago):
        self.meta["managedFields"] = [{"time": ago(seconds_ago), "fieldsV1": {"f:spec": {}}}]
        return self

    def annotate(self, pod, key, value):
        self.pods[pod]["metadata"]["annotations"][key] = value
        return self

    def ready_for(self, pod, seconds, restarts=0):
        self.pods[pod]["status"] |= _ready(seconds, restarts)
        return self


def _ready(seconds, restarts):
    ready = {"type": "Ready", "status": str(seconds is not None), "lastTransitionTime": ago(seconds or 0)}
    container = {"name": "worker", "restartCount": restarts, "state": {"running": {}}}
    return {"conditions": [ready], "containerStatuses": [container]}


def _running(pod):
    pod["metadata"] |= {"uid": pod["metadata"]["name"], "creationTimestamp": ago(3600)}
    pod["spec"]["nodeName"] = "n1"
    return pod | {"status": {"phase": "Running", "podIP": "10.0.0.1", **_ready(3600, 0)}}
