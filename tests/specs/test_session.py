import json

import pytest

from testbed.standins.miles_session import KEYS
from tests.specs.launches import blueprint, cell, refusal
from tests.specs.test_revisions import migrated


def config(**server):
    [worker] = cell(blueprint("sglang", sessionServer=server), "m-session")
    return worker, json.loads(worker.flag("--config-json"))


def test_it_gets_every_key_that_miles_requires_and_the_models_service_as_backend():
    worker, given = config()
    assert given.keys() == set(KEYS.split())
    assert (given["backend_url"], given["hf_checkpoint"]) == ("http://chat-m.ns.svc:8000", "org/weights")
    assert {given["port"]} == worker.held == {worker.container["readinessProbe"]["httpGet"]["port"]}


def test_the_users_keys_win_over_the_defaults():
    own = {"hf_checkpoint": "/tokenizer", "use_session_server": "v2", "pause_generation_mode": None}
    assert config(config=own)[1].items() >= own.items()


@pytest.mark.parametrize(
    ("server", "said"),
    [
        ({"config": {"port": 1}}, "config.port: is set by the operator; to fix the number use ports:"),
        ({"config": {"backend_url": "http://x"}}, "config.backend_url: is set by the operator"),
        ({"config": {"hf_checkpoint": None}}, "config.hf_checkpoint: without a tokenizer it serves nothing"),
        ({"args": ["--config-json", "{}"]}, "args: --config-json is set by the operator; use config"),
    ],
)
def test_what_would_unwire_it_is_refused(server, said):
    assert f"spec.models[0].sessionServer.{said}" in refusal("sglang", sessionServer=server)


def router(**model):
    planned = blueprint("sglang", **model)
    group = planned.groups["m-router"]
    return group.program.admin.protocol, planned.image(group)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ({"image": "miles:1", "sessionServer": {}}, ("miles", "miles:1")),
        ({"image": "sglang:1", "sessionServer": {"image": "miles:1"}}, ("miles", "miles:1")),
        ({"image": None, "sessionServer": {"image": "miles:1"}}, ("miles", "miles:1")),
        ({"image": "miles:1"}, ("sglang", "miles:1")),
        ({"image": "miles:1", "sessionServer": {}, "router": {"kind": "sglang"}}, ("sglang", "miles:1")),
        ({"image": "miles:1", "sessionServer": {}, "router": {"policy": "round_robin"}}, ("sglang", "miles:1")),
    ],
)
def test_its_model_gets_miles_router_unless_the_spec_asks_for_another(model, expected):
    assert router(**model) == expected


@pytest.mark.parametrize("image", ["miles:1", "sglang:1", None])
def test_adding_it_replaces_the_router_and_an_upgrade_does_not(image):
    """An earlier release gave the router the revision that it has without a session server."""
    before = blueprint("sglang", image=image).groups["m-router"].revision
    planned = blueprint("sglang", image=image, sessionServer={"image": "miles:1"})
    after = planned.groups["m-router"].revision
    assert after != before
    assert migrated({("m-router", before, "")}, planned) == {("m-router", after, "")}
