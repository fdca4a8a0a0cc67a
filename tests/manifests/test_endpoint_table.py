import pytest

from tests.specs.launches import blueprint
from workerpool.api.endpoint import EndpointSpec
from workerpool.api.endpoint_table import Table
from workerpool.manifests.endpoint import table


@pytest.mark.parametrize(
    ("router", "hashes"), [({}, False), ({"kind": "none"}, False), ({"policy": "consistent_hash"}, True)]
)
def test_a_route_says_whether_its_routers_would_hash_a_requests_id(router, hashes):
    assert table(blueprint("vllm", router=router), EndpointSpec(), 1).routes["m"].hashes_request_id == hashes


@pytest.mark.parametrize(("runtime", "ignored"), [("sglang", True), ("vllm", False)])
def test_a_route_says_where_its_engines_would_ignore_an_adapter(runtime, ignored):
    route = table(blueprint(runtime), EndpointSpec(), 1).routes["m"]
    assert ("/responses" in route.ignores_adapter_at) == ignored


def test_a_stored_table_equals_the_one_that_was_written_or_its_version_would_never_stop_rising():
    written = table(blueprint("vllm"), EndpointSpec(), 1)
    assert "X-SMG-Error-Code" in written.wording.error_headers
    assert Table.model_validate_json(written.model_dump_json()) == written
