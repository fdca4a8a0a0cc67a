import pytest

from tests.specs.launches import blueprint
from workerpool.api.endpoint import EndpointSpec
from workerpool.api.endpoint_table import Client, Table
from workerpool.api.pool import parse_spec
from workerpool.api.schema import SpecError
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


def test_the_table_has_the_hosts_for_media():
    hosts = ["cdn.example.com", "*.example.org", "minio.storage.svc:9000"]
    assert list(table(blueprint("vllm"), EndpointSpec(mediaHosts=hosts), 1).media_hosts) == hosts


@pytest.mark.parametrize("host", ["*", "https://example.com", "example.com/path", "a.*.com", "Example.com", "a:0"])
def test_a_host_for_media_is_only_a_name_and_a_port(host):
    with pytest.raises(SpecError, match=r"spec\.endpoint\.mediaHosts\[0\]"):
        parse_spec({"endpoint": {"mediaHosts": [host]}})


def test_a_stored_table_equals_the_one_that_was_written_or_its_version_would_never_stop_rising():
    written = table(blueprint("vllm"), EndpointSpec(), 1)
    assert "X-SMG-Error-Code" in written.wording.error_headers
    assert Table.model_validate_json(written.model_dump_json()) == written


@pytest.mark.parametrize(
    ("models", "names"),
    [
        (None, None),
        (["m"], ("org/M", "default")),
        (["org/M"], ("org/M", "default")),
        (["default"], ("default",)),
        (["help"], ("help",)),
    ],
)
def test_a_model_grants_its_aliases_and_an_alias_or_an_adapter_only_itself(models, names):
    planned = blueprint("vllm", servedName="org/M", aliases=["default"], adapters=[{"name": "help", "path": "/a"}])
    client = {"name": "batch", "priority": "Low", "models": models, "tokensPerMinute": 9, "maxRequests": 2}
    made = table(planned, EndpointSpec(keysSecret="keys", clients=[client]), 1)
    assert made.clients == {"batch": Client(priority="Low", names=names, tokens_per_minute=9, max_requests=2)}
    assert made.aliases == {"default": "org/M"}


@pytest.mark.parametrize(
    ("router", "drops"), [({}, True), ({"image": "mine:1"}, False), ({"command": ["mine"]}, False), (None, False)]
)
def test_only_the_pinned_router_is_known_to_drop_fields(router, drops):
    planned = blueprint("llamacpp", image=None, router=router, aliases=["default"])
    route = table(planned, EndpointSpec(), 1).routes["m"]
    assert ("grammar" in route.router_drops.get("/v1/chat/completions", ())) == drops
