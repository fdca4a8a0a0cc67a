"""What each guard is told, which groups get a NetworkPolicy, and what the `Guarded` condition says."""

import pytest

from tests.plan.world import World
from workerpool.api import names
from workerpool.api.guard import EVERY_ADDRESS, AccessPolicy
from workerpool.controller.context import OperatorContext, Options
from workerpool.plan.access.requests import FindOtherNetworkPolicies

MODEL = {"name": "m", "path": "w", "runtime": "sglang", "image": "i", "engines": [{"name": "e"}]}
TRAINER = {"name": "trainer", "image": "i"}
KEYED = {"keysSecret": "keys"}


class Guarded(World):
    """Each pod on the pod network has an address of its own."""

    image = "operator:1"
    has_other_policies = False

    def restart(self):
        super().restart()
        self.shared = OperatorContext(Options([self.ports], endpoint_image=self.image), None, self.shared.cache, None)
        for uid, status in self.stored.items():
            self.shared.set_status(uid, status)

    def _set(self, pod, kind, holds, **status):
        if "podIP" in status:
            status["hostIP"] = f"10.0.0.{self.nodes.index(pod['spec']['nodeName']) + 1}"
            own = f"10.9.0.{pod['metadata']['uid'].removeprefix('pod-')}"
            status["podIP"] = status["hostIP"] if pod["spec"].get("hostNetwork") else own
        super()._set(pod, kind, holds, **status)

    def _answer(self, request):
        return self.has_other_policies if request == FindOtherNetworkPolicies() else super()._answer(request)

    def started(self, **spec):
        self.apply(**{"models": [MODEL]} | spec)
        self.run(30)
        return self

    def policy(self, pod="p-m-e-0-0"):
        return AccessPolicy.from_json(self.pods[pod]["metadata"]["annotations"][names.ACCESS])

    def address(self, pod, field="podIP"):
        return self.pods[pod]["status"][field]

    def guarded(self):
        [condition] = [each for each in self.status().conditions if each.type == "Guarded"]
        return condition


def test_an_edit_of_keys_or_access_reaches_running_guards_and_restarts_nothing():
    models = [MODEL | {"router": {}}]
    world = Guarded().started(models=models)
    assert (world.policy(), world.guarded().reason) == (AccessPolicy(anonymous_inference=True), "Closed")
    assert [each.name for each in world.status().endpoints] == ["m"]
    created = list(world.log)

    world.started(models=models, endpoint=KEYED, access={"from": ["10.8.0.0/24"]})
    assert world.policy() == world.policy("p-m-router-0-0") == AccessPolicy(trusted=("10.8.0.0/24",))
    assert [each.name for each in world.status().endpoints] == ["endpoint"]

    world.started(models=models, endpoint=KEYED, access={"open": True})
    assert (world.policy().trusted, world.guarded().status) == (EVERY_ADDRESS, "False")
    assert world.log == created


@pytest.mark.parametrize(("network", "fields"), [("Pod", ["podIP"]), ("Host", ["hostIP", "podIP"])])
def test_a_trainer_is_trusted_at_the_addresses_that_its_calls_may_have_for_as_long_as_it_runs(network, fields):
    world = Guarded().started(models=[MODEL | {"network": network}], workers=[TRAINER | {"network": "Pod"}])
    assert world.policy().trusted == tuple(world.address("p-trainer-0-0", field) for field in fields)
    world.started(models=[MODEL | {"network": network}], workers=[TRAINER | {"replicas": 0}])
    assert world.policy() == AccessPolicy(anonymous_inference=True, expects_trusted=True)


def test_prefill_knows_the_models_engines_and_a_cell_its_own_members():
    roles = [{"name": "p", "role": "prefill"}, {"name": "d", "role": "decode", "nodes": 2}]
    world = Guarded().started(models=[MODEL | {"engines": roles}], network="Pod")
    decode = sorted(world.address(f"p-m-d-0-{index}") for index in (0, 1))
    assert world.policy("p-m-p-0-0") == AccessPolicy(True, peers=tuple(sorted([*decode, world.address("p-m-p-0-0")])))
    assert world.policy("p-m-d-0-0") == AccessPolicy(True)
    assert world.pods["p-m-d-0-0"]["metadata"]["annotations"][names.CELL_ADDRESSES] == ",".join(decode)


def test_pods_without_a_guard_are_named_and_their_router_is_trusted_until_it_is_replaced():
    world = Guarded()
    world.image = None
    world.restart()
    assert world.started(network="Pod").guarded().reason == "NoGuardImage"

    world.image = "operator:2"
    world.restart()
    world.run(5)
    assert world.guarded().message.startswith("anyone can use every route of p-m-e-0-0, p-m-router-0-0; run")
    assert ("delete", "p-m-e-0-0") not in world.log

    world.delete("p-m-e-0-0")
    world.run(30)
    assert world.policy().trusted == (world.address("p-m-router-0-0"),)
    world.delete("p-m-router-0-0")
    world.run(30)
    assert (world.policy().trusted, world.guarded().status) == ((), "True")


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (["sh", "-c", "serve --host 0.0.0.0 --port $(ports.http)"], "command listens on 0.0.0.0"),
        (["sh", "-c", "serve --port $(ports.http)"], "command drops the generated arguments"),
        (["sh", "-c", "serve --host 127.0.0.1 --port $(ports.http)"], ""),
        (["sh", "-c", 'exec serve "$@"', "--"], ""),
    ],
)
def test_a_command_that_surely_ignores_our_address_runs_without_a_guard_and_the_pool_says_so(command, said):
    world = Guarded().started(models=[MODEL | {"engines": [{"name": "e", "command": command}]}])
    [engine] = world.workers(component="engine")
    assert said in world.guarded().message
    assert (world.guarded().status, bool(engine.guard)) == (("False", False) if said else ("True", True))


@pytest.mark.parametrize(
    ("spec", "has_other_policies", "made"),
    [
        ({"network": "Pod"}, False, True),
        ({"network": "Pod"}, True, False),
        ({"network": "Pod"}, None, False),
        ({"network": "Pod", "endpoint": KEYED}, True, True),
        ({"network": "Pod", "access": {"open": True}}, False, False),
        ({}, False, False),
    ],
)
def test_engines_on_the_pod_network_get_a_policy_unless_it_could_open_inference(spec, has_other_policies, made):
    world = Guarded()
    world.has_other_policies = has_other_policies
    found = world.started(**spec).objects.get(("NetworkPolicy", "p-m-e"))
    assert bool(found) == made
    if found:
        assert (
            found["spec"]["podSelector"]["matchLabels"].items() <= world.pods["p-m-e-0-0"]["metadata"]["labels"].items()
        )
        own_pods = {"from": [{"podSelector": {"matchLabels": {names.POOL: "p"}}}]}
        assert found["spec"]["ingress"] == [own_pods, {"ports": [{"protocol": "TCP", "port": "http"}]}]


def test_a_pool_is_not_called_guarded_until_its_pods_have_the_stricter_policy():
    world = Guarded().started()
    world.apply(models=[MODEL], endpoint=KEYED)
    world.reconcile()
    assert world.guarded().reason == "Closing"
    world.run(2)
    assert world.guarded().reason == "Closed"
