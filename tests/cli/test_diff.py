import json

import pytest

from tests.cli.live_pools import Settled, blueprint, model
from workerpool.cli import diff

ARGS = {"args": ["--new"]}
RESTART = "m-e: restart cell 0 (args changes)"
NO_ENGINE = "m: no engine (until a new cell of m-e is ready; rollout.maxSurge: 1 avoids that)"
TWO = {"name": "e", "replicas": 2}
SURGES = {"name": "e", "rollout": {"maxSurge": 1}}
PREFILL, DECODE = {"name": "p", "role": "prefill"}, {"name": "d", "role": "decode", "replicas": 2}
A, B = {"name": "a", "path": "/a"}, {"name": "b", "path": "/b"}
CANARY = {"canary": {"traffic": "20%"}}
HUB = {"path": "hf://org/name"}
RESOLVED = {"weights": [HUB | {"revision": "c" * 40}]}


def printed(before, after, **status):
    return [line.strip() for line in diff.lines(diff.compare(Settled(before, **status).live, blueprint(after)))]


MODELS = {
    "one engine": (model(), model(**ARGS), [RESTART, NO_ENGINE]),
    "with maxSurge": (model(SURGES), model(SURGES, **ARGS), [RESTART]),
    "with maxSurge from this edit on": (model(), model(SURGES, **ARGS), [RESTART]),
    "two engines": (model(TWO), model(TWO, **ARGS), ["m-e: restart cells 0-1 (args changes)"]),
    "another group serves": (
        model({"name": "e"}, {"name": "f"}),
        model({"name": "e", **ARGS}, {"name": "f"}),
        [RESTART],
    ),
    "one prefill engine": (
        model(PREFILL, DECODE),
        model(PREFILL | ARGS, DECODE),
        [RESTART.replace("m-e", "m-p"), NO_ENGINE.replace("m-e", "m-p")],
    ),
    "to zero": (
        model(),
        model({"name": "e", "replicas": 0}),
        ["m-e: remove cell 0", "m: no engine (it is scaled to zero)"],
    ),
    "adapters": (
        model(adapters=[A, B]),
        model(adapters=[A | {"path": "/a2"}, {"name": "c", "path": "/c"}]),
        [
            "adapter a: load (path: /a -> /a2; without a restart)",
            "adapter c: load (without a restart)",
            "adapter b: unload (without a restart)",
        ],
    ),
    "the last adapter": (model(adapters=[A]), model(adapters=[]), ["adapter a: unload (without a restart)"]),
    "LoRA on": (
        model(SURGES),
        model(SURGES, adapters=[A]),
        ["m-e: restart cell 0 (LoRA is turned on)", "adapter a: load"],
    ),
    "LoRA off": (
        model(SURGES, adapters=[]),
        model(SURGES),
        ["m-e: restart cell 0 (LoRA is turned off, and adapters: [] keeps it on)"],
    ),
    "a canary": (
        model(**CANARY),
        model(**CANARY, **ARGS),
        [
            "m: canary (the new engines first get 20% of requests for 300 s, "
            "and the cells below restart only if they pass)",
            RESTART,
        ],
    ),
    "only the canary's settings": (model(canary={}), model(**CANARY), ["no cell changes"]),
}


@pytest.mark.parametrize(("before", "after", "expected"), MODELS.values(), ids=MODELS)
def test_it_says_what_an_edit_to_a_model_costs(before, after, expected):
    found = printed({"endpoint": {}, "models": [before]}, {"endpoint": {}, "models": [after]})
    assert [line for line in found if not line.startswith("endpoint: update")] == expected


def test_it_compares_with_the_weights_and_the_cells_that_the_operator_chose():
    spec = {"models": [model({"name": "e", "autoscale": {"max": 8}}, **HUB)]}
    status = RESOLVED | {"autoscaling": [{"group": "m-e", "cells": [0, 1, 2]}]}
    assert printed(spec, spec, **status) == ["no cell changes"]
    refreshed = {"models": [spec["models"][0] | {"weights": {"refreshId": "2"}}]}
    assert printed(spec, refreshed, **status) == [
        "m-e: restart cells 0-2 (if looking the weights up again finds other files)"
    ]
    smaller = {"models": [model({"name": "e", "autoscale": {"max": 2}}, **HUB)]}
    assert printed(spec, smaller, **status) == ["m-e: remove cell 2", "m-e: update (autoscales from 1 to 2 cells)"]


def test_a_release_that_was_rolled_back_is_not_promised_again():
    pool = Settled({"models": [model(**CANARY)]})
    pool.spec = {"models": [model(**CANARY, **ARGS)]}
    pool.status["canaries"] = [{"model": "m", "stableSpec": "s", "release": "r", "state": "RolledBack"}]
    assert "was rolled back" in diff.compare(pool.live, blueprint(pool.spec))[0].why
    assert diff.compare(pool.live, blueprint({"models": [model(**CANARY)]})) == []


def test_while_the_spec_has_a_mistake_an_edit_is_compared_with_the_last_valid_one():
    valid = {"models": [model(adapters=[A])]}
    pool = Settled(valid, lastValidSpec=json.dumps(valid))
    pool.spec["models"][0]["args"] = ["--port=1"]
    assert diff.compare(pool.live, blueprint(valid)) == []


def ray(image="ray:1", **job):
    return {"ray": {"image": image, "job": {"entrypoint": "train", **job}}}


@pytest.mark.parametrize(
    ("state", "after", "expected"),
    [
        ("Succeeded", ray(runId="2"), "run again (runId changes)"),
        ("Running", ray(runId="2"), "run again (runId changes; the attempt that runs is stopped)"),
        ("Failed", ray(entrypoint="secret"), "not run again (entrypoint changes, but the job has finished; change"),
        ("Running", ray(entrypoint="secret"), "not run again (entrypoint changes, but only a later attempt would"),
        ("Waiting", ray(entrypoint="secret"), "update (entrypoint changes)"),
        ("Running", ray(backoffLimit=2), "update (backoffLimit changes)"),
        ("Running", {"ray": {"image": "ray:1"}}, "stop (it is removed)"),
        ("Running", ray() | {"suspend": True}, "stop (suspended)"),
        ("Running", ray("ray:2"), "stop (the head restarts, which ends the attempt that runs)"),
    ],
)
def test_it_says_what_becomes_of_the_job(state, after, expected):
    last = printed(ray(), after, job={"state": state})[-1]
    assert last.startswith(f"ray.job: {expected}")
    assert "secret" not in last


def test_a_pool_that_its_job_shut_down_starts_again_only_for_another_run():
    pool = Settled(ray(shutdownAfterFinish=True), job={"state": "Succeeded"})
    pool.pods = {}
    assert diff.compare(pool.live, blueprint(pool.spec)) == []
    again = diff.compare(pool.live, blueprint(ray(shutdownAfterFinish=True, runId="2")))
    assert [change.action for change in again] == ["create", "run again"]


def test_it_says_that_a_new_run_replaces_the_engines_and_that_their_restart_ends_an_attempt():
    pool = {"models": [model()]}
    again = printed(pool | ray(), pool | ray(runId="2"), job={"state": "Succeeded"})
    assert again == ["ray.job: run again (runId changes; all cells of m-e are replaced first)"]

    job = {"state": "Running", "models": [{"name": "m", "groups": ["m-e"], "protection": "FailAttempt"}]}
    edited = printed(pool | ray(), {"models": [model(**ARGS)]} | ray(), job=job)
    assert edited[-1] == "ray.job: stop (engines of m restart, which ends the attempt that runs)"
