import pytest

from tests.cli.live_pools import Settled, ago, model
from workerpool.api import names
from workerpool.cli import outcome

ENGINE = "p-m-e-0-0"
CRASH = ("Stalled", "CrashLoop", f"pod {ENGINE} exited with code 2")
ROLLED_BACK = {"model": "m", "stableSpec": "s", "release": "r1", "state": "RolledBack"}


def promoted_after_a_rollback(pool):
    pool.condition("Stalled", "RolledBack").status["canaries"] = [ROLLED_BACK]
    pool.meta["annotations"] = {names.PROMOTE: "r0,r1"}


ROLLOUTS = {
    "nothing is wrong": (lambda pool: None, "Succeeded RolledOut"),
    "the status is of the spec before": (lambda pool: pool.meta.update(generation=3), "Waiting NotObserved"),
    "so is its stall": (lambda pool: pool.condition(*CRASH).meta.update(generation=3), "Waiting NotObserved"),
    "ready in mid-rollout": (lambda pool: pool.condition("Reconciling", "RollingOut"), "Waiting RollingOut"),
    "ready for an instant": (lambda pool: pool.ready_for(ENGINE, 4), "Waiting Settling"),
    "ready for long enough": (lambda pool: pool.ready_for(ENGINE, 5), "Succeeded RolledOut"),
    "ready again after a crash": (lambda pool: pool.ready_for(ENGINE, 9, restarts=1), "Waiting Settling"),
    "a pod is down, and the status lags": (lambda pool: pool.ready_for(ENGINE, None), "Waiting Starting"),
    "a pod is gone, and the status lags": (lambda pool: pool.pods.pop(ENGINE), "Waiting NotObserved"),
    "a pod is new": (lambda pool: pool.pods[ENGINE]["metadata"].update(uid="new"), "Waiting NotObserved"),
    "a restart was asked for": (lambda pool: pool.annotate(ENGINE, names.RESTART, "now"), "Waiting Restarting"),
    "an old stall": (lambda pool: pool.condition(*CRASH), "Failed CrashLoop"),
    "a stall since the edit": (lambda pool: pool.edited(3).condition(*CRASH, since=1), "Failed CrashLoop"),
    "a stall from before the edit": (lambda pool: pool.edited(3).condition(*CRASH, since=9), "Waiting Recovering"),
    "which the edit has not mended": (lambda pool: pool.edited(20).condition(*CRASH, since=29), "Failed CrashLoop"),
    "a stall of a pod that is gone": (lambda pool: pool.condition(*CRASH).pods.pop(ENGINE), "Waiting Recovering"),
    "or that goes to another node": (
        lambda pool: pool.condition(*CRASH).pods[ENGINE]["metadata"].update(deletionTimestamp=ago(0)),
        "Failed CrashLoop",
    ),
    "one mistake for another": (lambda pool: pool.edited(1).condition("Stalled", "InvalidSpec"), "Failed InvalidSpec"),
    "a rollback": (lambda pool: pool.edited(1).condition("Stalled", "RolledBack"), "Failed RolledBack"),
    "which was just overruled": (promoted_after_a_rollback, "Waiting Recovering"),
    "an outage": (lambda pool: pool.condition("Ready", "Outage", status="False"), "Waiting Outage"),
    "suspended": (lambda pool: pool.condition("Ready", "Suspended", status="False"), "Succeeded Suspended"),
    "deleted": (lambda pool: pool.meta.update(deletionTimestamp=ago(0)), "Failed Deleted"),
}


@pytest.mark.parametrize(("spoil", "expected"), ROLLOUTS.values(), ids=ROLLOUTS)
def test_a_rollout_is_judged_by_its_status_and_its_pods(spoil, expected):
    pool = Settled({"models": [model()]})
    spoil(pool)
    assert " ".join(outcome.of_rollout(pool.live)[:2]) == expected


def test_the_last_cell_too_must_be_ready_for_min_ready_seconds():
    pool = Settled({"models": [model({"name": "e", "rollout": {"minReadySeconds": 60}})]})
    assert outcome.of_rollout(pool.ready_for(ENGINE, 59).live).state == "Waiting"
    assert outcome.of_rollout(pool.ready_for(ENGINE, 60).live).state == "Succeeded"


def test_a_group_that_autoscales_needs_one_steady_cell_however_many_more_are_coming():
    pool = Settled(
        {"models": [model({"name": "e", "autoscale": {"max": 4}})]}, autoscaling=[{"group": "m-e", "cells": [0, 1]}]
    )
    assert outcome.of_rollout(pool.ready_for("p-m-e-1-0", None).live).state == "Succeeded"
    assert outcome.of_rollout(pool.ready_for(ENGINE, 1).live).state == "Waiting"


def test_cells_that_on_delete_leaves_outdated_are_named():
    pool = Settled({"models": [model({"name": "e", "rollout": {"type": "OnDelete"}})]})
    pool.status["groups"][0]["updatedReplicas"] = 0
    assert "but for the outdated cells of m-e" in outcome.of_rollout(pool.live).message


@pytest.mark.parametrize(
    ("job", "stall", "expected"),
    [
        ({"runId": "2", "state": "Succeeded"}, None, "Succeeded JobSucceeded"),
        ({"runId": "2", "state": "Succeeded"}, "CrashLoop", "Succeeded JobSucceeded"),
        ({"runId": "2", "state": "Succeeded"}, "InvalidSpec", "Failed InvalidSpec"),
        ({"runId": "1", "state": "Succeeded"}, None, "Waiting Waiting"),
        ({"runId": "1", "state": "Failed"}, None, "Waiting Waiting"),
        ({"runId": "2", "state": "Waiting", "failures": 1}, None, "Waiting Waiting"),
        ({"runId": "2", "state": "Waiting"}, "ImagePullFailed", "Failed ImagePullFailed"),
        ({"runId": "2", "state": "Running"}, None, "Waiting Running"),
        ({"runId": "2", "state": "Failed"}, "JobFailed", "Failed JobFailed"),
        (None, None, "Waiting Waiting"),
    ],
)
def test_only_the_run_that_the_spec_asks_for_counts(job, stall, expected):
    pool = Settled({"ray": {"image": "ray:1", "job": {"entrypoint": "train", "runId": "2"}}}, job=job)
    if stall:
        pool.condition("Stalled", stall)
    assert " ".join(outcome.of_job(pool.live)[:2]) == expected


def test_a_pool_without_a_job_is_not_waited_for():
    assert outcome.of_job(Settled({"models": [model()]}).live)[:2] == ("Failed", "NoJob")
