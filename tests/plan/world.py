"""A toy world for the pure planner: nodes, a clock, and objects that are plain values.

Every pass also checks the plan's deadline: until it has come, a pass that is shown nothing new must decide the same.
"""

import itertools
import json

from workerpool.api import names
from workerpool.api.downloads import Namespace
from workerpool.api.pool import Pool, parse_spec
from workerpool.api.status import PoolStatus, timestamp
from workerpool.controller.cache import Cache
from workerpool.controller.context import OperatorContext, Options
from workerpool.kube.store import identify
from workerpool.plan.checks import worker_specs
from workerpool.plan.core.actions import (
    Annotate,
    Apply,
    Create,
    Delete,
    DeleteObject,
    RecordEvent,
    RestoreMetadata,
    SetDraining,
    SetOutOfRouting,
)
from workerpool.plan.core.observed import parse
from workerpool.plan.core.observed.snapshot import Node, Problem, Snapshot, Unknown
from workerpool.plan.core.requests import (
    AwaitIdle,
    DryRunPod,
    EndpointState,
    ListNodes,
    RouterState,
    SyncEndpoint,
    SyncRouter,
)
from workerpool.plan.core.routing.routers import can_serve
from workerpool.plan.core.spec import read_spec
from workerpool.plan.pool import plan_pool
from workerpool.plan.weights.requests import ReadNamespace

GPU = "nvidia.com/gpu"


def copied(body):
    return json.loads(json.dumps(body))


class World:
    def __init__(self, nodes=4, gpus=8, ports=range(20000, 22000)):
        self.nodes, self.gpus, self.ports = [f"n{i}" for i in range(nodes)], gpus, ports
        self.now, self.pods, self.pools, self.stored = 1e9, {}, {}, {}
        self.wanted = {}  # by name, like `pools`, which holds the last valid blueprint of each
        self.objects = {}  # Services and PodDisruptionBudgets, by kind and name
        self.news = []  # watch events that the operator has yet to get
        self.log = []  # what was done: (verb, pod)
        self.graces = {}  # the grace period that each pod was deleted with
        self.events = []
        self.held = {}  # the engines in each router, by its UID
        self.table = None  # what the endpoint's replicas were last sent
        self.busy = set()  # engines with requests in flight
        self.starts = lambda pod: True
        self.refused = set()  # groups whose pods the API server would not take
        self.cut_off_since = None  # when routers and engines stopped answering the operator
        self._parsed = {}  # by resource version
        self._numbers = itertools.count(1)
        self.restart()

    def restart(self):
        self.shared = OperatorContext(Options([self.ports]), None, Cache(lambda *_: None, lambda _: None), None)
        self.cache = self.shared.cache.pods
        for uid, status in self.stored.items():
            self.shared.set_status(uid, status)
        self.reports, self.news, self.last_passes = {}, [], {}
        for pod in self.pods.values():
            self.cache.note(pod)

    def apply(self, name="p", **spec):
        pool = self.pools[name].pool if name in self.pools else Pool(name, "ns", f"pool-{next(self._numbers)}")
        last_valid = self.shared.statuses.get(pool.uid, PoolStatus()).last_valid_spec
        self.wanted[name] = wanted = read_spec(spec, last_valid, lambda spec: worker_specs(pool, parse_spec(spec)))
        self.pools[name] = wanted.blueprint or self.pools[name]

    def remove(self, name):
        uid = self.pools.pop(name).pool.uid
        self.stored.pop(uid, None)
        self.shared.set_status(uid, None)
        self.objects = {key: body for key, body in self.objects.items() if parse.owner(body) != uid}
        for pod in [pod for pod in self.pods.values() if parse.owner(pod) == uid]:
            self.delete(pod["metadata"]["name"])

    def status(self, name="p"):
        return self.shared.statuses.get(self.pools[name].pool.uid, PoolStatus())

    def workers(self, **fields):
        every = (self._read(pod) for _, pod in sorted(self.pods.items()))
        return [worker for worker in every if all(getattr(worker, key) == value for key, value in fields.items())]

    def in_table(self, state="Serving"):
        """The names of the engines that the endpoint has in this state."""
        groups = [group for service in self.table.services.values() for group in service.groups]
        return sorted(engine.name for group in groups for engine in group.engines if engine.state == state)

    def reconcile(self, name="p", store=True):
        wanted, pool = self.wanted[name], self.pools[name].pool
        uid, status = pool.uid, self.status(name)
        stored, reports = self.stored.get(uid, PoolStatus()), self.reports.get(uid, {})
        every = (parse.owned(kind, body) for (kind, _), body in self.objects.items())
        objects = [found for found in every if found.owner == uid or not found.owners]
        workers = self.cache.owned_by(uid)
        snapshot = Snapshot(pool, 1, self.now, self.shared.cluster, status, stored, workers, objects, reports=reports)
        plan = self._plan(wanted, snapshot)
        self.shared.set_status(uid, plan.status)
        if store:
            self.stored[uid] = self.shared.statuses[uid]
        for action in plan.actions:
            self._do(action)
        self.reports[uid] = {request: self._answer(request) for request in plan.requests}

    def _plan(self, wanted, snapshot):
        """Until its deadline, the same snapshot must give the same plan. That is checked every few seconds."""
        shown = wanted, list(self.cache), snapshot.objects, snapshot.reports, snapshot.status, snapshot.stored
        shown += (snapshot.cluster.placements(snapshot.pool.uid),)
        last_shown, last = self.last_passes.get(snapshot.pool.uid, (None, None))
        asleep = last and not last.actions and self.now < last.wake_at and shown == last_shown
        plan = last if asleep and int(self.now) % 7 else plan_pool(wanted, snapshot)
        if asleep:
            assert (plan.actions, plan.requests, plan.status) == ([], last.requests, last.status)
        self.last_passes[snapshot.pool.uid] = shown, plan
        return plan

    def step(self):
        """One second in which everything does its work."""
        self.now += 1
        self.run_nodes()
        self.deliver()
        for name in self.pools:
            self.reconcile(name)

    def run(self, seconds, always=lambda: True):
        for _ in range(seconds):
            self.step()
            assert always(), self.log

    def settle(self, always=lambda: True, seconds=400):
        for _ in range(seconds):
            self.run(1, always)
            statuses = [self.status(name) for name in self.pools]
            if all(
                s.condition("Ready") and not (s.condition("Reconciling") or s.condition("Stalled")) for s in statuses
            ):
                return
        raise AssertionError([status.conditions for status in statuses])

    def deliver(self, count=None):
        for kind, pod in self.news[:count]:
            self.cache.forget(*identify(pod)) if kind == "DELETED" else self.cache.note(pod)
        del self.news[:count]

    def relist(self):
        """After a broken watch: what exists is told again, and nothing is said of what went."""
        self.news = [(None, copied(pod)) for pod in self.pods.values()]

    def sweep(self):
        self.cache.prune(None, {pod["metadata"]["uid"] for pod in self.pods.values()}, next(self._numbers))

    def delete(self, name):
        self.pods[name]["metadata"].setdefault("deletionTimestamp", timestamp(self.now + 30))
        self.pods[name]["metadata"]["deletionGracePeriodSeconds"] = 30
        return self.changed(self.pods[name])

    def changed(self, pod, kind="MODIFIED"):
        pod["metadata"]["resourceVersion"] = next(self._numbers)
        self.news.append((kind, copied(pod)))
        return pod

    def run_nodes(self):
        for name, pod in list(self.pods.items()):
            if "deletionTimestamp" in pod["metadata"]:
                self.changed(self.pods.pop(name), "DELETED")
            elif "nodeName" not in pod["spec"]:
                self._schedule(pod)
            elif "phase" not in pod["status"] or pod["status"]["phase"] == "Running":
                self._set(pod, "Ready", self._is_ready(pod), phase="Running", podIP=pod["spec"]["nodeName"])

    def _read(self, pod):
        version = pod["metadata"]["resourceVersion"]
        if version not in self._parsed:
            self._parsed[version] = parse.worker(pod)
        return self._parsed[version]

    def _is_ready(self, pod):
        worker = self._read(pod)
        empty = worker.record.admin in ("sglang", "vllm") and not can_serve(
            e.role for e in self.held.get(worker.uid, ())
        )
        return self.starts(pod) and not empty

    def _set(self, pod, kind, holds, **status):
        old = pod["status"].get("conditions", [{}])[0]
        if (old.get("type"), old.get("status")) != (kind, str(holds)):
            condition = {"type": kind, "status": str(holds), "lastTransitionTime": timestamp(self.now)}
            pod["status"] = {"conditions": [condition], **status}
            self.changed(pod)

    def _schedule(self, pod):
        """Like the real one, it knows only the ports that are declared, and spreads pods out."""

        def ports(pod):
            return {port.get("hostPort") for port in pod["spec"]["containers"][0].get("ports", ())} - {None}

        def gpus(pods):
            return sum(parse.requests(pod["spec"]).get(GPU, 0) for pod in pods)

        on = {node: [p for p in self.pods.values() if p["spec"].get("nodeName") == node] for node in self.nodes}
        fits = [n for n in on if gpus([pod, *on[n]]) <= self.gpus and not any(ports(pod) & ports(p) for p in on[n])]
        if fits:
            pod["spec"]["nodeName"] = min(fits, key=lambda node: len(on[node]))
        self._set(pod, "PodScheduled", bool(fits))

    def _do(self, action):
        match action:
            case Create():
                for manifest in action.pods:
                    if (name := manifest["metadata"]["name"]) in self.pods:
                        return self.cache.note(self.pods[name])
                    pod = self.pods[name] = copied(manifest) | {"status": {}}
                    pod["metadata"] |= {"uid": f"pod-{next(self._numbers)}", "creationTimestamp": timestamp(self.now)}
                    resources = pod["spec"]["containers"][0].setdefault("resources", {})
                    resources["requests"] = resources.get("limits", {})
                    self.cache.note(self.changed(pod, "ADDED"))
                    self.log.append(("create", name))
            case Delete() | SetDraining():
                for worker in action.workers:
                    self._touch(action, worker)
            case SetOutOfRouting(worker) | RestoreMetadata(worker):
                self._touch(action, worker)
            case Annotate(worker, values):
                self._touch(RestoreMetadata(worker, {("annotations", key): values[key] for key in values}), worker)
            case RecordEvent():
                self.events.append(action.reason)
            case Apply(manifest):
                meta = manifest["metadata"] | {"uid": f"object-{next(self._numbers)}"}
                self.objects[manifest["kind"], meta["name"]] = manifest | {"metadata": meta}
            case DeleteObject(found):
                del self.objects[found.kind, found.name]
            case _:
                raise AssertionError(f"the toy world cannot carry out {action}")
        return None

    def _touch(self, action, worker):
        pod = self.pods.get(worker.name)
        if not pod or pod["metadata"]["uid"] != worker.uid:
            self.cache.forget(("ns", worker.name), worker.uid)
        elif isinstance(action, Delete):
            self.cache.note(self.delete(worker.name))
            self.log.append(("delete", worker.name))
            self.graces[worker.name] = action.grace
        elif isinstance(action, RestoreMetadata):
            for (kind, key), value in action.values.items():
                patched = pod["metadata"][kind] | {key: value}
                pod["metadata"][kind] = {name: text for name, text in patched.items() if text is not None}
            self.cache.note(self.changed(pod))
        elif isinstance(action, SetOutOfRouting):
            pod["metadata"]["annotations"][names.OUT_OF_ROUTING] = action.reason
            pod["metadata"]["labels"][names.SERVING] = "false" if action.reason or worker.draining_since else "true"
            self.cache.note(self.changed(pod))
            self.log.append(("withhold" if action.reason else "admit", worker.name))
        else:
            pod["metadata"]["annotations"][names.DRAINING_SINCE] = action.since
            pod["metadata"]["labels"][names.SERVING] = "false" if action.since or worker.withheld else "true"
            self.cache.note(self.changed(pod))
            self.log.append(("drain" if action.since else "undrain", worker.name))

    def _answer(self, request):
        match request:
            case SyncRouter() | SyncEndpoint() | AwaitIdle() if self.cut_off_since:
                return Unknown("does not answer", self.cut_off_since)
            case SyncRouter():
                self.held[request.uid] = request.engines
                return RouterState(frozenset(engine.url for engine in request.engines))
            case SyncEndpoint():
                self.table = request.table
                return EndpointState(request.table, request.deployment_status)
            case AwaitIdle():
                return request.uid not in self.busy
            case DryRunPod():
                return (Problem("Refused", request.group),) if request.group in self.refused else ()
            case ReadNamespace():
                return Namespace("ns-uid", 1)
            case ListNodes():
                return tuple(
                    Node(node, {}, (), {GPU: self.gpus, "pods": 110, "cpu": 128, "memory": 2**40})
                    for node in self.nodes
                )
        return None
