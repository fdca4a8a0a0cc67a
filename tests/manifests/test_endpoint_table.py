import pytest

from tests.specs.launches import blueprint
from workerpool.api.endpoint import EndpointSpec
from workerpool.manifests.endpoint import table


@pytest.mark.parametrize(
    ("router", "hashes"), [({}, False), ({"kind": "none"}, False), ({"policy": "consistent_hash"}, True)]
)
def test_a_route_says_whether_its_routers_would_hash_a_requests_id(router, hashes):
    assert table(blueprint("vllm", router=router), EndpointSpec(), 1).routes["m"].hashes_request_id == hashes
