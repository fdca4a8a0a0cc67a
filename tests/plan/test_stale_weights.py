"""Engines that lose a trainer's weights, in the orders of events that a real cluster does not give at will."""

import json

import pytest

from tests.plan.test_job import MODEL, RayWorld
from workerpool.api import names
from workerpool.plan.core.actions import Create

SURVIVOR, VICTIM = "p-m-e-0-0", "p-m-e-1-0"

ONLY_ADDRESSES = {"entrypoint": "train $(models.m.urls)"}


class TrainingWorld(RayWorld):
    """A job runs on two engines, and is given their addresses and their router's."""

    def __init__(self, router=None, frozen=False, **job):
        self.frozen, self.created = frozen, []
        self.engines, self.router = {"name": "e", "replicas": 2, "stableAddresses": True}, router or {}
        super().__init__(**{"backoffLimit": 1, "entrypoint": "train $(models.m.addrs) $(models.m.url)"} | job)
        self.run(15)
        assert self.status().job.state == "Running"

    def edit(self):
        model = MODEL | {"engines": [self.engines], "router": self.router, "frozen": self.frozen}
        self.apply(models=[model], ray={"image": "ray:1", "job": self.job})

    def engine(self, name):
        [worker] = self.workers(name=name)
        return worker

    def train(self, *names, version="7"):
        self.versions |= {self.engine(name).incarnation: version for name in names or (SURVIVOR, VICTIM)}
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

    def protection(self):
        [model] = self.status().job.models
        return model.protection

    def _do(self, action):
        if isinstance(action, Create):
            self.created += action.pods
        return super()._do(action)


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
    [
        {"onStaleWeights": "FailAttempt"},
        {"router": {"kind": "none"}},
        {"router": {"registration": "External"}},
        ONLY_ADDRESSES,
    ],
    ids=str,
)
def test_the_attempt_fails_if_asked_or_where_routing_is_not_the_operators(lose, fields):
    world = trained(**fields)
    lose(world)
    world.run(40)
    assert world.attempt() == (2, "Running")


@pytest.mark.parametrize("router", [{}, {"kind": "none"}], ids=str)
@pytest.mark.parametrize("event", ["a slow first update", "growing", "shrinking"])
def test_what_takes_no_weights_from_the_trainer_fails_no_attempt(router, event):
    world = TrainingWorld(router, onStaleWeights="FailAttempt")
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
    world = TrainingWorld().train()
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


@pytest.mark.parametrize(("frozen", "policy"), [(False, "Never"), (True, "Always")])
def test_the_kubelet_restarts_only_an_engine_that_is_frozen(frozen, policy):
    world = TrainingWorld(frozen=frozen)
    policies = {name: pod["spec"]["restartPolicy"] for name, pod in world.pods.items()}
    assert policies == dict.fromkeys(world.pods, "Always") | {SURVIVOR: policy, VICTIM: policy}


def test_writing_changing_or_removing_the_field_replaces_no_engine():
    world = trained()
    for value in ("KeepOutOfRouting", "FailAttempt", None):
        world.job["onStaleWeights"] = value
        world.edit()
        world.run(10, always=lambda: {verb for verb, _ in world.log} <= {"create"})


@pytest.mark.parametrize("operator_is_down", [False, True])
@pytest.mark.parametrize("job", [{}, {"onStaleWeights": "KeepOutOfRouting"}], ids=str)
def test_while_the_job_has_set_no_version_the_loss_of_an_engine_ends_the_attempt(job, operator_is_down):
    world = TrainingWorld(**job)
    assert world.protection() == "FailAttempt"
    lost = world.engine(VICTIM).uid
    world.obeys = False
    world.crash(VICTIM)
    if operator_is_down:
        world.restart()
    world.run(5)
    world.train(SURVIVOR)  # It comes too late to call off the stop.
    world.run(20, always=lambda: all(engine.uid == lost for engine in world.workers(name=VICTIM)))
    world.obeys = True
    world.run(30)
    assert world.counts() == ("Running", 2, 1, 0)


def test_while_the_job_has_set_no_version_an_added_engine_never_serves():
    world = TrainingWorld()
    world.engines["replicas"] = 3
    world.edit()
    world.run(30, always=lambda: world.routed() == {SURVIVOR, VICTIM} and world.attempt() == (1, "Running"))
    assert "set frozen: true" in world.status().condition("Reconciling").message


def test_a_frozen_model_loses_nothing_with_an_engine_and_keeps_its_engines_for_the_next_attempt():
    world = TrainingWorld(frozen=True)
    world.delete(VICTIM)
    world.run(15)
    assert (world.routed(), world.attempt(), world.protection()) == ({SURVIVOR, VICTIM}, (1, "Running"), "None")
    engines = world.engine_uids()
    world.end_attempt("failed")
    world.run(15)
    assert (world.attempt(), world.engine_uids()) == ((2, "Running"), engines)


def test_a_successor_is_created_outside_its_service():
    world = trained({"kind": "none"}, onStaleWeights="KeepOutOfRouting")
    assert world.protection() == "KeepOutOfRouting"
    world.delete(VICTIM)
    world.run(10)
    made = [pod["metadata"] for pod in world.created if pod["metadata"]["name"] == VICTIM]
    assert [meta["labels"][names.SERVING] for meta in made] == ["true", "false"]
    assert ("admit", VICTIM) not in world.log


VERSIONS = {"numbers": ["8", "9", "10", "11"], "names": ["d", "c", "b", "a"]}


@pytest.mark.parametrize("versions", VERSIONS.values(), ids=VERSIONS)
@pytest.mark.parametrize("absence", ["not ready", "passed over", "replaced and given an earlier version"])
def test_an_engine_that_missed_updates_serves_only_once_it_has_the_version_of_the_others(absence, versions):
    world = trained()
    if absence == "not ready":
        world.starts = lambda pod: pod["metadata"]["name"] != VICTIM
    for version in versions[:3]:
        world.train(SURVIVOR, version=version).run(3)
    if absence.startswith("replaced"):
        world.delete(VICTIM)
        world.run(10)
        world.train(VICTIM, version=versions[1])

    world.starts = lambda pod: True
    for _ in range(2):
        world.run(10, always=lambda: world.routed() == {SURVIVOR})
        world.restart()
    world.train(version=versions[3]).run(3)
    assert (world.routed(), world.attempt()) == ({SURVIVOR, VICTIM}, (1, "Running"))


def test_an_engine_that_fell_behind_while_the_operator_was_down_is_found_at_the_first_reading():
    world = trained().train(SURVIVOR, version="10")
    world.restart()
    world.run(2)
    world.run(10, always=lambda: world.routed() == {SURVIVOR})


def test_an_engine_that_is_behind_does_not_set_the_version_when_the_others_are_gone():
    world = trained()
    world.starts = lambda pod: pod["metadata"]["name"] != VICTIM
    world.train(SURVIVOR, version="9").run(3)
    world.train(SURVIVOR, version="10").run(3)
    world.delete(SURVIVOR)
    world.run(2)
    world.starts = lambda pod: True
    world.run(20, always=lambda: not world.routed())


@pytest.mark.parametrize("versions", VERSIONS.values(), ids=VERSIONS)
def test_updates_that_reach_one_engine_after_the_other_take_none_out_of_routing(versions):
    world = trained()
    for version in versions:
        for name in (SURVIVOR, VICTIM):
            world.train(name, version=version).run(3, always=lambda: world.routed() == {SURVIVOR, VICTIM})


@pytest.mark.parametrize("versions", VERSIONS.values(), ids=VERSIONS)
def test_engines_that_are_all_unready_during_an_update_come_back(versions):
    world = trained()
    world.starts = lambda pod: pod["metadata"]["name"] not in (SURVIVOR, VICTIM)
    world.run(3)
    world.starts = lambda pod: True
    world.train(version=versions[0]).run(5)
    assert world.routed() == {SURVIVOR, VICTIM}


def test_an_address_that_the_job_was_given_gets_no_new_engine_by_scaling_down_and_up():
    world = trained(**ONLY_ADDRESSES)
    world.obeys = False
    for replicas in (1, 2):
        world.engines["replicas"] = replicas
        world.edit()
        world.run(20)
        assert VICTIM not in world.pods
    world.obeys = True
    world.run(30)
    assert world.attempt() == (2, "Running")


def test_the_attempt_fails_behind_a_router_that_takes_its_engines_as_arguments():
    class Disaggregated(TrainingWorld):
        def edit(self):
            engines = [{"name": role, "role": role} for role in ("prefill", "decode")]
            model = MODEL | {"runtime": "vllm", "engines": engines}
            self.apply(models=[model], ray={"image": "ray:1", "job": self.job | {"entrypoint": "train"}})

    world = Disaggregated().train("p-m-prefill-0-0", "p-m-decode-0-0")
    world.run(3)
    world.crash("p-m-decode-0-0")
    world.run(60)
    assert (world.attempt(), world.status().job.failures) == ((2, "Running"), 1)
