"""The operator of each release starts pools, and this version takes them over: at rest, and in the middle of a change.

All the pools of one release share its operator and the new one, since starting those is much of the cost. So each
situation is a class whose steps the one test runs side by side with those of the others.
"""

import pytest
import yaml

from testbed.artifacts import releases
from testbed.cluster.client import condition, is_true
from testbed.drivers.pools import Pool, host_ports, workers
from testbed.waiting import wait_for
from workerpool.api.endpoint_table import Comparison, Demand, Results

pytestmark = pytest.mark.timeout(900)

FIRST_RELEASE = "613a72e"  # It has no endpoint, canary, autoscaling or cached weights.
COMMIT = "c0ffee00" * 5
NEW_ARGUMENT = "--context-length=4096"
NEW_IMAGE = "workerpool:next"
# An engine with unfinished requests drains for longer than the test runs.
ROLLOUT = {"minReadySeconds": 0, "drainSeconds": 3600}
ENGINE = {"name": "e", "role": "regular", "replicas": 1, "nodes": 1, "gpus": 0, "stableAddresses": False, "args": []}
ROUTER = {"kind": "sglang", "replicas": 1, "registration": "Operator"}
DEFAULTS_WRITTEN_OUT = {
    "network": "Host",
    "gpuResource": "nvidia.com/gpu",
    "suspend": False,
    "models": [{"name": "m", "path": "/m", "runtime": "sglang", "image": "e:1", "router": ROUTER, "engines": [ENGINE]}],
    "ray": {"image": "ray:1", "auth": {"enabled": True}, "workerGroups": [{"name": "w", "replicas": 1, "gpus": 0}]},
    "workers": [
        workers(workersPerCell=1, gpus=0, ports=1) | {"ports": [{"name": "http", "count": 1, "scope": "worker"}]}
    ],
}
CLAIMS = ("miles", "weights", "colocated")
PATIENCE = 150


@pytest.fixture
def hardware(sim):
    """The nodes and volumes that the examples ask for."""
    sim.add_nodes(48, resources={"amd.com/gpu": "8", "rdma/hca_shared_devices_a": "8"})
    for claim in CLAIMS:
        name, access = f"{sim.namespace}-{claim}", {"accessModes": ["ReadWriteMany"]}
        volume = {"capacity": {"storage": "1Ti"}, "hostPath": {"path": "/data"}, **access}
        asked = {"volumeName": name, "resources": {"requests": {"storage": "1Ti"}}, **access}
        sim.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume})
        sim.create({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": claim}, "spec": asked})
    yield
    for claim in CLAIMS:
        sim.delete("persistentvolumes", f"{sim.namespace}-{claim}")
    sim.install_crds()


def job_in_state(pool, state):
    return pool.until(lambda body: body["status"]["job"]["state"] == state, state, PATIENCE)["job"]


def model(release, *engines, **fields):
    path = "/m" if release == FIRST_RELEASE else "hf://acme/m"
    return {"name": "m", "path": path, "runtime": "sglang", "image": "e:1", "engines": list(engines), **fields}


def resolve_weights(sim, pool):
    """Lets the look-up of an hf:// path find COMMIT. A later look-up would get no answer."""
    if any(each["path"].startswith("hf://") for each in pool.spec.get("models", ())):
        [name] = wait_for(lambda: pool.pods(component="weights"), f"{pool.name} to look up its path", PATIENCE)
        sim.pod_server(name).set(revision=COMMIT)


def edit_engines(pool):
    pool.spec["models"][0]["args"] = [NEW_ARGUMENT]
    pool.apply()


def is_edited(pod):
    container = pod["spec"]["containers"][0]
    return NEW_ARGUMENT in container.get("command", []) + container.get("args", [])


def is_serving(pod):
    return pod["metadata"]["labels"]["workerpool.dev/serving"] == "true"


def loads_the_resolved_weights(pod):
    return any(f"--revision={COMMIT}" in container["command"] for container in pod["spec"]["initContainers"])


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


def new_endpoint(sim, pool):
    """The one replica of the pool's endpoint, once it has rolled to the new operator's image."""

    def rolled():
        pods = sim.list("pods", f"workerpool.dev/endpoint={pool.name}")
        assert [pod["spec"]["containers"][0]["image"] for pod in pods] == [NEW_IMAGE]
        return pods[0]["metadata"]["name"]

    return sim.pod_server(wait_for(rolled, f"the endpoint of {pool.name} to roll", PATIENCE))


def loses_its_routers(pool):
    """Earlier releases gave every model routers. These pools have nothing else that keeps them."""
    return "endpoint" in pool.spec and not any("router" in each for each in pool.spec["models"])


def lasting(pods, pools):
    """The pods without the routers that the new operator removes."""
    direct = {pool.name for pool in pools if loses_its_routers(pool)}
    kept = []
    for pod in pods:
        labels = pod["metadata"]["labels"]
        if labels["workerpool.dev/component"] != "router" or labels["workerpool.dev/pool"] not in direct:
            kept.append(pod)
    return kept


def await_changeover(sim, pool):
    wait_for(lambda: not pool.pods(component="router"), f"the routers of {pool.name} to go", PATIENCE)
    for each in pool.spec["models"]:
        selector = sim.get("services", f"{pool.name}-{each['name']}")["spec"]["selector"]
        assert selector["workerpool.dev/component"] == "engine"


def what_must_hold(sim, pool):
    status = pool.until(lambda body: pool.describes_pods(body["status"]), "described by its status", PATIENCE)
    selector = f"workerpool.dev/pool={pool.name}"
    # A model without a release gets its entry only in some pass after it has first served.
    canaries = [entry for entry in status.get("canaries", ()) if entry["state"] != "Stable"]
    secrets = {body["metadata"]["name"]: body["data"] for body in sim.list("secrets", selector)}
    secrets.pop(f"{pool.name}-access-key", None)  # No earlier release has it, and an endpoint's new replicas need it.
    services = {body["metadata"]["name"]: body["metadata"]["uid"] for body in sim.list("services", selector)}
    services.pop(f"{pool.name}-endpoint-pods", None)  # The same holds for this.
    pods = {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in lasting(pool.pods().values(), [pool])}
    return {
        "pods": pods,
        "ports": {entry["worker"]: entry["ports"] for entry in status["allocations"] if entry["worker"] in pods},
        "job": {key: status.get("job", {}).get(key) for key in ("runId", "state", "attempt", "submissionId")},
        "weights": {entry["path"]: entry["revision"] for entry in status.get("weights", ())},
        "canaries": {entry["model"]: (entry["state"], entry["startTime"]) for entry in canaries},
        "services": services,
        "secrets": secrets,
        "routed": {name: sim.pod_server(name).engines() for name in pool.pods(component="router") if name in pods},
    }


class AtRest:
    """The release's examples, some of which run a job, a pool whose job is over, and one with its defaults written."""

    def __init__(self, sim, release):
        self.sim = sim
        self.by_name = {}
        for path in sorted(releases.source(release).glob("examples/*.yaml")):
            [example] = [each for each in yaml.safe_load_all(path.read_text()) if each["kind"] == "WorkerPool"]
            name = example["metadata"]["name"]
            if name in self.by_name:
                name = path.stem
            self.by_name[name] = Pool(sim, name, **example["spec"])
        assert self.by_name
        self.by_name["defaults"] = Pool(sim, "defaults", **DEFAULTS_WRITTEN_OUT)
        self.by_name["done"] = Pool(sim, "done", ray={"image": "ray:1", "job": {"entrypoint": "true"}})
        self.pools = list(self.by_name.values())

    def begin(self):
        if pool := self.by_name.get("unattended"):  # Without requests, it would fall asleep at some point of the test.
            [engine] = wait_for(lambda: pool.pods(component="engine"), "the autoscaled engine", PATIENCE)
            self.sim.pod_server(engine).set(load=1)
        for pool in self.pools:
            if "job" in pool.spec.get("ray", {}):
                job_in_state(pool, "Running")
        self.sim.pod_server("done-ray-head-0-0").set(job="SUCCEEDED")

    def wait_for_the_middle(self):
        job_in_state(self.by_name["done"], "Succeeded")
        for pool in self.pools:
            pool.settled(PATIENCE)

    def go_on(self):
        self.submission = self.by_name["grpo"].status()["job"]["submissionId"]
        self.lost = self.by_name["rl"].pods()["rl-policy-engine-0-0"]
        self.sim.delete("pods", "rl-policy-engine-0-0")

    def check_the_end(self, pods):
        """The new operator is in charge: it brings back a lost engine at its port, and follows the job to its end."""
        [replacement] = wait_for(pods.created, "the lost engine to come back", PATIENCE)
        assert host_ports(replacement) == host_ports(self.lost)
        self.by_name["rl"].settled(PATIENCE)
        assert uids(lasting(pods.deleted(), self.pools)) == uids([self.lost])
        assert len(pods.created()) == 1
        assert all(map(is_serving, lasting([change.object for change in pods.events], self.pools)))

        head = self.sim.pod_server("grpo-ray-head-0-0")
        assert head.jobs() == [self.submission]
        head.set(job="SUCCEEDED")
        assert job_in_state(self.by_name["grpo"], "Succeeded")["submissionId"] == self.submission
        done = self.by_name["done"].status()["job"]
        assert self.sim.pod_server("done-ray-head-0-0").jobs() == [done["submissionId"]]


class RollingOut:
    """Each group's second cell has been replaced, and its first is draining."""

    def __init__(self, sim, release, name, *roles):
        self.sim = sim
        groups = [{"name": role, "role": role, "replicas": 2, "rollout": ROLLOUT} for role in roles]
        # Releases hashed this default when it was written out, so these pods are stamped in mid-rollout.
        transport = {"kvTransfer": "mooncake"} if "prefill" in roles else {}
        self.pool = Pool(sim, name, models=[model(release, *groups, **transport)])
        self.pools = [self.pool]

    def engines(self, **labels):
        return self.pool.pods(component="engine", **labels)

    def begin(self):
        self.pool.settled(PATIENCE)
        self.busy = self.engines(cell=0)
        for name in self.busy:
            self.sim.pod_server(name).set(load=1)
        edit_engines(self.pool)

    def wait_for_the_middle(self):
        wait_for(self.is_half_way, f"half of the rollout of {self.pool.name}", PATIENCE)

    def is_half_way(self):
        replaced = self.engines(cell=1).values()
        assert len(replaced) == len(self.busy)
        assert all(is_edited(pod) and is_true(pod) for pod in replaced)
        assert not any(is_serving(pod) for pod in self.engines(cell=0).values())

        routed = set()
        for router in self.pool.pods(component="router"):
            routed |= self.sim.pod_server(router).engines()
        return len(routed) == len(replaced)

    def go_on(self):
        for name in self.busy:
            self.sim.pod_server(name).set(load=0)

    def check_the_end(self, pods):
        status = self.pool.settled(PATIENCE)
        engines = self.engines().values()
        assert [is_edited(pod) for pod in engines] == [True] * 2 * len(self.busy)
        if status.get("weights"):
            assert all(loads_the_resolved_weights(pod) for pod in engines)

        gone = [pod for pod in pods.deleted() if pod["metadata"]["labels"]["workerpool.dev/component"] != "router"]
        assert uids(gone) == uids(self.busy.values())
        [router] = self.pool.pods(component="router")
        assert uids(self.pool.pods(component="router").values()) <= uids(pods.initial)
        assert len(self.sim.pod_server(router).engines()) == len(engines)


class Comparing:
    """A canary gets its share of the requests, and none has been counted yet. `errors` of 1,000 will fail."""

    def __init__(self, sim, release, name, errors, **fields):
        self.sim = sim
        self.errors = errors
        engines = {"name": "e", "replicas": 2, "rollout": ROLLOUT}
        spec = model(release, engines, canary={"durationSeconds": 10}, **fields)
        self.pool = Pool(sim, name, endpoint={"replicas": 1}, models=[spec])
        self.pools = [self.pool]

    def begin(self):
        self.pool.settled(PATIENCE)
        edit_engines(self.pool)

    def wait_for_the_middle(self):
        self.pool.until(lambda body: body["status"]["canaries"][0]["state"] == "Comparing", "comparing", PATIENCE)
        wait_for(lambda: len(self.pool.pods(model="m", component="engine")) == 1, "a cell to make room", PATIENCE)
        if not loses_its_routers(self.pool):
            [router] = self.pool.pods(model="m-canary", component="router")
            wait_for(self.sim.pod_server(router).engines, "the canary's router to have its engine", PATIENCE)

    def go_on(self):
        self.stable = self.pool.pods(model="m")
        endpoint = new_endpoint(self.sim, self.pool)
        route = wait_for(lambda: endpoint.table()["routes"]["m"]["canary"], "the canary's share", PATIENCE)
        assert route["share"] == 0.1

        stable = Results(requests=1000, first_token={-24: 1000}, between_tokens={-40: 1000})
        canary = stable.model_copy(update={"errors": self.errors})
        counted = Comparison(stable=stable, canary=canary, seconds=60)
        endpoint.set(traffic={"comparisons": {route["release"]: counted.model_dump()}})

    def check_the_end(self, pods):
        if self.errors:
            assert "20.0% of requests failed" in self.pool.stalled("RolledBack", PATIENCE)
            wait_for(lambda: not self.pool.pods(model="m-canary"), "the canary to go", PATIENCE)
            self.pool.until(lambda body: body["status"]["workers"] == "3/3", "whole", PATIENCE)
            assert uids(self.stable.values()) <= uids(self.pool.pods().values())
        else:
            self.pool.settled(PATIENCE)
            wait_for(lambda: self.pool.events("CanaryPromoted"), "the promotion's event")

        engines = self.pool.pods(component="engine").values()
        assert [is_edited(pod) for pod in engines] == [not self.errors] * 2
        assert all(loads_the_resolved_weights(pod) for pod in engines)
        # The canary that was under way was judged, and no other was started.
        assert "m-canary" not in {pod["metadata"]["labels"].get("workerpool.dev/model") for pod in pods.created()}


class Asleep:
    """A model has served, and has lost its last cell for lack of requests."""

    def __init__(self, sim, release):
        self.sim = sim
        engines = {"name": "e", "autoscale": {"min": 0, "max": 1, "idleSeconds": 1}}
        self.pool = Pool(sim, "asleep", endpoint={"replicas": 1}, models=[model(release, engines)])
        self.pools = [self.pool]

    def begin(self):
        """No request comes."""

    def wait_for_the_middle(self):
        self.pool.until(lambda body: condition(body, "Scaling")["reason"] == "Asleep", "asleep", PATIENCE)
        wait_for(lambda: not self.pool.pods(component="engine"), "the engine to go", PATIENCE)
        self.pool.settled(PATIENCE)

    def go_on(self):
        self.endpoint = new_endpoint(self.sim, self.pool)
        assert not self.pool.pods(component="engine")
        self.endpoint.set(traffic={"demand": {"m": Demand(in_flight=1, held=1, arrivals=1).model_dump()}})

    def check_the_end(self, pods):
        [engine] = wait_for(pods.created, "the request to wake the model", PATIENCE)
        assert loads_the_resolved_weights(engine)
        wait_for(lambda: "Serving" in str(self.endpoint.table()), "the endpoint to have the engine", PATIENCE)
        assert lasting(pods.deleted(), self.pools) == []


def start_pools(sim, release):
    situations = [
        AtRest(sim, release),
        RollingOut(sim, release, "rolling", "regular"),
        RollingOut(sim, release, "paired", "prefill", "decode"),
    ]
    if release != FIRST_RELEASE:
        situations.append(Comparing(sim, release, "good", errors=0))
        situations.append(Comparing(sim, release, "bad", errors=200, router={}))
        situations.append(Asleep(sim, release))
    return situations


def start_old_operator(sim, release):
    """It leaves a Lease for the new operator to take, but works without one, which it can lose on a busy machine."""
    with sim.operator("--leader-elect", release=release):
        wait_for(lambda: sim.get("lease", "workerpool")["spec"]["holderIdentity"], "the old operator's Lease", PATIENCE)

    flags = [f"--image=workerpool:{release}"]
    if release != FIRST_RELEASE:
        flags.append(f"--endpoint-image=workerpool:{release}")
    return sim.operator(*flags, release=release)


def watch_pods(sim, situation):
    names = ",".join(pool.name for pool in situation.pools)
    return sim.watch(labels=f"workerpool.dev/pool in ({names})")


def take_over(sim, old, pools):
    """Replaces the operator, checks that every pool is as it was, and returns the new operator."""
    before = {pool.name: what_must_hold(sim, pool) for pool in pools}
    assert old.stop() == 0

    # Without this, a status that the old operator wrote would pass for one of the new operator's.
    for pool in pools:
        sim.patch("workerpools", pool.name, {"status": {"observedGeneration": 0}}, subresource="status")
    new = sim.operator("--leader-elect", f"--image={NEW_IMAGE}", f"--endpoint-image={NEW_IMAGE}")
    for pool in pools:
        assert what_must_hold(sim, pool) == before[pool.name], pool.name
    return new


@pytest.mark.parametrize("release", releases.RELEASES)
def test_an_upgrade_keeps_pods_ports_keys_and_weights_and_what_was_under_way_finishes(sim, hardware, release):
    old = start_old_operator(sim, release)
    situations = start_pools(sim, release)
    pools = [pool for situation in situations for pool in situation.pools]
    for pool in pools:
        resolve_weights(sim, pool)
    for situation in situations:
        situation.begin()
    for situation in situations:
        situation.wait_for_the_middle()

    watches = [watch_pods(sim, situation) for situation in situations]
    new = take_over(sim, old, pools)
    for pool in filter(loses_its_routers, pools):
        await_changeover(sim, pool)
    for situation, pods in zip(situations, watches, strict=True):
        situation.wait_for_the_middle()
        assert (pods.created(), lasting(pods.deleted(), pools)) == ([], [])

    for situation in situations:
        situation.go_on()
    for situation, pods in zip(situations, watches, strict=True):
        situation.check_the_end(pods)
    new.check()
