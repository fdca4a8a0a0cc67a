"""What the plan remembers, and the spec that it goes by."""

import json

import pytest

from tests.plan.test_lifecycle import model, running
from workerpool.api.pool import Pool, parse_spec
from workerpool.plan.checks import worker_specs
from workerpool.plan.core.spec import read_spec

VALID = {"replicas": 2, "workers": [{"name": "w", "image": "i", "scaling": "Pool"}]}
INVALID = {"workers": [{"name": "w", "image": "i", "command": ["$(groups.gone.url)"]}]}


def read(spec, last_valid):
    return read_spec(spec, last_valid, lambda spec: worker_specs(Pool("p", "ns"), parse_spec(spec)))


@pytest.mark.parametrize(
    ("edit", "cells", "suspended"),
    [({}, 2, False), ({"replicas": 5}, 2, False), ({"replicas": 0}, 0, False), ({"suspend": True}, 2, True)],
)
def test_of_an_invalid_spec_only_stopping_takes_effect(edit, cells, suspended):
    wanted = read(INVALID | edit, json.dumps(VALID))
    assert (wanted.blueprint.groups["w"].cells, wanted.blueprint.spec.suspend) == (cells, suspended)
    assert json.loads(wanted.source) == VALID
    assert "groups.gone" in str(wanted.error)


@pytest.mark.parametrize("last_valid", [None, "", "{", "[]", json.dumps(INVALID)])
def test_without_a_usable_last_spec_the_pool_can_still_be_suspended(last_valid):
    world = running(**VALID)
    world.wanted["p"] = read(INVALID, last_valid)
    world.run(5)
    assert (world.log, world.status().condition("Stalled").reason) == ([], "InvalidSpec")
    world.wanted["p"] = read(INVALID | {"suspend": True}, last_valid)
    world.run(5)
    assert not world.pods


def test_a_large_spec_is_not_copied_into_the_status():
    assert read(VALID | {"env": [{"name": f"V{i}", "value": "x" * 4000} for i in range(17)]}, None).source is None


def test_a_pool_that_grows_stays_ready_when_its_status_is_of_the_first_format():
    world = running(models=[model(e={})])
    world.starts = lambda pod: "-e-1-" not in pod["metadata"]["name"]
    world.apply(models=[model(e={"replicas": 2})])
    world.run(3)
    for uid, status in world.stored.items():
        world.stored[uid] = status.model_copy(update={"served": None, "was_complete": None})
    world.restart()
    world.run(3, lambda: world.status().condition("Ready"))


def test_a_pool_with_a_new_model_is_not_ready_until_that_can_answer():
    world = running(models=[model(e={})])
    world.starts = lambda pod: "-second-e-" not in pod["metadata"]["name"]
    world.apply(models=[model(e={}), model(e={}) | {"name": "second"}])
    world.run(10, lambda: world.status().conditions[0].reason == "Starting")
