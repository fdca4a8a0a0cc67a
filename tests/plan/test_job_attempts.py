"""What each attempt starts on, which of them count as failures, and when time ends the job."""

import pytest

from tests.plan.test_job import MODEL, RayWorld
from workerpool.api.status import timestamp
from workerpool.plan.job.requests import FollowJob, JobReport

HEAD, WORKER, ENGINE = "p-ray-head-0-0", "p-ray-w-0-0", "p-m-e-1-0"


def running(**job):
    world = RayWorld(**job)
    world.run(15)
    assert world.counts() == ("Running", 1, 0, 0)
    return world


def new_run(world):
    world.job["runId"] = "2"
    world.edit()


def after_success(world):
    world.end_attempt("succeeded")
    engines = world.engine_uids()
    world.run(20, always=lambda: world.engine_uids() == engines)
    new_run(world)


def added_again(world):
    job, world.job = world.job, None
    world.edit()
    world.run(10)
    assert world.status().job is None
    world.job, world.jobs = job, {}
    world.edit()


NEXT_ATTEMPTS = {
    "a retry": lambda world: world.end_attempt("failed"),
    "a new run": new_run,
    "a run after one that succeeded": after_success,
    "a job that is removed and added again": added_again,
    "a lost head": lambda world: world.delete(HEAD),
}


@pytest.mark.parametrize("cause", NEXT_ATTEMPTS.values(), ids=NEXT_ATTEMPTS)
@pytest.mark.parametrize("restarts", [False, True], ids=["", "with an operator that keeps restarting"])
def test_each_attempt_starts_on_engines_that_no_earlier_one_could_reach(cause, restarts):
    world = running(backoffLimit=1)
    used = world.engine_uids()
    cause(world)
    for _ in range(15):
        world.run(3, always=lambda: len(world.submitted) == 1 or world.engine_uids().isdisjoint(used))
        if restarts:
            world.restart()
    assert (len(world.submitted), world.log.count(("create", ENGINE))) == (2, 2)


def test_engines_that_served_before_the_pool_had_a_job_are_replaced_by_ones_that_never_restart():
    world = RayWorld()
    job, world.job = world.job, None
    world.edit()
    world.settle()
    world.job = job
    world.edit()
    world.run(30)
    assert world.counts() == ("Running", 1, 0, 0)
    assert not any(engine.restarts_in_place for engine in world.workers(component="engine"))


def test_the_run_before_finds_no_new_engine_while_it_does_not_stop():
    world = running()
    world.obeys = False
    new_run(world)
    world.run(2)
    world.crash(ENGINE)
    world.run(30, always=lambda: world.log.count(("create", ENGINE)) == 1 and "p-m-e-0-0" in world.pods)
    world.obeys = True
    world.run(30)
    assert (world.status().job.run_id, world.counts()) == ("2", ("Running", 1, 0, 0))


def evict(world, name, reason="EvictionByEvictionAPI"):
    world.pods[name]["status"]["conditions"].append({"type": "DisruptionTarget", "status": "True", "reason": reason})
    world.delete(name)


def vanish(world, name):
    del world.pods[name]
    world.restart()


def lose_node(world, name):
    world.dead_nodes.add(world.pods[name]["spec"]["nodeName"])
    world.starts = lambda pod: pod["metadata"]["name"] != name


DISRUPTIONS = {
    "evicted": evict,
    "preempted": lambda world, name: evict(world, name, "PreemptionByScheduler"),
    "deleted": RayWorld.delete,
    "gone while the operator was down": vanish,
    "its node shut down": lambda world, name: world.crash(name, reason="Terminated"),
    "its node was lost": lose_node,
}


@pytest.mark.parametrize("pod", [HEAD, WORKER, ENGINE])
@pytest.mark.parametrize("disrupt", DISRUPTIONS.values(), ids=DISRUPTIONS)
def test_an_attempt_that_ends_after_a_disruption_is_retried_and_is_no_failure(disrupt, pod):
    world = running()
    disrupt(world, pod)
    world.jobs = dict.fromkeys(world.jobs, "failed")
    world.run(4)
    world.starts = lambda pod: True
    world.run(30)
    assert world.counts() == ("Running", 2, 0, 1)
    assert "JobAttemptFailed" not in world.events

    world.end_attempt("failed")
    world.run(5)
    assert world.counts() == ("Failed", 2, 1, 1)


@pytest.mark.parametrize("pod", [HEAD, WORKER, ENGINE])
def test_a_pod_that_crashes_is_no_disruption_though_the_operator_then_deletes_it(pod):
    world = running()
    world.obeys = False
    world.crash(pod)
    world.run(10)
    world.jobs = dict.fromkeys(world.jobs, "failed")
    world.run(5)
    assert world.counts() == ("Failed", 1, 1, 0)


def test_disruptions_beyond_their_limit_are_failures():
    world = running(disruptionLimit=2)
    for _ in range(3):
        evict(world, HEAD)
        world.run(30)
    assert world.counts() == ("Failed", 3, 1, 2)
    assert "disruptionLimit (2) is used up" in world.status().condition("Stalled").message


@pytest.mark.parametrize("pod", [WORKER, ENGINE])
@pytest.mark.parametrize(("lost", "counts"), [(True, ("Waiting", 1, 0, 1)), (False, ("Failed", 1, 1, 0))])
def test_a_failure_waits_for_kubernetes_to_notice_a_node_that_has_gone_silent(pod, lost, counts):
    world = running()
    if pod == WORKER:
        world.alive = 1
    else:
        world.silent = {pod}
    world.end_attempt("failed")
    world.run(50, always=lambda: world.counts() == ("Running", 1, 0, 0))
    if lost:
        lose_node(world, pod)
    world.run(4 if lost else 15)
    assert world.counts() == counts


@pytest.mark.parametrize("outcome", ["running", "failed"])
def test_the_deadline_ends_the_job_for_good_during_an_attempt_or_between_two(outcome):
    world = RayWorld(outcome, backoffLimit=100, activeDeadlineSeconds=100)
    world.run(100, always=lambda: not world.status().job.finished)
    world.run(20)
    assert "activeDeadlineSeconds (100) has passed" in world.status().condition("Stalled").message
    assert set(world.jobs.values()) == {"failed"}


def test_a_head_that_does_not_answer_cannot_hold_off_the_deadline():
    class Silent(RayWorld):
        def _answer(self, request):
            if isinstance(request, FollowJob) and request.stop:
                return JobReport("unreachable")
            return super()._answer(request)

    world = Silent(activeDeadlineSeconds=20)
    world.run(100)
    assert (world.counts(), world.log.count(("delete", HEAD))) == (("Failed", 1, 1, 0), 1)


def test_suspending_starts_the_deadline_anew():
    world = running(activeDeadlineSeconds=60)
    world.edit(suspend=True)
    world.run(100)
    resumed = timestamp(world.now)
    world.edit()
    world.run(50)
    assert world.counts() == ("Running", 2, 0, 0)
    assert world.status().job.first_start_time >= resumed


def test_a_group_that_its_template_calls_safe_to_evict_keeps_its_usual_budget_during_an_attempt():
    world = RayWorld()
    template = {"metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}}}
    engines = [{"name": "e", "replicas": 2}, {"name": "spot", "replicas": 2, "podTemplate": template}]
    world.apply(models=[MODEL | {"engines": engines}], ray={"image": "ray:1", "job": {"entrypoint": "train"}})
    world.run(15)
    budgets = [world.objects["PodDisruptionBudget", f"p-m-{name}"]["spec"] for name in ("e", "spot")]
    assert [budget["minAvailable"] for budget in budgets] == [2, 1]
