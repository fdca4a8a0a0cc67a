"""Field sets in the form that the API server writes. tests/control_plane/test_object_drift.py edits real ones."""

import pytest

from workerpool.plan.core.observed import drift, parse

META = {"name": "d", "uid": "u", "labels": {"workerpool.dev/pool": "p"}}
CONTAINER = {"name": "c", "image": "ours", "args": ["-v"], "resources": {"limits": {"cpu": 0.5}}, "stdin": False}
MANIFEST = {"kind": "Deployment", "metadata": META, "spec": {"containers": [CONTAINER]}}
STORED = {"name": "c", "image": "ours", "args": ["-v"], "resources": {"limits": {"cpu": "500m"}}, "tty": True}
FIELDS = {".": {}, "f:name": {}, "f:image": {}, "f:args": {}, "f:resources": {"f:limits": {"f:cpu": {}}}}
FIELDS |= {"f:stdin": {}}  # An apply is credited with a false that the API server does not store.


def without(fields, name):
    return {key: value for key, value in fields.items() if key != name}


@pytest.mark.parametrize(
    ("containers", "fields", "intact"),
    [
        pytest.param([STORED], FIELDS, True, id="defaults and normalised quantities"),
        pytest.param([{"name": "sidecar"}, STORED | {"image": "mirror/ours"}], FIELDS, True, id="admission's changes"),
        pytest.param([STORED | {"image": "theirs"}], without(FIELDS, "f:image"), False, id="an edit"),
        pytest.param([STORED], without(FIELDS, "f:image"), True, id="an edit that was reverted"),
        pytest.param([STORED | {"args": ["-v", "-x"]}], without(FIELDS, "f:args"), False, id="a longer list"),
        pytest.param([without(STORED, "args")], without(FIELDS, "f:args"), False, id="a removal"),
        pytest.param([STORED | {"name": "other"}], FIELDS, False, id="another item"),
    ],
)
def test_an_object_has_drifted_only_if_someone_changed_what_the_operator_set(containers, fields, intact):
    ours = {"f:spec": {"f:containers": {'k:{"name":"c"}': fields}}}
    meta = META | {"managedFields": [{"manager": "workerpool", "operation": "Apply", "fieldsV1": ours}]}
    found = parse.owned("Deployment", {"metadata": meta, "spec": {"containers": containers}})
    assert drift.matches(found, MANIFEST) == intact
