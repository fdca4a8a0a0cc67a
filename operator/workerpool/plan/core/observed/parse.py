"""Reads the API server's JSON into the planner's values. Raw dictionaries stop here."""

import functools
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from workerpool.api import names
from workerpool.api.pool import Pool
from workerpool.api.quantity import amount
from workerpool.api.record import Record
from workerpool.api.schema import KIND, Json
from workerpool.api.status import Allocation, seconds
from workerpool.manifests import guard, pod_security
from workerpool.plan.core import reasons
from workerpool.plan.core.observed import drift, identity, pod_failures, pod_secrets
from workerpool.plan.core.observed.identity import Identity
from workerpool.plan.core.observed.snapshot import Amounts, Guard, Node, Owned, Problem, Unplaced, Worker
from workerpool.ports import ranges


def owner(body: Json) -> str:
    references = body["metadata"].get("ownerReferences", ())
    return next((reference["uid"] for reference in references if reference["kind"] == KIND), "")


def owned(kind: str, body: Json) -> Owned:
    meta = body["metadata"]
    return Owned(
        kind=kind,
        name=meta["name"],
        uid=meta["uid"],
        owner=owner(body),
        owners=frozenset(reference["uid"] for reference in meta.get("ownerReferences", ())),
        labels=meta.get("labels", {}),
        annotations=meta.get("annotations", {}),
        content=drift.content(body),
        managed_fields=drift.managed_fields(meta),
        generation=meta.get("generation", 0),
        created=seconds(meta["creationTimestamp"]) if "creationTimestamp" in meta else None,
        written=_last_written(meta),
        status=body.get("status", {}) if kind in ("Deployment", "HTTPRoute") else {},
    )


def _last_written(meta: Json) -> float | None:
    ours = [entry for entry in meta.get("managedFields", ()) if entry.get("manager") == names.FIELD_MANAGER]
    return max((seconds(entry["time"]) for entry in ours if entry.get("time")), default=None)


def worker(body: Json) -> Worker:
    """Reads any pod. One with damaged labels or a damaged record is not `readable`; see lifecycle/ownership.py."""
    meta = body["metadata"]
    spec = body["spec"]
    status = body.get("status", {})
    annotations = meta.get("annotations", {})
    managed = drift.managed_fields(meta) or {}
    draining_since, mislabelled = _draining(meta)

    conditions = {condition["type"]: condition for condition in status.get("conditions", ())}
    ready = conditions.get("Ready", {})
    scheduled = conditions.get("PodScheduled", {})

    node = spec.get("nodeName")
    gated = not node and bool(spec.get("schedulingGates") or status.get("nominatedNodeName"))
    main = pod_failures.container(status, names.MAIN_CONTAINER)
    started = _running_since(main)
    ended = pod_failures.ended(spec, status)
    held = host_ports(spec)

    return Worker(
        name=meta["name"],
        uid=meta["uid"],
        owner=owner(body),
        orphan=not any(reference.get("controller") for reference in meta.get("ownerReferences", ())),
        **_from_identity(identity.of(meta), meta["name"], meta["uid"], node),
        host_ports=held,
        requests=requests(spec),
        created=seconds(meta["creationTimestamp"]),
        other_metadata=drift.other_metadata(meta, managed),
        edited_images=drift.edited_images(spec, managed),
        node=node,
        ip=status.get("podIP"),
        node_ip=status.get("hostIP"),
        host_network=bool(spec.get("hostNetwork")),
        guard=_guard(meta, spec, status),
        ready_since=_since(ready, meta) if ready.get("status") == "True" else None,
        draining_since=draining_since,
        withheld=annotations.get(names.OUT_OF_ROUTING),
        mislabelled=mislabelled,
        restart_asked=names.RESTART in annotations,
        unused=names.UNUSED in annotations,
        restarts_in_place=spec.get("restartPolicy") != "Never",
        deleted_since=_deleted_since(meta),
        unplaced=None if node or gated else _unplaced(spec, scheduled, meta),
        gated=gated,
        restarts=main.get("restartCount", 0),
        placed=_since(scheduled, meta) if node else None,
        sidecars_started=_sidecars_started(status),
        initialized=_true_since(conditions.get("Initialized", {}), meta),
        started=started,
        loading=_is_loading(started, ready, meta),
        down=_is_down(main),
        stopped=_has_stopped(meta, status, node),
        ended=ended or _disrupted(conditions, meta.get("deletionTimestamp")),
        problem=pod_failures.problem(spec, status),
        busy_ports=pod_failures.busy_ports(status, held),
        secrets=pod_secrets.within_reach(spec, names.MAIN_CONTAINER),
    )


def with_identity(pod: Worker, restored: Identity) -> Worker:
    return replace(pod, **_from_identity(restored, pod.name, pod.uid, pod.node))


def _from_identity(found: Identity, name: str, uid: str, node: str | None) -> dict[str, Any]:
    """The fields of a worker that come from its labels and its record."""
    group = found.get(names.GROUP_NAME, "")
    cell = found.get(names.CELL, "")
    index = found.get(names.WORKER, "")
    cell_id = found.get(names.CELL_ID, "")

    numbered = cell.isdecimal() and index.isdecimal()
    named = numbered and name == names.pod(Pool(found.get(names.POOL, ""), ""), group, int(cell), int(index))
    read = identity.record(found)
    record = read or Record()
    return {
        "identity": found,
        "readable": bool(read and named and cell_id and found.get(names.REVISION) and found.get(names.COMPONENT)),
        "group": group,
        "cell": int(cell) if numbered else 0,
        "index": int(index) if numbered else 0,
        "component": found.get(names.COMPONENT, ""),
        "model": found.get(names.MODEL, ""),
        "generation": found.get(names.GENERATION, ""),
        "revision": found.get(names.REVISION, ""),
        "cell_id": cell_id,
        "record": record,
        "allocation": Allocation(
            worker=name,
            uid=uid,
            checksum=identity.checksum(found),
            node=node,
            start=record.start,
            count=record.count,
            ports=record.ports,
            cell_id=cell_id or None,
        ),
    }


def _draining(meta: Json) -> tuple[float | None, bool]:
    """Since when a pod drains, and whether its `serving` label or that annotation needs to be put right."""
    noted = meta.get("annotations", {}).get(names.DRAINING_SINCE)
    try:
        since = None if noted is None else seconds(noted)
    except ValueError:
        return None, True
    withheld = meta.get("annotations", {}).get(names.OUT_OF_ROUTING)
    return since, meta.get("labels", {}).get(names.SERVING) != ("false" if since or withheld else "true")


def node(body: Json, pods: Iterable[tuple[Amounts, tuple[range, ...]]]) -> Node:
    """`pods` are the requests and host ports of the pods on it that the cache does not hold."""
    free = Counter(_amounts(body.get("status", {}).get("allocatable", {})))
    taken: list[range] = []
    for used, ports in pods:
        free.subtract(used)
        taken += ports
    spec = body.get("spec", {})
    cordon = [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}] if spec.get("unschedulable") else []
    taints = [taint for taint in (*spec.get("taints", ()), *cordon) if taint["effect"] != "PreferNoSchedule"]
    return Node(body["metadata"]["name"], body["metadata"].get("labels", {}), taints, dict(free), taken)


def node_is_ready(body: Json) -> bool:
    conditions = body.get("status", {}).get("conditions", ())
    return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)


def host_ports(spec: Json) -> tuple[range, ...]:
    ports = []
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        for port in container.get("ports", ()):
            if port.get("hostPort") and port.get("protocol") != "UDP":
                ports.append(port["hostPort"])
    return ranges.joined(ports)


def requests(spec: Json) -> Amounts:
    """As the scheduler counts: containers and sidecars together, or the largest init container if that is more."""
    total: dict[str, float] = {"pods": 1} | _amounts(spec.get("overhead", {}))
    largest: dict[str, float] = {}
    for kind in ("containers", "initContainers"):
        for container in spec.get(kind, ()):
            for name, value in _amounts(container.get("resources", {}).get("requests", {})).items():
                if kind == "containers" or container.get("restartPolicy") == "Always":
                    total[name] = total.get(name, 0) + value
                else:
                    largest[name] = max(largest.get(name, 0), value)
    return total | {name: value for name, value in largest.items() if value > total.get(name, 0)}


def refusal(code: int, message: str) -> Problem | None:
    """Why the API server refused to create something, unless it may just be tried again."""
    if code == 403 and re.search("(exceeded|failed|insufficient) quota", message):
        return Problem(reasons.QUOTA_EXCEEDED, f"{message}; raise the ResourceQuota or ask for less")
    if code == 403 and "violates PodSecurity" in message:
        return Problem(reasons.POD_SECURITY, f"{message}; {pod_security.advice(message)}")
    if code in (400, 403, 404, 413, 422) or "failed calling webhook" in message:
        return Problem(reasons.REFUSED, f"{message}; correct the spec, or whatever refuses it")
    return None


def is_quota_in_use(message: str) -> bool:
    """Whether a quota refuses a pod only because of what other pods use, and would have room for it alone."""
    found = re.search(r"exceeded quota: .*requested: (\S+), used: \S+, limited: (\S+)", message)
    if not found:
        return False
    requested, limited = (dict(pair.split("=") for pair in listed.split(",")) for listed in found.groups())
    return all(amount(quantity) <= amount(limited[name]) for name, quantity in requested.items())


@functools.lru_cache(1024)
def _number(quantity: str) -> float:
    return float(amount(quantity))


def _amounts(quantities: Json) -> dict[str, float]:
    return {name: _number(quantity) for name, quantity in quantities.items()}


def _since(condition: Json, meta: Json) -> float:
    return seconds(condition.get("lastTransitionTime") or meta["creationTimestamp"])


def _running_since(container: Json) -> float | None:
    started = container.get("state", {}).get("running", {}).get("startedAt")
    return seconds(started) if started else None


def _is_down(container: Json) -> bool:
    return not {"waiting", "terminated"}.isdisjoint(container.get("state", {}))


def _guard(meta: Json, spec: Json, status: Json) -> Guard | None:
    """It goes by the pod's spec, which nobody can edit."""
    if not any(volume["name"] == guard.KEY for volume in spec.get("volumes", ())):
        return None
    annotations = meta.get("annotations", {})
    mounts = spec["containers"][0].get("volumeMounts", ())
    awaits_addresses = any(mount["name"] == guard.ANNOTATIONS for mount in mounts)
    return Guard(
        policy=annotations.get(names.ACCESS, ""),
        cell_addresses=annotations.get(names.CELL_ADDRESSES, "") if awaits_addresses else None,
        labelled=meta.get("labels", {}).get(names.GUARDED) == "true",
        down=_is_down(pod_failures.container(status, names.GUARD)),
    )


def _sidecars_started(status: Json) -> tuple[tuple[str, float], ...]:
    times = ((container["name"], _running_since(container)) for container in status.get("initContainerStatuses", ()))
    return tuple((name, time) for name, time in times if time)


def _true_since(condition: Json, meta: Json) -> float | None:
    return _since(condition, meta) if condition.get("status") == "True" else None


def _is_loading(started: float | None, ready: Json, meta: Json) -> bool:
    if started is None or ready.get("status") != "False":
        return False
    return _since(ready, meta) <= started


def _deleted_since(meta: Json) -> float | None:
    """`deletionTimestamp` is the end of the grace period."""
    deleted = meta.get("deletionTimestamp")
    if not deleted:
        return None
    grace: int = meta.get("deletionGracePeriodSeconds", 0)
    return seconds(deleted) - grace


def _has_stopped(meta: Json, status: Json, node: str | None) -> bool:
    if status.get("phase") in ("Failed", "Succeeded"):
        return True
    if not meta.get("deletionTimestamp"):
        return False
    return not node or not meta.get("deletionGracePeriodSeconds")


def _unplaced(spec: Json, scheduled: Json, meta: Json) -> Unplaced | None:
    if scheduled.get("status") != "False":
        return None
    required = spec.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    return Unplaced(
        since=_since(scheduled, meta),
        message=scheduled.get("message", ""),
        node_selector=spec.get("nodeSelector", {}),
        node_terms=required["nodeSelectorTerms"] if required else (),
        tolerations=spec.get("tolerations", ()),
    )


def _disrupted(conditions: Json, deleted: str | None) -> Problem | None:
    condition = conditions.get("DisruptionTarget", {})
    if not deleted or condition.get("status") != "True":
        return None
    reason = reasons.PREEMPTED if "Preemption" in condition.get("reason", "") else reasons.EVICTED
    return Problem(reason, f"was {reason.lower()}: {condition.get('message', '')}")
