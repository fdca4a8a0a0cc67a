import json

import jsonschema
import pytest
import yaml
from typer.testing import CliRunner

from testbed.paths import CHECKOUT
from workerpool.cli.app import app
from workerpool.controller.status_reader import is_time_field
from workerpool.manifests.crd import crd
from workerpool.plan.core.result import MAX_UNREACHABLE
from workerpool.plan.weights.state import MAX_NODES


@pytest.mark.parametrize(
    ("command", "file"),
    [
        (["crd"], "crds/workerpools.workerpool.dev.yaml"),
        (["crd"], "charts/workerpool/files/crd.yaml"),
        (["schema"], "docs/workerpool.schema.json"),
        (["schema", "--markdown"], "docs/api.md"),
    ],
)
def test_generated_files_agree_with_the_models(command, file):
    printed = CliRunner().invoke(app, command, catch_exceptions=False).stdout_bytes
    assert printed == (CHECKOUT / file).read_bytes(), "run `make generate`"


def test_no_column_has_a_value_that_the_api_server_drops_and_argo_cd_would_miss():
    columns = crd()["spec"]["versions"][0]["additionalPrinterColumns"]
    assert [column for column in columns if not all(column.values())] == []


def test_every_field_has_a_description():
    def bare(schema, path):
        for name, field in schema.get("items", schema).get("properties", {}).items():
            yield from [] if field.get("description") else [f"{path}.{name}"]
            yield from bare(field, f"{path}.{name}")

    root = crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert list(bare(root, "")) == [".apiVersion", ".kind", ".metadata"]  # Kubernetes describes these itself.


def fields(schema, path=""):
    for name, field in schema.get("items", schema).get("properties", {}).items():
        yield f"{path}.{name}", field
        yield from fields(field, f"{path}.{name}")


def test_every_list_has_a_type_and_a_bound_that_the_operator_keeps():
    root = crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    lists = {path: field for path, field in fields(root) if "items" in field}
    assert [path for path, field in lists.items() if not {"maxItems", "x-kubernetes-list-type"} <= field.keys()] == []
    assert lists[".status.unreachable"]["maxItems"] >= MAX_UNREACHABLE
    assert lists[".status.weights.nodes"]["maxItems"] >= MAX_NODES
    shortest_allocation = len('{"worker":"p-w-0-0","count":0,"ports":{}},')
    assert lists[".status.allocations"]["maxItems"] * shortest_allocation > 1536 * 1024  # etcd's limit


def test_the_times_that_the_crd_checks_are_those_that_the_operator_repairs():
    status = dict(fields(crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]))
    checked = {path for path, field in status.items() if field.get("format") == "date-time"}
    assert ".conditions.lastTransitionTime" in checked
    assert checked == {path for path in status if is_time_field(path.rpartition(".")[2])}


def test_the_editor_schema_takes_the_examples_and_finds_a_misspelt_field():
    validator = jsonschema.Draft7Validator(json.loads((CHECKOUT / "docs/workerpool.schema.json").read_text()))
    documents = [d for path in CHECKOUT.glob("examples/*.yaml") for d in yaml.safe_load_all(path.read_text())]
    pools = [document for document in documents if document["kind"] == "WorkerPool"]
    for pool in pools:
        validator.validate(pool)
    with pytest.raises(jsonschema.ValidationError, match="replica"):
        validator.validate(pools[0] | {"spec": {"replica": 2}})
