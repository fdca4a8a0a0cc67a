"""The examples, and jobs that compete, under the real default scheduler."""

import copy
import math
from collections import Counter

import pytest
import yaml

from testbed.cluster.client import condition
from testbed.drivers.foreign_kinds import foreign_crd
from testbed.drivers.pools import LABEL, Pool
from testbed.paths import CHECKOUT
from testbed.waiting import wait_for
from workerpool.cli import documents

PATIENCE = 240

pytestmark = pytest.mark.timeout(900)
# With the engines spread, the head of miles-grpo.yaml found no node in every other try.
COPIES = 8
DEVICES = {"amd.com/gpu": "8", "rdma/hca_shared_devices_a": "8"}


def without_claims(value):
    """Kubernetes takes a quarter of a minute to bind one, so each volume of a claim becomes an empty folder."""
    if isinstance(value, list):
        return [without_claims(child) for child in value]
    if not isinstance(value, dict):
        return value
    if "persistentVolumeClaim" in value:
        return {"name": value["name"], "emptyDir": {}}
    return {key: without_claims(child) for key, child in value.items()}


def examples():
    """Each example's spec, and the GPUs of each pod that it must have."""
    found = {}
    for path in sorted(CHECKOUT.glob("examples/*.yaml")):
        [spec] = [each["spec"] for each in yaml.safe_load_all(path.read_text()) if each["kind"] == "WorkerPool"]
        [document] = documents.read(str(path))
        groups = documents.blueprint(document, "default").groups.values()
        groups = [group for group in groups if not group.policy.is_router]
        gpus = [group.gpus for group in groups for _ in range(group.cells * group.cell_size)]
        found[path.stem] = without_claims(spec), gpus
    return found


EXAMPLES = examples()


def on_nodes_of_its_own(spec, name):
    spec = copy.deepcopy(spec)
    spec.setdefault("podTemplate", {}).setdefault("spec", {}).setdefault("nodeSelector", {})["example"] = name
    return spec


def placed(pods):
    """How many pods of each pool have got a node, but for routers and look-ups of weights."""
    pools = {}
    for change in pods.events:
        labels = change.object["metadata"]["labels"]
        if change.object["spec"].get("nodeName") and labels[f"{LABEL}component"] not in ("router", "weights"):
            pools[change.name] = labels[f"{LABEL}pool"]
    return Counter(pools.values())


def needs_a_look_up(spec):
    return any(model["path"].startswith("hf://") for model in spec.get("models", ()))


def test_every_example_is_placed_on_the_fewest_nodes_that_have_its_gpus(sim):
    wanted, specs, idle_nodes = {}, {}, []
    for example, (spec, gpus) in EXAMPLES.items():
        count = math.ceil(sum(gpus) / 8) or 2  # Those without GPUs are for the testbed's two nodes.
        order_matters = count > 1 and len(set(gpus) - {0}) > 1
        for number in range(COPIES if order_matters else 1):
            name = f"{example}-{number}"
            nodes = sim.add_nodes(count, labels={"example": name}, resources=DEVICES)
            idle_nodes += [] if needs_a_look_up(spec) else nodes
            wanted[name], specs[name] = len(gpus), on_nodes_of_its_own(spec, name)

    pods = sim.watch("pods", f"{LABEL}component")

    def all_placed():
        assert placed(pods) == Counter(wanted)
        return True

    with sim.hold_starts(*idle_nodes):
        sim.operator("--image=operator:1")
        for pool in [Pool(sim, name, **spec) for name, spec in specs.items()]:
            if needs_a_look_up(pool.spec):
                [look_up] = wait_for(lambda pool=pool: pool.pods(component="weights"), "a look-up", PATIENCE)
                sim.pod_server(look_up).set(revision="a" * 40)
        wait_for(all_placed, "every pod to have a node", PATIENCE)
    placed_again = {pod["metadata"]["labels"][f"{LABEL}pool"] for pod in pods.deleted() if pod["spec"].get("nodeName")}
    assert not [name for name in placed_again if "job" in specs[name].get("ray", {})]


def grpo(sim, name):
    return Pool(sim, name, **EXAMPLES["miles-grpo"][0])


def is_running(pool):
    return pool.status()["job"]["state"] == "Running"


def test_of_two_copies_of_a_job_one_runs_and_the_other_says_what_it_waits_for_and_follows(sim):
    sim.add_nodes(2)
    pods = sim.watch("pods", f"{LABEL}component")
    pools = [grpo(sim, name) for name in "ab"]
    operator = sim.operator()
    [first] = wait_for(lambda: [pool for pool in pools if is_running(pool)], "one job to run", PATIENCE)
    [second] = [pool for pool in pools if pool is not first]

    operator.kill()
    sim.operator()
    waits_for = f"it waits for the job of pool {first.name}"
    second.until(lambda body: waits_for in condition(body, "Reconciling")["message"], "waiting", PATIENCE)
    assert {change.name[0] for change in pods.events if change.object["spec"].get("nodeName")} == {first.name}

    sim.pod_server(f"{first.name}-ray-head-0-0").set(job="SUCCEEDED")
    wait_for(lambda: is_running(second), "the other job to run", PATIENCE)


def test_a_jobs_engines_leave_whole_nodes_to_the_next_job(sim):
    sim.add_nodes(4)
    sim.operator()
    pods = sim.watch("pods", f"{LABEL}component")
    for name in "ab":
        grpo(sim, name)
        wait_for(lambda name=name: placed(pods)[name] == 9, f"{name} to be placed", PATIENCE)
    assert not pods.deleted()


def test_under_kueue_a_job_is_one_pod_group_whose_pods_can_go(sim):
    """No Kueue runs here. The test puts its finalizer on the pods."""
    foreign_crd(sim, "kueue.x-k8s.io", "v1beta2", "Workload")
    sim.add_nodes(2)
    sim.operator()
    group = {"gpus": 8, "gang": {"scheduler": "Kueue"}}
    ray = {"image": "ray:1", "head": group, "workerGroups": [group | {"name": "w"}], "job": {"entrypoint": "train"}}
    pool = Pool(sim, ray=ray)
    wait_for(lambda: is_running(pool), "the job to run", PATIENCE)

    def pod_group():
        names = [pod["metadata"]["labels"]["kueue.x-k8s.io/pod-group-name"] for pod in pool.pods().values()]
        assert names == [names[0]] * 2
        return names[0]

    first = pod_group()
    for name in pool.pods():
        sim.patch("pods", name, {"metadata": {"finalizers": ["kueue.x-k8s.io/managed"]}})
    pool.apply(suspend=True)
    wait_for(lambda: not pool.pods(), "the pods to go", PATIENCE)
    pool.apply(suspend=False)
    assert wait_for(pod_group, "the next admission", PATIENCE) != first
