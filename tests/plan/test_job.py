"""The Ray job's states that take too long, or too much luck, to reach with a real head."""

import itertools

from tests.plan.world import World
from workerpool.plan.core.requests import CheckNode
from workerpool.plan.job.requests import FollowJob, JobReport, ReadWeightVersions

MODEL = {"name": "m", "path": "w", "runtime": "sglang", "image": "engine:1"}


class RayWorld(World):
    """Each job that is submitted goes straight to the state `outcome`. It stops if told to, unless `obeys` is false."""

    def __init__(self, outcome="running", **job):
        super().__init__()
        self.outcome, self.jobs, self.submitted, self.extra_node = outcome, {}, [], False
        self.obeys, self.alive, self.dead_nodes = True, None, set()
        self.versions, self.silent = {}, set()
        self.job = {"entrypoint": "train $(models.m.addrs)", **job}
        self.edit()

    def edit(self, frozen=False, **spec):
        model = MODEL | {"frozen": frozen, "engines": [{"name": "e", "replicas": 2, "stableAddresses": True}]}
        self.apply(models=[model], ray={"image": "ray:1", "workerGroups": [{"name": "w"}], "job": self.job}, **spec)

    def _answer(self, request):
        if isinstance(request, ReadWeightVersions):
            asked = (leader.incarnation for leader in request.leaders if leader.name not in self.silent)
            return {incarnation: self.versions.get(incarnation) for incarnation in asked}
        if isinstance(request, CheckNode):
            return request.name in self.dead_nodes
        if not isinstance(request, FollowJob):
            return super()._answer(request)
        if request.stop and self.obeys and self.jobs.get(request.submission_id) == "running":
            self.jobs[request.submission_id] = "failed"
        allowed = request.submission and (request.submission.more_nodes_allowed or not self.extra_node)
        if allowed and request.submission_id not in self.jobs:
            self.jobs[request.submission_id] = self.outcome
            self.submitted.append((self.now, request.submission))
        return JobReport(self.jobs.get(request.submission_id, "absent"), nodes=self.alive)

    def counts(self):
        job = self.status().job
        return job.state, job.attempt, job.failures, job.disruptions

    def engine_uids(self):
        return {worker.uid for worker in self.workers(component="engine")}

    def crash(self, name, **status):
        self.pods[name]["status"] |= {"phase": "Failed", **status}
        self.changed(self.pods[name])

    def end_attempt(self, state):
        self.jobs[self.status().job.submission_id] = state


def test_the_job_waits_for_the_last_engine_and_is_told_all_of_them():
    world = RayWorld()
    world.starts = lambda pod: pod["metadata"]["name"] != "p-m-e-1-0"
    world.run(30, always=lambda: world.status().job.state == "Waiting")
    world.starts = lambda pod: True
    world.run(10)
    [(_, submission)] = world.submitted
    engines = [f"{engine.record.host}:{engine.record.ports['http']}" for engine in world.workers(component="engine")]
    assert (submission.entrypoint.split(), submission.nodes) == (["train", *engines], 2)


def test_a_node_that_joined_from_outside_the_pool_delays_the_job_only_until_ray_would_have_noticed_a_lost_one():
    world = RayWorld()
    world.extra_node = True
    world.run(85)
    assert (world.status().job.state, world.submitted) == ("Submitting", [])
    world.run(25)
    assert world.status().job.state == "Running"


def test_retries_come_ever_more_slowly_and_end_at_the_backoff_limit():
    world = RayWorld("failed", backoffLimit=4)
    world.edit(frozen=True)
    world.run(300)
    pauses = [later[0] - earlier[0] for earlier, later in itertools.pairwise(world.submitted)]
    assert [round((pause - pauses[0]) / 5) for pause in pauses] == [0, 1, 2, 4]
    assert world.status().condition("Stalled").reason == "JobFailed"


def test_suspending_a_running_job_costs_no_attempt_of_the_backoff_limit():
    world = RayWorld()
    world.run(15)
    world.edit(suspend=True)
    world.run(15)
    assert not world.pods
    world.edit()
    world.run(15)
    job = world.status().job
    assert (job.state, job.attempt, job.failures, len(world.submitted)) == ("Running", 2, 0, 2)


def test_the_pods_stay_until_the_result_is_stored():
    world = RayWorld(shutdownAfterFinish=True)
    world.run(15)
    world.jobs = dict.fromkeys(world.jobs, "succeeded")
    for _ in range(5):
        world.reconcile(store=False)
    assert world.status().job.state == "Succeeded"
    assert {verb for verb, _ in world.log} == {"create"}


def test_after_a_shutdown_only_a_new_run_id_brings_the_pods_back():
    world = RayWorld("succeeded", shutdownAfterFinish=True)
    world.run(30)
    world.restart()
    world.job["entrypoint"] = "other"
    world.edit()
    world.run(30, always=lambda: not world.pods)
    world.job["runId"] = "2"
    world.edit()
    world.run(30)
    assert [submission.entrypoint.split()[0] for _, submission in world.submitted] == ["train", "other"]
    assert not world.pods
