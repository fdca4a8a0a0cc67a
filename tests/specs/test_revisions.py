"""A revision that changes restarts users' pods when they upgrade, unless the hash gets a new version and a migration.

revisions.json has the examples' names for each version, and an entry in it changes only with its example.
"""

import itertools
import json
import operator
from functools import reduce
from pathlib import Path
from types import SimpleNamespace

import pytest

from testbed.paths import CHECKOUT
from workerpool.api.pool import Pool, parse_spec
from workerpool.api.status import PoolStatus
from workerpool.cli import documents
from workerpool.plan.checks import worker_specs
from workerpool.plan.hash_migration import find_renames
from workerpool.specs.inputs import HASH_VERSION

RECORDED = json.loads(Path(__file__).with_name("revisions.json").read_text())


def examples():
    for path in sorted(CHECKOUT.glob("examples/*.yaml")):
        for document in documents.read(str(path)):
            yield path.stem, documents.blueprint(document, "default")


def migrated(running, blueprint):
    """What becomes of the labels of pods that have no version, each given as a group, a revision and a generation."""
    pods = []
    for name, revision, generation in running:
        model = blueprint.groups[name].model
        pods.append(SimpleNamespace(group=name, model=model, revision=revision, generation=generation, identity={}))
    renames = find_renames([blueprint], (), pods, PoolStatus())

    found = set()
    for pod in pods:
        revision = renames.revisions.get((pod.group, pod.revision), pod.revision)
        generation = renames.generations.get((pod.model, pod.generation), pod.generation)
        found.add((pod.group, revision, generation))
    return found


def test_the_examples_keep_their_revisions_and_generations():
    found = {}
    for example, blueprint in examples():
        for name, group in blueprint.groups.items():
            found[f"{example}/{name}"] = f"{group.revision} {group.generation}".strip()
    assert found == RECORDED[HASH_VERSION]


@pytest.mark.parametrize("version", sorted(RECORDED.keys() - {HASH_VERSION}))
def test_the_names_of_an_earlier_version_become_todays(version):
    checked = set()
    for example, blueprint in examples():
        for name, group in blueprint.groups.items():
            key = f"{example}/{name}"
            if key in RECORDED[version]:
                revision, _, generation = RECORDED[version][key].partition(" ")
                assert migrated({(name, revision, generation)}, blueprint) == {(name, group.revision, group.generation)}
                checked.add(key)
    assert checked == RECORDED[version].keys()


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
    assert labels(planned(written(edit))) == labels(planned(TERSE))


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
        assert {name for name, *_ in labels(after) - labels(before)} == restarted
        assert {name for name, *_ in labels(after) - migrated(labels(before), after)} == restarted
