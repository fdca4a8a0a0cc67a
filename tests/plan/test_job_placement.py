"""Jobs are placed whole or not at all. The toy scheduler spreads pods and knows no affinity: the worst case."""

import pytest

from tests.plan.world import GPU, World
from workerpool.api.status import PoolStatus
from workerpool.plan.core.requests import ListNodes, ReleasePod
from workerpool.plan.job.requests import FollowJob, JobReport

DEADLINE = 60
KUEUE = {"scheduler": "Kueue", "queue": "gpu"}
VOLCANO = {"scheduler": "Volcano", "queue": "gpu"}


class Jobs(World):
    """A job runs from its submission until its pool's name is in `outcomes`."""

    def __init__(self, nodes):
        super().__init__(nodes)
        self.outcomes = {}
        self.may_list_nodes = True
        self.never_placed = set()  # the names of pods that the scheduler refuses for a reason of its own
        self.released = set()

    def submit(self, name, head=8, engines=8, gang=None, **fields):
        more = {"gang": gang} if gang else {}
        engine = {"name": "e", "replicas": engines, "gpus": 1, **more}
        model = {"name": "m", "path": "w", "runtime": "llamacpp", "image": "e:1", "router": {"kind": "none"}}
        job = {"entrypoint": name, "runId": "1", "shutdownAfterFinish": True}
        ray = {"image": "ray:1", "head": {"gpus": head, **more, **fields}, "job": job}
        self.apply(name, models=[model | {"engines": [engine]}], ray=ray, schedulingDeadlineSeconds=DEADLINE)

    def pods_of(self, name):
        return self.workers(owner=self.pools[name].pool.uid)

    def gpus_of(self, name):
        return sum(worker.requests.get(GPU, 0) for worker in self.pods_of(name) if worker.node)

    def pending(self, name):
        return [worker.name for worker in self.pods_of(name) if worker.unplaced]

    def runs(self, name):
        job = self.status(name).job
        return bool(job) and job.state == "Running"

    def says(self, name):
        return " ".join(condition.message for condition in self.status(name).conditions)

    def until(self, check, always=lambda: True, seconds=60):
        for _ in range(seconds):
            self.run(1, always)
            if check():
                return
        raise AssertionError({name: (self.status(name).placement, self.says(name)) for name in self.pools})

    def between_attempts(self, name):
        """Takes the job back to where its next attempt has yet to begin."""
        uid = self.pools[name].pool.uid
        self.stored[uid] = self.status(name).model_copy(update={"job": None})
        self.shared.set_status(uid, self.stored[uid])

    def _schedule(self, pod):
        if pod["metadata"]["name"] in self.never_placed:
            self._set(pod, "PodScheduled", False)
        else:
            super()._schedule(pod)

    def _answer(self, request):
        if isinstance(request, FollowJob):
            name = next(name for name in self.pools if request.submission_id.startswith(name))
            return JobReport(self.outcomes.get(name, "running"))
        if isinstance(request, ListNodes) and not self.may_list_nodes:
            return ()
        if isinstance(request, ReleasePod):
            self.released.add((request.name, request.finalizer))
        return super()._answer(request)


def test_the_largest_pod_has_a_node_before_a_smaller_one_is_made():
    world = Jobs(nodes=2)
    world.submit("a")
    world.until(lambda: world.runs("a"), always=lambda: len(world.pods) < 2 or world.workers(group="ray-head")[0].node)
    assert [verb for verb, _ in world.log] == ["create"] * 9


@pytest.mark.parametrize("restarts", [False, True])
def test_of_two_jobs_that_do_not_both_fit_one_runs_and_the_other_follows(restarts):
    world = Jobs(nodes=2)
    world.submit("a")
    world.submit("b")

    def one_at_a_time():
        if restarts and world.now % 3 == 0:
            world.restart()
        return not (world.gpus_of("a") and world.gpus_of("b"))

    world.until(lambda: world.runs("a"), one_at_a_time)
    world.run(DEADLINE, one_at_a_time)
    assert "no room for 1 pod of ray-head with 8 nvidia.com/gpu and 8 pods of m-e" in world.says("b")
    assert "it waits for the job of pool a, or for more nodes" in world.says("b")
    assert world.status("b").condition("Stalled").reason == "Unschedulable"

    world.outcomes["a"] = "succeeded"
    world.until(lambda: world.runs("b"))


def test_jobs_that_all_fit_do_not_wait_for_each_other():
    world = Jobs(nodes=4)
    world.starts = lambda pod: False
    world.submit("a")
    world.submit("b")
    world.until(lambda: world.gpus_of("a") == world.gpus_of("b") == 16, seconds=20)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_job_keeps_its_room_while_its_engines_are_replaced(restarts):
    world = Jobs(nodes=2)
    world.submit("a")
    world.until(lambda: world.runs("a"))
    world.submit("b", head=4, engines=4)
    world.until(lambda: world.pending("b"))

    world.between_attempts("a")
    before = {worker.uid for worker in world.workers(component="engine")}
    for worker in world.workers(component="engine"):
        world.delete(worker.name)
    world.deliver()
    for name in "ab":  # Real engines take seconds to exit.
        world.reconcile(name)
    if restarts:
        world.restart()

    world.until(lambda: world.runs("a"), always=lambda: not world.gpus_of("b"))
    assert world.gpus_of("a") == 16
    assert not before & {worker.uid for worker in world.workers()}


def test_a_waiting_job_has_a_pending_pod_for_which_an_autoscaler_can_add_a_node():
    world = Jobs(nodes=2)
    world.submit("a")
    world.submit("b")
    for node in ("new0", "new1"):
        world.until(lambda: world.runs("a") and world.pending("b"))
        world.nodes.append(node)
        world.run(3)
    world.until(lambda: world.runs("a") and world.runs("b"))


def test_a_job_that_gets_no_more_nodes_gives_back_what_it_holds_and_asks_again_later():
    world = Jobs(nodes=1)
    world.submit("a")
    world.until(lambda: world.gpus_of("a") == 8 and world.pending("a"))
    world.until(lambda: not world.pods, seconds=DEADLINE + 10)
    world.run(2 * DEADLINE, always=lambda: not world.pods)
    assert "there is no room for 8 pods of m-e with 1 nvidia.com/gpu; it waits for more nodes" in world.says("a")
    world.until(lambda: world.pending("a"), seconds=DEADLINE + 10)


def test_a_job_without_pods_starts_as_soon_as_there_is_room():
    world = Jobs(nodes=1)
    world.submit("a")
    world.until(lambda: world.pending("a"))
    world.until(lambda: not world.pods, seconds=DEADLINE + 10)
    world.nodes.append("new")
    world.until(lambda: world.runs("a"), seconds=20)


def test_a_job_that_asks_for_nodes_makes_way_for_one_that_fits():
    world = Jobs(nodes=2)
    world.submit("big", engines=16)
    world.until(lambda: world.gpus_of("big") == 16)
    world.submit("a")
    world.until(lambda: world.runs("a"), always=lambda: not (world.gpus_of("a") and world.gpus_of("big")), seconds=30)


def test_jobs_that_fit_nowhere_take_turns_at_asking_for_nodes():
    world = Jobs(nodes=1)
    world.submit("a", head=16)
    world.submit("b", head=16)
    for name in "aba":
        world.until(lambda name=name: world.pending(name), lambda: len(world.pods) < 3, seconds=DEADLINE + 20)
        world.until(lambda: len(world.pods) == 1, seconds=5)


def test_the_job_that_has_waited_longest_goes_first():
    world = Jobs(nodes=2)
    world.submit("a")
    world.until(lambda: world.runs("a"))
    for name in "zb":
        world.submit(name)
        world.run(10)
    world.pools = dict(sorted(world.pools.items()))  # The younger one is planned first.
    world.outcomes["a"] = "succeeded"
    world.until(lambda: world.runs("z"), always=lambda: not world.gpus_of("b"))


def test_two_jobs_that_hold_half_each_from_before_an_upgrade_are_sorted_out():
    world = Jobs(nodes=2)
    for name in "ab":
        world.submit(name, engines=0)
    world.starts = lambda pod: False
    world.until(lambda: world.gpus_of("a") == world.gpus_of("b") == 8)
    for name in "ab":
        world.submit(name)
        world.shared.set_status(world.pools[name].pool.uid, PoolStatus())
    world.starts = lambda pod: True
    world.until(lambda: world.runs("a") or world.runs("b"))


def test_a_job_whose_own_engines_are_in_the_way_of_its_head_is_placed_again():
    world = Jobs(nodes=2)
    world.submit("a", dependsOn=["m-e"])
    world.until(lambda: world.pending("a") == ["a-ray-head-0-0"])
    world.submit("a")
    world.until(lambda: world.runs("a"), seconds=DEADLINE + 30)


def test_a_job_that_the_scheduler_refuses_does_not_keep_its_room_from_others():
    world = Jobs(nodes=2)
    world.never_placed = {"a-m-e-7-0"}
    world.submit("a")
    world.until(lambda: world.gpus_of("a") == 15)
    world.submit("b")
    world.until(lambda: world.runs("b"), seconds=DEADLINE + 30)


def test_a_running_attempt_is_not_ended_for_want_of_room():
    world = Jobs(nodes=2)
    world.submit("a")
    world.until(lambda: world.runs("a"))
    world.submit("a", engines=9)
    world.submit("b")
    world.run(3 * DEADLINE, always=lambda: world.runs("a") and world.gpus_of("a") == 16)


def test_without_the_right_to_list_nodes_jobs_are_placed_one_after_another():
    world = Jobs(nodes=4)
    world.may_list_nodes = False
    world.submit("a", engines=1)
    world.submit("b", engines=1)
    world.until(lambda: world.runs("a") and world.runs("b"))


def test_a_template_that_only_the_api_server_can_judge_reaches_it():
    world = Jobs(nodes=2)
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [{}]}]}}
    world.submit("a", podTemplate={"spec": {"affinity": {"nodeAffinity": required}}})
    world.run(2)
    assert "a-ray-head-0-0" in world.pods


@pytest.mark.parametrize("worker_ports", [100, 420])
def test_pods_that_must_share_a_node_get_different_ports_however_unevenly_other_pools_hold_them(worker_ports):
    world = Jobs(nodes=4)
    wide = {"name": "w", "image": "w:1", "gpus": 8, "ports": [{"name": "mesh", "count": 880}]}
    for name in "xyz":
        world.apply(name, workers=[wide])
    world.run(3)
    world.submit("a", head=4, engines=4, workerPorts=worker_ports)
    world.until(lambda: world.runs("a"), always=lambda: not world.pending("a"))
    assert min(worker.record.start for worker in world.pods_of("a")) >= 21100


def kueue_groups(world):
    found = set()
    for pod in world.pods.values():
        meta = pod["metadata"]
        name = meta["labels"].get("kueue.x-k8s.io/pod-group-name")
        found.add((name, meta["annotations"].get("kueue.x-k8s.io/pod-group-total-count")))
    return found


def test_under_kueue_each_attempt_is_one_pod_group_with_a_role_for_each_group():
    world = Jobs(nodes=9)
    world.submit("a", gang=KUEUE)
    world.until(lambda: world.runs("a"))
    [(first, size)] = kueue_groups(world)
    roles = {pod["metadata"]["annotations"]["kueue.x-k8s.io/role-hash"] for pod in world.pods.values()}
    assert (size, roles) == ("9", {"m-e", "ray-head"})

    world.between_attempts("a")
    world.delete("a-m-e-3-0")
    world.deliver()
    world.reconcile("a")
    world.until(lambda: world.runs("a"), always=lambda: len(kueue_groups(world)) < 2)
    [(second, size)] = kueue_groups(world)
    assert second != first and size == "9"


def test_under_kueue_a_pod_that_a_running_attempt_loses_is_released_and_its_successor_admitted_alone():
    world = Jobs(nodes=9)
    world.submit("a", gang=KUEUE)
    world.until(lambda: world.runs("a"))
    [whole] = kueue_groups(world)
    world.pods["a-m-e-3-0"]["status"]["phase"] = "Failed"
    world.delete("a-m-e-3-0")
    world.deliver()
    world.reconcile("a")
    assert world.released == {("a-m-e-3-0", "kueue.x-k8s.io/managed")}
    world.until(lambda: kueue_groups(world) == {whole, (None, None)}, always=lambda: world.runs("a"))


def test_under_volcano_the_job_has_one_pod_group_which_comes_before_its_pods():
    world = Jobs(nodes=9)
    world.submit("a", gang=VOLCANO)

    def pod_groups():
        return {name: body["spec"] for (kind, name), body in world.objects.items() if kind == "PodGroup"}

    world.run(1)
    assert pod_groups() and not world.pods
    world.until(lambda: world.runs("a"))
    [name] = {pod["metadata"]["annotations"]["scheduling.k8s.io/group-name"] for pod in world.pods.values()}
    assert pod_groups() == {name: {"minMember": 9, "queue": "gpu"}}

    world.outcomes["a"] = "succeeded"
    world.until(lambda: not world.pods and not pod_groups())
