"""Which engines each router knows: the real sglang-router and vllm-router, and a stand-in for Miles' router."""

from urllib.error import HTTPError

import pytest

from testbed.cluster.client import is_true
from testbed.waiting import wait_for
from tests.e2e.standin_pools import (
    admin_key,
    apply,
    call,
    model,
    pods,
    pool_key,
    registered,
    served_by,
    service_url,
    start,
    url,
)

KINDS = ("sglang", "vllm", "miles")


def behind_each_router(engines, routers):
    return [
        model(kind, "sglang", {"name": "engine", "replicas": engines}, router={"kind": kind, "replicas": routers})
        for kind in KINDS
    ]


def wait_until_routers_hold_their_engines(real, models, engines):
    def agree():
        for name in models:
            wanted = {url(pod) for pod in pods(real, f"{name}-engine") if is_true(pod)}
            assert len(wanted) == engines, f"{name} has the engines {wanted}"
            assert {frozenset(registered(real, pod)) for pod in pods(real, f"{name}-router")} == {frozenset(wanted)}
        return True

    wait_for(agree, "every router to hold exactly its model's ready engines", 90)


def register(real, router, engine):
    if router["metadata"]["labels"]["workerpool.dev/model"] == "miles":
        call(f"{url(router)}/add_worker?url={engine}", {}, key=pool_key(real, router))
    else:
        call(f"{url(router)}/workers", {"url": engine}, admin_key(real, router), key=pool_key(real, router))


def restarts(real, pod):
    return real.get("pod", pod["metadata"]["name"])["status"]["containerStatuses"][0]["restartCount"]


def test_an_engine_that_is_evicted_or_goes_while_the_operator_is_down_leaves_every_replica_of_every_router(real):
    operator = real.operator()
    start(real, "p", *behind_each_router(engines=2, routers=2))
    wait_until_routers_hold_their_engines(real, KINDS, engines=2)
    for kind in KINDS:
        assert served_by(service_url(real, f"p-{kind}"), kind)["engine"]["path"] == f"org/{kind}"

    real.kubectl("cordon", "node1", "node2")  # No replacement comes, so none can take over the address.
    for kind in KINDS:
        name = f"p-{kind}-engine-0-0"
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        wait_for(lambda kind=kind: real.get("pdb", f"p-{kind}-engine")["status"]["disruptionsAllowed"], "the budget")
        real.request("POST", real.path("pods", name, "eviction"), eviction)
    wait_until_routers_hold_their_engines(real, KINDS, engines=1)

    operator.kill()
    real.delete_all("pods", "workerpool.dev/component=engine", grace=0)
    assert all(len(registered(real, router)) == 1 for kind in KINDS for router in pods(real, f"{kind}-router"))
    real.operator()
    wait_until_routers_hold_their_engines(real, KINDS, engines=0)


def test_a_restarted_router_is_refilled_and_loses_an_engine_that_is_not_its_own(real):
    operator = real.operator()
    start(real, "p", *behind_each_router(engines=1, routers=1))
    routers = [pods(real, f"{kind}-router")[0] for kind in KINDS]
    with pytest.raises(HTTPError, match="401"):  # Behind its guard, this one still asks for a key of its own.
        call(f"{url(routers[0])}/workers", key=pool_key(real, routers[0]))

    for router in routers:
        real.kubectl("exec", router["metadata"]["name"], "--", "sh", "-c", "kill 1", check=False)  # It ends the exec.
    wait_for(lambda: all(restarts(real, router) == 1 for router in routers), "the routers to restart", 60)
    wait_until_routers_hold_their_engines(real, KINDS, engines=1)

    operator.kill()  # Or the strangers could be gone before they are seen.
    for router, other in zip(routers, [*KINDS[1:], KINDS[0]], strict=True):
        stranger = url(pods(real, f"{other}-engine")[0])
        register(real, router, stranger)
        wait_for(lambda router=router, stranger=stranger: stranger in registered(real, router), "the stranger")
    real.operator()
    wait_until_routers_hold_their_engines(real, KINDS, engines=1)


def test_a_router_takes_no_traffic_until_it_is_filled_unless_a_trainer_fills_it(real):
    real.operator()
    waiting = [model(kind, "sglang", {"name": "engine", "replicas": 0}, router={"kind": kind}) for kind in KINDS]
    apply(real, "empty", *waiting)
    start(real, "rl", model("actor", "sglang", router={"registration": "External"}))

    [router], [engine] = pods(real, "actor-router"), pods(real, "actor-engine")
    assert is_true(router) and registered(real, router) == set()
    register(real, router, url(engine))
    assert served_by(service_url(real, "rl-actor"), "actor")["engine"]["pod"] == engine["metadata"]["name"]

    def found_unready():
        events = real.list("events", fields="reason=Unhealthy")
        probed = {event["involvedObject"]["name"] for event in events if event["message"].startswith("Readiness")}
        return probed >= {pods(real, f"{kind}-router")[0]["metadata"]["name"] for kind in KINDS}

    wait_for(found_unready, "each empty router to be up, and to fail its readiness probe", 60)
    assert [is_true(pods(real, f"{kind}-router")[0]) for kind in KINDS] == [False] * 3


def test_a_router_that_hangs_holds_up_no_other_pool_and_catches_up_afterwards(real):
    real.operator()
    # PID 1 cannot be stopped from its own container, so a shell runs the router.
    wrapped = ["sh", "-c", 'python3 -m sglang_router.launch_router "$@" & echo $! > /tmp/router; wait', "router"]

    def stuck(engines):
        return model("stuck", "sglang", {"name": "engine", "replicas": engines}, router={"command": wrapped})

    def signal(name):
        real.kubectl("exec", router["metadata"]["name"], "--", "sh", "-c", f"kill -{name} `cat /tmp/router`")

    start(real, "a", stuck(engines=1))
    [router] = pods(real, "stuck-router")
    signal("STOP")
    apply(real, "a", stuck(engines=2))
    start(real, "b", model("fine", "sglang"))
    assert served_by(service_url(real, "b-fine"), "fine")["engine"]["pod"] == "b-fine-engine-0-0"
    wait_for(lambda: is_true(real.get("pod", "a-stuck-engine-1-0")), "the engine that the hung router lacks")
    with pytest.raises(TimeoutError):
        call(f"{url(router)}/liveness", timeout=0.5)

    signal("CONT")
    wait_until_routers_hold_their_engines(real, ["stuck"], engines=2)
    assert restarts(real, router) == 0
