"""Each label, annotation and field that the operator has set on an object is deleted or changed, one at a time.

The API server's own record of who set what (`managedFields`) gives the list, so a new field is covered by itself. The
commit picks a sample of the edits; `make test-faults` makes them all. Secrets are not watched: see test_pod_drift.py.
"""

import json
import os
import random
import time

import pytest

from testbed import seed
from testbed.cluster.client import ApiError
from testbed.drivers.foreign_kinds import foreign_crd
from testbed.drivers.pools import Pool, workers
from testbed.waiting import wait_for
from tests.control_plane.test_object_drift import HASH, assert_at_rest
from workerpool.controller.repeated_writes import FREE_REPEATS, REPEAT_SECONDS

SAMPLE = None if os.environ.get("WORKERPOOL_ALL_FAULTS") else 15  # for each kind
KINDS = ("pods", "services", "pdb", "podgroups", "deployments", "configmaps", "ingresses")
TEMPLATE = {  # No Volcano runs here, so its pods go to the default scheduler.
    "metadata": {"labels": {"team": "a"}, "annotations": {"note": "b"}},
    "spec": {"schedulerName": "default-scheduler"},
}
SPEC = {
    "models": [
        {"name": "m", "path": "/m", "runtime": "sglang", "image": "e:1", "engines": [{"name": "e", "nodes": 2}]}
    ],
    "endpoint": {"host": "chat.example.com", "keysSecret": "keys"},
    "ray": {"image": "ray:1"},
    "workers": [workers(workersPerCell=2, stableAddresses=True, gang={"scheduler": "Volcano"}, podTemplate=TEMPLATE)],
}


def owned_paths(fields, path=()):
    """A step of a path is a field's name, or the keys of a list's item."""
    for name, inner in fields.items():
        if name[:2] in ("f:", "k:"):
            step = name[2:] if name.startswith("f:") else json.loads(name[2:])
            yield (*path, step), not inner.keys() - {"."}
            yield from owned_paths(inner, (*path, step))


def locate(body, path):
    """The JSON pointer and the value at a path."""
    pointer = ""
    for step in path:
        if isinstance(step, dict):
            step = next((index for index, item in enumerate(body) if step.items() <= item.items()), len(body))
        pointer, body = f"{pointer}/{str(step).replace('/', '~1')}", body[step]
    return pointer, body


def changed(value):
    if isinstance(value, bool):
        return not value
    return value + {int: 1, str: "1"}[type(value)] if isinstance(value, int | str) else None


class Target:
    def __init__(self, sim, kind, body):
        self.sim, self.kind, self.name = sim, kind, body["metadata"]["name"]
        if kind != "pods":  # Until its first repair, the record also credits the operator with Kubernetes' defaults.
            sim.patch(kind, self.name, {"metadata": {"annotations": {HASH: None}}})
            wait_for(lambda: sim.get(kind, self.name)["metadata"]["annotations"][HASH], "the first repair", 60)
            body = sim.get(kind, self.name)
        entries = (entry for entry in body["metadata"]["managedFields"] if entry["manager"] == "workerpool")
        self.paths = [found for entry in entries for found in owned_paths(entry["fieldsV1"])]
        self.original = self.values(body)

    def values(self, body):
        return [body["metadata"]["uid"], *(locate(body, path)[1] for path, is_leaf in self.paths if is_leaf)]

    def is_intact(self):
        assert self.values(self.sim.get(self.kind, self.name)) == self.original
        return True

    def edit(self, path, operation):
        """Returns the patch that undoes the edit, or None if the API server refuses it or it changes nothing."""
        before = self.sim.get(self.kind, self.name)
        pointer, value = locate(before, path)
        if operation == "replace" and changed(value) is None:
            return None
        try:
            after = self.sim.patch(self.kind, self.name, [{"op": operation, "path": pointer, "value": changed(value)}])
        except ApiError as error:
            assert error.status in (400, 403, 422), error
            return None
        made = after["metadata"]["resourceVersion"] != before["metadata"]["resourceVersion"]
        return [{"op": "add", "path": pointer, "value": value}] if made else None


@pytest.mark.timeout(300 if SAMPLE else 1800)
def test_each_edit_is_undone_or_reported_and_restarts_no_pod(sim):
    foreign_crd(sim, "scheduling.volcano.sh", "v1beta1", "PodGroup")
    sim.add_nodes(2)
    sim.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": {"team": "k" * 32}})
    sim.operator("--endpoint-image=example/workerpool:1")
    pool = Pool(sim, **SPEC)
    pool.settled()
    pods, shuffle = pool.uids(), random.Random(seed.current()).shuffle
    for kind in KINDS:
        targets = [Target(sim, kind, body) for body in sim.list(kind, "workerpool.dev/pool=pool")]
        edits = [(each, path, op) for each in targets for path, _ in each.paths for op in ("remove", "replace")]
        shuffle(edits)
        made = 0
        for target, path, operation in edits:
            if made == SAMPLE or not (undo := target.edit(path, operation)):
                continue
            made += 1
            if kind == "pods" and path[0] == "spec":
                assert f"pod {target.name} " in pool.stalled("PodEdited")
                sim.patch(kind, target.name, undo)
                pool.settled()
            wait_for(target.is_intact, f"the {operation} of {path} in {target.name} to be undone", 60)
            if made % (FREE_REPEATS - 2) == 0:  # Without a pause, the operator would take this for a fight.
                time.sleep(REPEAT_SECONDS * 1.5)
        print(f"{kind}: {made} edits")
        assert made
    pool.settled()
    assert_at_rest(sim)
    assert pool.uids() == pods
