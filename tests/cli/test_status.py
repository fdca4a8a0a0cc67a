import io

from rich.console import Console

from tests.cli.live_pools import Settled, ago, model
from workerpool.api import names
from workerpool.cli.status import report
from workerpool.cli.status_tree import tree


def drawn(pool):
    Console(file=(text := io.StringIO()), width=200).print(tree(report(pool.live)))
    return text.getvalue()


def test_it_shows_what_the_operator_has_decided_and_why():
    pool = Settled(
        {"models": [model({"name": "e", "autoscale": {"max": 4}})]},
        autoscaling=[{"group": "m-e", "cells": [0, 1], "reason": "40 requests"}],
        weights=[{"path": "hf://o/n", "revision": "c" * 40, "nodes": ["n1", "n2"], "progress": "3 of 9 GiB"}],
        adapters=[{"model": "m", "name": "a", "state": "Failed", "message": "[red]rank 128\x1b]0;title\x07"}],
        canaries=[
            {
                "model": "m",
                "stableSpec": "s",
                "release": "r1",
                "state": "Comparing",
                "probing": True,
                "message": "0 of 9",
            }
        ],
        avoidedNodes=[{"group": "m-e", "revision": "r", "node": "n3", "until": ago(0)}],
        job={"state": "Failed", "attempt": 1, "submissionId": "p-1", "logTail": "step 7\n\x1b[31mloss is NaN\x1b[0m\n"},
    )
    text = drawn(pool.annotate("p-m-e-1-0", names.OUT_OF_ROUTING, "Hung"))
    for line in (
        "weights hf://o/n  at cccccccccccc  on 2 nodes  3 of 9 GiB",
        "adapter a Failed  [red]rank 128?]0;title?",
        "canary Comparing  release r1  with probes  0 of 9",
        "autoscaled to 2 cells  40 requests",
        f"avoids node n3 until {ago(0)}",
        "out of routing: Hung",
        "job Failed  attempt 1  submission id p-1",
        " loss is NaN\n",
    ):
        assert line in text


def test_the_router_of_a_model_without_engines_is_idle_and_not_starting():
    at_zero = Settled({"replicas": 0, "models": [model()]}).ready_for("p-m-router-0-0", None)
    assert "cell 0 idle" in drawn(at_zero)
    assert [group["model"] for group in report(at_zero.live)["groups"]] == ["m", "m"]
    assert "cell 0 starting" in drawn(Settled({"models": [model()]}).ready_for("p-m-router-0-0", None))


def test_the_end_of_a_log_is_shown_once():
    pool, cause = Settled({"models": [model()]}), "exited with code 2; check its logs, which end:\nno such flag"
    pool.status["groups"][0]["lastFailure"] = {"worker": "w", "reason": "CrashLoop", "message": cause, "time": ago(0)}
    assert drawn(pool).count("no such flag") == 1
    text = drawn(pool.condition("Stalled", "CrashLoop", f"pod w {cause}"))
    assert (text.count("no such flag"), text.count("exited with code 2")) == (1, 2)
