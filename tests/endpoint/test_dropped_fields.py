"""The fields that the table says a router drops are ones that the real router does drop."""

import json

import pytest

from tests.endpoint import real_routers
from tests.endpoint.servers import Router
from workerpool.specs.routers import ROUTERS

BODIES = {
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "Hello"}], "temperature": 0.5},
    "/v1/embeddings": {"input": "Hello", "dimensions": 8},
    "/v1/responses": {"input": "Hello", "temperature": 0.5},
}


@pytest.mark.parametrize("kind", real_routers.KINDS)
def test_each_listed_field_is_accepted_and_never_reaches_the_engine(kind, tmp_path):
    with (
        Router() as engine,
        real_routers.serving(kind, tmp_path, [engine], "--health-check-interval-secs=600") as (_, url),
    ):
        for by_path in ROUTERS[kind].drops.values():
            for path, fields in by_path.items():
                status, _ = real_routers.post(url + path, {"model": "m", **BODIES[path], **dict.fromkeys(fields, 1)})
                arrived = json.loads([request for request in engine.requests if request.path == path][-1].body)
                assert status == 200
                assert arrived.keys() >= BODIES[path].keys()
                assert arrived.keys().isdisjoint(fields)
