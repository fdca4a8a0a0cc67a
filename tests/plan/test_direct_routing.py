"""The engines in the endpoint's table, and the way from routers to none and back."""

from dataclasses import replace

import pytest

from tests.plan.world import World
from workerpool.api import names
from workerpool.api.endpoint_table import FILE_NAME, Table
from workerpool.api.status import timestamp
from workerpool.plan.core.actions import Apply
from workerpool.plan.core.lifecycle.drain import CHANGEOVER_SECONDS
from workerpool.plan.core.requests import SyncEndpoint
from workerpool.plan.core.routing.table import STORE_SECONDS, with_version

ENGINES = ["p-m-e-0-0", "p-m-e-1-0"]
PAIR = [{"name": role, "role": role} for role in ("prefill", "decode")]


class Direct(World):
    """Its endpoint is always ready."""

    def __init__(self, **fields):
        self.told = {}  # changes to what the replicas report
        self.refuses_services = False
        self.stored_tables = []
        super().__init__()
        self.change(**fields)
        self.settle()
        self.log.clear()

    def restart(self):
        super().restart()
        self.shared.cluster = replace(self.shared.cluster, endpoint_image="operator:1")

    def change(self, replicas=2, endpoint=(), **fields):
        engines = [{"name": "e", "replicas": replicas, "rollout": {"drainSeconds": 60}}]
        model = {"name": "m", "path": "/m", "runtime": "sglang", "image": "e:1", "engines": engines}
        self.apply(endpoint=dict(endpoint), models=[model | fields])

    @property
    def service(self):
        return self.table.services["http://p-m.ns.svc:8000"]

    def selected(self):
        return self.objects["Service", "p-m"]["spec"]["selector"][names.COMPONENT]

    def answers(self):
        """Whether the Service leads to a ready pod, the table agrees with it, and the status sees no outage."""
        pods = [pod for pod in self.workers(component=self.selected()) if pod.ready_since and not pod.deleted_since]
        agrees = self.service.has_router == (self.selected() == "router")
        return pods and agrees and self.status().condition("Ready")

    def _do(self, action):
        kind = action.manifest["kind"] if isinstance(action, Apply) else None
        if kind == "Service" and self.refuses_services:
            return
        super()._do(action)
        if kind == "Deployment":
            self.objects[kind, "p-endpoint"]["status"] = {"replicas": 2, "updatedReplicas": 2, "readyReplicas": 2}
        if kind == "ConfigMap":
            self.stored_tables.append(Table.model_validate_json(action.manifest["data"][FILE_NAME]))
            written = {"manager": names.FIELD_MANAGER, "operation": "Apply", "time": timestamp(self.now)}
            self.objects[kind, "p-endpoint"]["metadata"]["managedFields"] = [written]

    def _answer(self, request):
        answer = super()._answer(request)
        if isinstance(request, SyncEndpoint) and not self.cut_off_since:
            return replace(answer, lets_clients_in=True, **self.told)
        return answer


def test_routers_go_some_seconds_after_the_service_is_seen_to_select_the_engines():
    world = Direct(router={})
    assert world.service.has_router and world.in_table() == ENGINES
    world.refuses_services = True
    world.change()
    world.run(30)
    assert world.log == []

    world.refuses_services = False
    world.run(CHANGEOVER_SECONDS + 1, world.answers)
    assert (world.selected(), world.log) == ("engine", [("drain", "p-m-router-0-0")])
    world.restart()
    world.settle(world.answers)
    assert world.log == [("drain", "p-m-router-0-0"), ("delete", "p-m-router-0-0")]


def test_the_service_and_the_table_stay_on_the_engines_until_a_router_is_ready():
    world = Direct()
    world.starts = lambda pod: "router" not in pod["metadata"]["name"]
    world.change(router={})
    world.run(30, world.answers)
    assert world.selected() == "engine"
    world.starts = lambda pod: True
    world.settle(world.answers)
    assert (world.selected(), world.log) == ("router", [("create", "p-m-router-0-0")])


def test_a_changeover_that_is_called_off_keeps_its_router():
    world = Direct(router={})
    world.change()
    world.run(3, world.answers)
    world.change(router={})
    world.settle(world.answers)
    assert (world.selected(), [verb for verb, _ in world.log]) == ("router", ["drain", "undrain"])


@pytest.mark.parametrize("runtime", ["sglang", "vllm"])
def test_a_model_answers_while_it_changes_to_prefill_and_decode_and_back(runtime):
    def sends_directly_only_to_regular_engines():
        return world.service.has_router or {group.role for group in world.service.groups} == {"regular"}

    world = Direct(runtime=runtime)
    for fields, selected in (({"engines": PAIR}, "router"), ({}, "engine")):
        world.change(runtime=runtime, **fields)
        world.settle(lambda: world.answers() and sends_directly_only_to_regular_engines())
        assert world.selected() == selected


@pytest.mark.parametrize("silent", ["ready", "stopping"])
def test_an_engine_that_a_replica_may_still_send_to_stays_until_its_time_is_over(silent):
    world = Direct()
    world.cut_off_since = world.now if silent == "ready" else None
    world.told = {"stopping_took_it": False}
    world.change(replicas=1)
    world.run(50)
    assert world.log == [("drain", ENGINES[1])]
    world.run(20)
    assert ("delete", ENGINES[1]) in world.log


def test_a_rollout_goes_on_only_when_the_replicas_have_the_new_engine():
    world = Direct()
    world.change(image="e:2")
    while world.in_table("Draining") != [ENGINES[1]]:
        world.step()
    while ("create", ENGINES[1]) not in world.log:
        world.step()
    world.told = {"table": world.table}
    world.run(60)
    assert ("drain", ENGINES[0]) not in world.log
    world.told = {}
    world.settle(world.in_table)


def test_outdated_engines_keep_their_served_name_and_get_no_limit_from_todays_flags():
    world = Direct()
    world.change(servedName="new", args=["--max-running-requests=7"])
    while len(world.service.groups) < 2:
        world.step()
    assert {(group.served_name, group.max_running) for group in world.service.groups} == {("m", None), ("new", 7)}
    assert all(group.gauges.path == "/metrics" for group in world.service.groups)


@pytest.mark.parametrize(
    ("runtime", "fields", "most"),
    [
        ("llamacpp", {}, 4),
        ("llamacpp", {"args": ["-np", "2"]}, 2),
        ("llamacpp", {"args": ["-np", "-1"]}, None),
        ("llamacpp", {"env": [{"name": "LLAMA_ARG_N_PARALLEL", "value": "16"}]}, None),
        ("vllm", {}, None),
        ("vllm", {"args": ["--max-num-seqs=8", "-dp", "2"]}, 16),
        ("vllm", {"args": ["--max-num-seqs=8", "-dp", "$(RANKS)"]}, None),
        ("vllm", {"args": ["--max-num-seqs=8", "--config=/more.yaml"]}, None),
        ("trtllm", {}, None),
    ],
)
def test_the_most_that_an_engine_runs_is_given_only_where_it_is_certain(runtime, fields, most):
    [group] = Direct(runtime=runtime, replicas=1, **fields).service.groups
    assert group.max_running == most


def test_while_engines_start_the_table_is_stored_seldom_and_in_the_end_as_it_is():
    world = Direct()
    began, versions = world.now, []
    world.stored_tables.clear()
    world.starts = lambda pod: int(pod["metadata"]["labels"][names.CELL]) <= 2 + world.now - began
    world.change(replicas=22)
    while len(world.in_table()) < 22:
        world.step()
        versions.append(world.table.version)
    assert versions == sorted(versions) and len(set(versions)) > 15
    assert len(world.stored_tables) <= 2 + len(versions) / STORE_SECONDS
    assert world.stored_tables[-1] == world.table


def test_a_version_is_never_given_to_two_tables_that_are_known():
    one = Table(namespace="ns", pool="p", uid="u", version=5, hold_seconds=1, routes={})
    other = one.model_copy(update={"hold_seconds": 2})
    assert with_version(one, [one], 5, 1).version == 5
    assert with_version(one, [one, other], 5, 1).version == 6
    assert with_version(one, [one], 7, 1).version == 8


def test_a_client_without_a_key_is_reported_once_and_leaves_the_pool_ready():
    world = Direct(endpoint={"keysSecret": "keys", "clients": [{"name": "ide"}]})
    world.told = {"clients_without_keys": frozenset(["ide"])}
    world.run(3)
    world.restart()
    world.settle()
    assert "has no key for ide" in world.status().endpoints[0].message
    assert world.events.count("ClientHasNoKey") == 1
    world.told = {}
    world.run(3)
    assert world.status().endpoints[0].message is None
