"""Which engines get requests, and which adapters the endpoint is told of, while adapters and engines change."""

import pytest

from tests.plan.world import World
from workerpool.controller.context import OperatorContext, Options
from workerpool.plan.adapters.requests import AdapterState, SyncAdapters
from workerpool.plan.core.observed.snapshot import Problem, Unknown
from workerpool.plan.core.requests import EndpointState, SyncEndpoint


class Adapters(World):
    """Every second it checks that each engine in the table has what the endpoint sends requests to."""

    def __init__(self):
        super().__init__()
        self.loaded, self.table = {}, None  # The first is by incarnation.
        self.slow, self.refuses, self.silent, self.takes_tables = set(), lambda pod, path: False, False, True
        self.change("/v1")
        self.run(15)
        self.log.clear()

    def restart(self):
        super().restart()
        self.shared = OperatorContext(Options([self.ports], endpoint_image="operator:1"), None, self.shared.cache, None)
        for uid, status in self.stored.items():
            self.shared.set_status(uid, status)

    def change(self, path, replicas=2, **engine):
        adapters = [{"name": "a", "path": path}] if path else []
        model = {"name": "m", "path": "w", "runtime": "vllm", "image": "i", "adapters": adapters}
        self.apply(models=[model | {"engines": [{"name": "e", "replicas": replicas, **engine}]}])

    def routed(self):
        return [worker for worker in self.workers(component="engine") if worker.name in self.in_table()]

    def served_path(self):
        route = self.table and self.table.routes.get("a")
        paths = {self.loaded[worker.incarnation][route.send_as] for worker in self.routed() if route and route.loaded}
        return paths.pop() if paths else None

    def on_engines(self):
        return [sorted(self.loaded[worker.incarnation].values()) for worker in self.workers(component="engine")]

    def state(self):
        return self.status().adapters[0].state

    def step(self):
        super().step()
        self.served_path()

    def _answer(self, request):
        match request:
            case SyncEndpoint():
                self.table = request.table if self.takes_tables else self.table
                failure = None if self.takes_tables else Unknown("does not answer", 1)
                return EndpointState(request.table, request.deployment_status, failure=failure)
            case SyncAdapters():
                return self._sync(request) if request.ready and not self.silent else AdapterState(None)
        return super()._answer(request)

    def _sync(self, request):
        pod, loaded = request.workers[0].name, self.loaded.setdefault(request.incarnation, {})
        wanted = {each.loaded_as: each.path for each in request.wanted}
        errors = {n: Problem("AdapterFailed", "refuses it") for n, path in wanted.items() if self.refuses(pod, path)}
        loaded |= {name: path for name, path in wanted.items() if name not in errors and pod not in self.slow}
        for name in loaded.keys() - wanted.keys() if request.unload_others else ():
            del loaded[name]
        return AdapterState(frozenset(loaded), errors)


def test_a_change_is_switched_to_when_every_engine_has_it_and_the_old_one_goes_when_the_endpoint_has_switched():
    world = Adapters()
    world.slow, world.takes_tables = {"p-m-e-1-0"}, False
    world.change("/v2")
    world.run(10)
    assert (world.served_path(), world.state(), world.on_engines()) == ("/v1", "Loading", [["/v1", "/v2"], ["/v1"]])
    world.slow = set()
    world.run(10)
    assert (world.served_path(), world.on_engines()) == ("/v1", [["/v1", "/v2"]] * 2)
    world.takes_tables = True
    world.run(10)
    assert (world.served_path(), world.state(), world.on_engines()) == ("/v2", "Ready", [["/v2"]] * 2)
    world.change(None)
    world.run(10)
    assert (set(world.table.routes), world.on_engines(), world.log) == ({"m"}, [[], []], [])


def test_a_new_engine_gets_no_request_until_it_has_the_adapter():
    world = Adapters()
    world.slow = {"p-m-e-2-0"}
    world.change("/v1", replicas=3)
    world.run(20)
    assert (len(world.routed()), world.served_path()) == (2, "/v1")
    assert "pod p-m-e-2-0 waits for its adapters" in world.status().condition("Reconciling").message
    world.slow = set()
    world.run(5)
    assert len(world.routed()) == 3


def test_a_rollout_waits_for_the_new_engines_adapter_before_it_takes_the_next():
    world = Adapters()
    world.slow = {"p-m-e-0-0", "p-m-e-1-0"}
    world.change("/v1", args=["--new"])
    world.run(60, lambda: world.routed())
    world.slow = set()
    world.run(60, lambda: world.routed())
    assert (len(world.routed()), sum(verb == "delete" for verb, _ in world.log)) == (2, 2)


def test_a_bad_change_leaves_the_old_version_and_every_engine_serving():
    world = Adapters()
    world.refuses = lambda pod, path: path == "/bad"
    world.change("/bad", replicas=3)
    world.run(20)
    assert (world.served_path(), world.state(), len(world.routed())) == ("/v1", "Failed", 3)


def test_an_engine_that_cannot_load_a_served_adapter_stays_out_only_while_another_has_it():
    world = Adapters()
    world.refuses = lambda pod, path: pod == "p-m-e-2-0"
    world.change("/v1", replicas=3)
    world.run(20)
    assert (world.served_path(), world.state(), len(world.routed())) == ("/v1", "Failed", 2)
    world.refuses = lambda pod, path: True
    for worker in world.workers(component="engine"):
        world.delete(worker.name)
    for _ in range(30):
        World.step(world)
    assert ([route.loaded for route in world.table.routes.values()], len(world.routed())) == ([True, False], 3)


def test_an_operator_that_restarts_and_hears_nothing_changes_nothing():
    world = Adapters()
    world.silent = True
    world.restart()
    world.run(60)
    assert (world.served_path(), world.state(), world.log) == ("/v1", "Ready", [])


@pytest.mark.parametrize(
    ("runtime", "args", "send_as"),
    [
        ("vllm", ["--lora-modules", "a=/a", '{"name": "b", "path": "/b"}', "m=/m"], "{}"),
        ("sglang", ["--lora-paths", "a=/a", '{"lora_name": "b", "lora_path": "/b"}', "m=/m"], "m:{}"),
    ],
)
def test_the_endpoint_routes_the_adapters_that_args_load(runtime, args, send_as):
    world = Adapters()
    model = {"name": "m", "path": "w", "runtime": runtime, "image": "i", "args": args, "engines": [{"name": "e"}]}
    world.served_path = lambda: None  # It knows only the adapters that the operator loads.
    world.apply(models=[model], endpoint={})
    world.run(10)
    routes = {name: route.send_as for name, route in world.table.routes.items() if route.loaded}
    assert routes == {"m": None, "a": send_as.format("a"), "b": send_as.format("b")}


def test_an_engine_that_restarted_between_two_passes_is_not_listed_before_it_has_said_what_it_has():
    world = Adapters()
    pod = world.pods["p-m-e-1-0"]
    pod["status"]["containerStatuses"] = [{"name": "worker", "restartCount": 1}]
    world.changed(pod)
    world.step()
    assert world.in_table() == ["p-m-e-0-0"]
    world.run(5)
    assert world.in_table() == ["p-m-e-0-0", "p-m-e-1-0"]
