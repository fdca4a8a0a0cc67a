"""Engines that lose a trainer's weights, in the orders of events that a real cluster does not give at will."""

import json

import pytest

from tests.plan.test_job import MODEL, RayWorld
from workerpool.plan.job.requests import FollowJob, ReadWeightVersions

SURVIVOR, VICTIM = "p-m-e-0-0", "p-m-e-1-0"


class TrainingWorld(RayWorld):
    """A job runs on two engines. It stops when it is told to, unless `obeys` is false."""

    def __init__(self, router=None, **job):
        self.versions, self.silent, self.obeys = {}, set(), True
        self.engines, self.router = {"name": "e", "replicas": 2, "stableAddresses": True}, router or {}
        super().__init__(backoffLimit=1, **job)
        self.run(15)
        assert self.status().job.state == "Running"

    def edit(self):
        model = MODEL | {"engines": [self.engines], "router": self.router}
        self.apply(models=[model], ray={"image": "ray:1", "job": self.job})

    def engine(self, name):
        [worker] = self.workers(name=name)
        return worker

    def train(self, *names):
        self.versions |= {self.engine(name).incarnation: "7" for name in names or (SURVIVOR, VICTIM)}
        return self

    def restart_in_place(self, name):
        """So quickly that the pod is never seen unready."""
        status = {"name": "worker", "restartCount": self.engine(name).restarts + 1, "state": {"running": {}}}
        self.pods[name]["status"]["containerStatuses"] = [status]
        self.changed(self.pods[name])

    def routed(self):
        return {engine.url.split("//")[1].split(".")[0] for engines in self.held.values() for engine in engines}

    def attempt(self):
        return self.status().job.attempt, self.status().job.state

    def listed(self, name):
        engines = json.loads(self.objects["ConfigMap", "p-engines"]["data"]["engines.json"])["engines"]
        return next(engine for engine in engines if engine["address"].startswith(name))

    def _answer(self, request):
        if isinstance(request, ReadWeightVersions):
            asked = (leader.incarnation for leader in request.leaders if leader.name not in self.silent)
            return {incarnation: self.versions.get(incarnation) for incarnation in asked}
        if isinstance(request, FollowJob) and request.stop and self.obeys:
            self.jobs[request.submission_id] = "failed"
        return super()._answer(request)


def trained(router=None, **job):
    world = TrainingWorld(router, **job).train()
    world.run(3)
    assert world.status().job.trained == ["m"]
    return world


LOSSES = {
    "deleted": lambda world: world.delete(VICTIM),
    "restarted in place": lambda world: world.restart_in_place(VICTIM),
    "restarted inside its container": lambda world: world.versions.pop(world.engine(VICTIM).incarnation),
}
losses = pytest.mark.parametrize("lose", LOSSES.values(), ids=LOSSES)


@losses
def test_an_engine_that_lost_the_weights_is_out_of_routing_until_it_gets_them_again(lose):
    world = trained()
    lose(world)
    world.run(2)
    for _ in range(2):
        world.run(20, always=lambda: world.routed() == {SURVIVOR})
        world.restart()
    assert world.status().condition("Reconciling").reason == "StaleWeights"
    assert (world.listed(VICTIM)["ready"], world.listed(VICTIM)["outOfRouting"]) == (True, "StaleWeights")
    assert world.events.count("StaleWeights") == 1
    world.train(VICTIM).run(3)
    assert (world.routed(), world.attempt()) == ({SURVIVOR, VICTIM}, (1, "Running"))
    assert world.listed(VICTIM)["outOfRouting"] is None


@losses
@pytest.mark.parametrize(
    "fields",
    [{"onStaleWeights": "FailAttempt"}, {"router": {"kind": "none"}}, {"router": {"registration": "External"}}],
    ids=str,
)
def test_the_attempt_fails_if_asked_or_where_routing_is_not_the_operators(lose, fields):
    world = trained(**fields)
    lose(world)
    world.run(40)
    assert (world.attempt(), world.status().job.failures) == ((2, "Running"), 1)


@pytest.mark.parametrize("router", [{}, {"kind": "none"}], ids=str)
@pytest.mark.parametrize("event", ["a restart before the first update", "a slow first update", "growing", "shrinking"])
def test_what_takes_no_weights_from_the_trainer_fails_no_attempt(router, event):
    world = TrainingWorld(router, onStaleWeights="FailAttempt")
    if event == "a restart before the first update":
        world.delete(VICTIM)
        world.run(15)
    world.train(SURVIVOR).run(5)
    assert not world.engine(VICTIM).withheld
    world.train().run(3)
    world.engines["replicas"] += {"growing": 1, "shrinking": -1}.get(event, 0)
    world.edit()
    world.run(60, always=lambda: world.attempt() == (1, "Running") and "p-m-e-2-0" not in world.routed())
    assert len(world.workers(component="engine")) == world.engines["replicas"]


def test_an_engine_that_does_not_answer_stays_where_it_is_across_a_restart_of_the_operator():
    world = trained()
    world.silent = {SURVIVOR, VICTIM}
    world.restart()
    world.run(10, always=lambda: world.routed() == {SURVIVOR, VICTIM})
    world.delete(VICTIM)
    world.run(1)
    world.run(20, always=lambda: world.routed() == {SURVIVOR})


def test_training_and_a_restart_that_both_happened_while_the_operator_was_down_are_found():
    world = TrainingWorld(onStaleWeights="KeepOutOfRouting").train()
    world.restart_in_place(VICTIM)
    world.restart()
    world.run(10, always=lambda: world.routed() == {SURVIVOR})


def test_a_job_that_an_earlier_release_began_keeps_its_engines():
    world = TrainingWorld(router={"kind": "none"}).train()
    [(uid, status)] = world.stored.items()
    world.stored[uid] = status.model_copy(update={"job": status.job.model_copy(update={"engines": None})})
    world.restart()
    world.run(10, always=lambda: all(not worker.withheld for worker in world.workers()))
    assert world.attempt() == (1, "Running")
    assert world.status().job.engines[0].updated == [0, 1]


def test_no_successor_starts_until_the_attempt_has_stopped():
    world = trained(onStaleWeights="FailAttempt")
    world.obeys = False
    world.delete(VICTIM)
    world.run(1)
    world.run(20, always=lambda: VICTIM not in world.pods and world.attempt() == (1, "Running"))
    world.restart()
    world.run(20, always=lambda: VICTIM not in world.pods)
    assert "until the job has stopped" in world.status().condition("Reconciling").message
    world.obeys = True
    world.run(2)
    assert "cell 1 of m-e has lost the weights" in world.status().job.message
    world.run(20)
    assert world.attempt() == (2, "Running")


def test_no_successor_starts_until_every_router_has_let_go_of_the_address():
    world = trained()
    world.cut_off_since = world.now
    world.delete(VICTIM)
    world.run(1)
    world.run(20, always=lambda: VICTIM not in world.pods)
    assert "until no router holds" in world.status().condition("Reconciling").message
    world.cut_off_since = None
    world.run(10)
    assert (world.engine(VICTIM).withheld, world.routed()) == ("StaleWeights", {SURVIVOR})


def test_an_attempt_that_lost_an_engine_fails_though_the_trainer_has_updated_it_since():
    world = trained(onStaleWeights="FailAttempt")
    world.obeys = False
    world.versions.pop(world.engine(VICTIM).incarnation)
    world.run(3)
    world.train().run(3)
    world.obeys = True
    world.run(2)
    assert world.status().job.failures == 1


@pytest.mark.parametrize(("job", "policy"), [({}, "Always"), ({"onStaleWeights": "KeepOutOfRouting"}, "Never")])
def test_the_kubelet_restarts_an_engine_only_where_the_field_is_left_out(job, policy):
    world = TrainingWorld(**job)
    policies = {name: pod["spec"]["restartPolicy"] for name, pod in world.pods.items()}
    assert policies == dict.fromkeys(world.pods, "Always") | {SURVIVOR: policy, VICTIM: policy}


def test_a_change_of_the_fields_value_replaces_no_engine():
    world = trained(onStaleWeights="KeepOutOfRouting")
    world.job["onStaleWeights"] = "FailAttempt"
    world.edit()
    world.run(20, always=lambda: {verb for verb, _ in world.log} <= {"create"})


def test_the_attempt_fails_behind_a_router_that_takes_its_engines_as_arguments():
    class Disaggregated(TrainingWorld):
        def edit(self):
            engines = [{"name": role, "role": role} for role in ("prefill", "decode")]
            model = MODEL | {"runtime": "vllm", "engines": engines}
            self.apply(models=[model], ray={"image": "ray:1", "job": self.job | {"entrypoint": "train"}})

    world = Disaggregated().train("p-m-prefill-0-0", "p-m-decode-0-0")
    world.run(3)
    world.delete("p-m-decode-0-0")
    world.run(60)
    assert (world.attempt(), world.status().job.failures) == ((2, "Running"), 1)
