"""A revision that changes restarts users' pods when they upgrade. revisions.json changes only with the examples."""

import itertools
import json
import operator
from functools import reduce
from pathlib import Path

import pytest

from testbed.paths import CHECKOUT
from workerpool.api.pool import Pool, parse_spec
from workerpool.cli import documents
from workerpool.plan.checks import worker_specs
from workerpool.specs.revisions import as_running


def test_the_examples_keep_their_revisions_and_generations():
    found = {
        f"{path.stem}/{name}": f"{group.revision} {group.generation}".strip()
        for path in sorted(CHECKOUT.glob("examples/*.yaml"))
        for document in documents.read(str(path))
        for name, group in documents.blueprint(document, "default").groups.items()
    }
    assert found == json.loads(Path(__file__).with_name("revisions.json").read_text())


@pytest.mark.parametrize(
    ("edit", "restarts"),
    [
        ({"replicas": 5, "scaling": "Pool", "rollout": {"maxUnavailable": 2, "drainSeconds": 1}}, False),
        ({"args": [], "env": []}, False),
        ({"image": "i:2"}, True),
        ({"gpus": 1}, True),
        ({"ports": [{"name": "http"}]}, True),
        ({"podTemplate": {"metadata": {"annotations": {"restarted": "today"}}}}, True),
    ],
)
def test_only_what_shapes_a_pod_changes_its_revision(edit, restarts):
    def revision(**fields):
        spec = parse_spec({"workers": [{"name": "w", "image": "i:1", **fields}]})
        return worker_specs(Pool("p", "ns"), spec).groups["w"].revision

    assert (revision(**edit) != revision()) == restarts


ENGINE = {"name": "e"}
MODEL = {"name": "m", "path": "/m", "runtime": "vllm", "image": "i:1", "engines": [ENGINE], "sessionServer": {}}
SPLIT = MODEL | {"name": "pd", "engines": [{"name": "p", "role": "prefill"}, {"name": "d", "role": "decode"}]}
WORKER = {"name": "w", "image": "i:1", "ports": [{"name": "a"}], "gang": {"scheduler": "Kueue"}, "env": [{"name": "V"}]}
TERSE = {"models": [MODEL, SPLIT], "ray": {"image": "r:1", "head": {}}, "workers": [WORKER]}
# Where in TERSE, and which default is written out there.
DEFAULTS = [
    ((), {"network": "Host"}),
    ((), {"gpuResource": "nvidia.com/gpu"}),
    (("models", 0), {"network": "Host", "servedName": "m"}),
    (("models", 0), {"router": {"kind": "vllm", "registration": "Operator"}}),
    (("models", 0, "engines", 0), {"nodes": 1}),
    (("models", 0, "engines", 0), {"role": "regular", "gpus": 0, "stableAddresses": False, "command": []}),
    (("models", 0, "sessionServer"), {"config": {}}),
    (("models", 1), {"kvTransfer": "nixl"}),
    (("ray",), {"auth": {"enabled": True}}),
    (("ray", "head"), {"gpus": 0}),
    (("workers", 0), {"workersPerCell": 1}),
    (("workers", 0, "gang"), {"queue": "default"}),
    (("workers", 0, "ports", 0), {"count": 1, "scope": "worker", "offsetByCell": False}),
]
EMPTY = [
    (("workers", 0), {"podTemplate": {"metadata": {"labels": {}}, "spec": {}}, "resources": {"limits": {}}}),
    (("workers", 0, "env", 0), {"value": ""}),
    (("workers", 0, "ports", 0), {"count": 1}),
]


def written(*edits):
    spec = json.loads(json.dumps(TERSE))
    for path, fields in edits:
        reduce(operator.getitem, path, spec).update(fields)
    return spec


def planned(spec):
    return worker_specs(Pool("p", "ns"), parse_spec(spec))


def labels(blueprint):
    return {(name, group.revision, group.generation) for name, group in blueprint.groups.items()}


@pytest.mark.parametrize("edit", DEFAULTS + EMPTY, ids=str)
def test_writing_a_default_out_or_leaving_it_out_restarts_nothing(edit):
    terse, wordy = planned(TERSE), planned(written(edit))
    assert labels(as_running(wordy, labels(terse))) == labels(terse)
    assert labels(as_running(terse, labels(wordy))) == labels(wordy)
    assert labels(terse) == labels(wordy) or "kvTransfer" in edit[1]


@pytest.mark.parametrize(
    ("edit", "restarted"),
    [
        ((("workers", 0), {"network": "Pod"}), {"w"}),
        ((("workers", 0, "gang"), {"queue": "other"}), {"w"}),
        ((("workers", 0), {"podTemplate": {"spec": {"volumes": None}}}), {"w"}),
        ((("models", 0), {"servedName": "n"}), {"m-e"}),
        ((("models", 0, "engines", 0), {"nodes": 2}), {"m-e"}),
        ((("models", 0), {"router": {"kind": "sglang"}}), {"m-router"}),
        ((("models", 1), {"kvTransfer": "mooncake"}), {"pd-p", "pd-d", "pd-router"}),
        ((("ray",), {"auth": {"enabled": False}}), {"ray-head"}),
    ],
)
def test_a_real_change_is_one_in_both_directions(edit, restarted):
    for before, after in itertools.permutations([planned(TERSE), planned(written(edit))]):
        assert {name for name, *_ in labels(as_running(after, labels(before))) - labels(before)} == restarted
