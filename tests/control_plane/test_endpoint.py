"""The endpoint's objects, table and conditions, with Kubernetes' own Deployment controller and simulated replicas."""

import json
import subprocess
import sys
from pathlib import Path

from testbed.cluster.client import condition, is_true
from testbed.drivers import helm
from testbed.drivers.foreign_kinds import foreign_crd
from testbed.drivers.pools import Pool
from testbed.waiting import wait_for
from tests.control_plane.test_object_drift import assert_at_rest
from workerpool.api.endpoint_table import Table

IMAGE = "--endpoint-image=example/workerpool:1"
KINDS = ("deployments", "configmaps", "pdb", "ingresses")


def model(name):
    return {"name": name, "path": f"/{name}", "runtime": "sglang", "image": "e:1", "engines": [{"name": "e"}]}


def replicas(sim):
    found = sim.list("pods", "workerpool.dev/endpoint=pool")
    return [pod["metadata"]["name"] for pod in found if "deletionTimestamp" not in pod["metadata"]]


def its_kinds(sim):
    return [kind for kind in KINDS if sim.find(kind, "pool-endpoint")]


def test_it_is_added_repaired_suspended_and_removed_without_touching_an_engine(sim):
    sim.add_nodes(2)
    sim.operator(IMAGE)
    pool = Pool(sim, models=[model("a")])
    assert [entry["name"] for entry in pool.settled()["endpoints"]] == ["a"]
    assert (its_kinds(sim), sim.find("service", "pool"), sim.find("secret", "pool-endpoint-token")) == ([], None, None)
    before = pool.uids(component="engine")

    pool.apply(endpoint={"podTemplate": {"spec": {"hostIPC": False}}})  # The API server does not store this false.
    url = f"http://pool.{sim.namespace}.svc:8000"
    assert pool.settled()["endpoints"][0] == {"name": "endpoint", "url": url, "ready": "2/2"}
    assert pool.uids() == before  # The router has gone.
    first = replicas(sim)
    restricted = {"name": "copy", "namespace": sim.create_namespace(labels=helm.RESTRICTED)}
    template = sim.get("deployment", "pool-endpoint")["spec"]["template"]
    sim.create({"apiVersion": "v1", "kind": "Pod", "metadata": restricted, "spec": template["spec"]}, dry_run=True)

    pool.apply(models=[model("a"), model("b") | {"servedName": "org/B"}])
    pool.settled()

    def table_everywhere():
        stored = Table.model_validate_json(sim.get("configmap", "pool-endpoint")["data"]["table.json"])
        assert [Table.model_validate(sim.pod_server(name).table()) for name in first] == [stored, stored]
        return stored

    table = wait_for(table_everywhere, "the ConfigMap and the replicas to agree", 60)
    assert table.routes["org/B"].url == f"http://pool-b.{sim.namespace}.svc:8000"
    [group] = table.services[table.routes["org/B"].url].groups
    assert [(engine.name, engine.state) for engine in group.engines] == [("pool-b-e-0-0", "Serving")]
    assert table.replicas_at == (f"pool-endpoint-pods.{sim.namespace}.svc:8001",)
    assert sim.get("service", "pool-endpoint-pods")["spec"]["clusterIP"] == "None"
    assert_at_rest(sim)

    sim.patch("deployment", "pool-endpoint", {"spec": {"replicas": 3}})
    sim.delete("configmap", "pool-endpoint")
    wait_for(lambda: sim.get("deployment", "pool-endpoint")["spec"]["replicas"] == 2, "the count to be put back")
    wait_for(lambda: sim.get("configmap", "pool-endpoint"), "the table to be put back")

    del pool.spec["endpoint"]
    pool.apply()
    assert [entry["name"] for entry in pool.settled()["endpoints"]] == ["a", "b"]
    wait_for(lambda: not (its_kinds(sim) or sim.find("service", "pool") or replicas(sim)), "its objects to go")
    assert before.items() < pool.uids().items()

    pool.apply(endpoint={}, suspend=True)
    status = pool.until(lambda body: body["status"]["endpoints"][0].get("ready") == "0/0", "suspended")
    assert condition({"status": status})["reason"] == "Suspended"
    assert wait_for(lambda: sim.get("deployment", "pool-endpoint"), "the Deployment")["spec"]["replicas"] == 0


def test_status_and_diff_show_it(sim):
    def run(*args, input=None):
        command, env = Path(sys.executable).with_name("workerpool"), {"KUBECONFIG": sim.kubeconfig, "COLUMNS": "200"}
        return subprocess.check_output([command, *args], input=input, text=True, env=env)

    def diff(**changes):
        return run("diff", "-", input=json.dumps(pool.get() | {"spec": pool.spec | changes})).splitlines()[1:]

    sim.add_nodes(1)
    sim.operator(IMAGE)
    pool = Pool(sim, models=[model("a")], endpoint={})
    pool.settled()
    assert f"endpoint  http://pool.{sim.namespace}.svc:8000  2/2 ready" in run("status", "pool")
    assert diff(endpoint={"holdSeconds": 5}) == ["  endpoint: update (holdSeconds changes)"]
    assert diff(endpoint={"keysSecret": "keys"}) == ["  endpoint: restart (keysSecret: unset -> keys)"]
    pool.apply(endpoint={"keysSecret": "keys"})
    assert diff(endpoint={}) == [
        "  endpoint: restart (keysSecret is removed, so anyone can use the models without a key)"
    ]


def test_a_host_is_exposed_only_once_every_replica_asks_for_a_key(sim):
    sim.add_nodes(2)
    sim.operator(IMAGE)
    pool = Pool(sim, models=[model("a")], endpoint={})
    pool.settled()
    keyed = {"keysSecret": "keys", "host": "llm.example.com"}
    with sim.hold_starts():
        pool.apply(endpoint=keyed | {"tlsSecret": "tls"})
        wait_for(lambda: len(replicas(sim)) == 3, "a replica that asks for a key")
        pool.until(lambda body: condition(body, "Reconciling")["reason"] == "UpdatingEndpoint", "updating")
        assert is_true(pool.get()) and not sim.find("ingress", "pool-endpoint")
    pool.settled()
    annotations = sim.get("ingress", "pool-endpoint")["metadata"]["annotations"]
    assert annotations["traefik.ingress.kubernetes.io/router.tls"] == "true"
    ingress = sim.get("ingress", "pool-endpoint")["spec"]
    assert ingress["tls"] == [{"hosts": ["llm.example.com"], "secretName": "tls"}]
    assert ingress["rules"][0]["http"]["paths"][0]["backend"]["service"] == {"name": "pool", "port": {"number": 8000}}

    # No other test installs the Gateway API, so the operator has been running without it.
    pool.apply(endpoint=keyed | {"gateway": {"name": "public"}})
    assert "HTTPRoute" in pool.stalled("Refused")
    assert is_true(pool.get())
    foreign_crd(sim, "gateway.networking.k8s.io", "v1", "HTTPRoute", status=True)
    pool.apply(endpoint=keyed | {"gateway": {"name": "public", "sectionName": "https"}})
    pool.until(lambda body: "no Gateway has accepted" in condition(body, "Reconciling")["message"], "unanswered")

    def judge(*conditions):
        parents = [{"conditions": [{"type": "Accepted", **each}]} for each in conditions]
        sim.patch("httproutes", "pool-endpoint", {"status": {"parents": parents}}, subresource="status")

    generation = sim.get("httproutes", "pool-endpoint")["metadata"]["generation"]
    refused = {"status": "False", "reason": "NotAllowedByListeners", "observedGeneration": generation}
    judge({"status": "True", "observedGeneration": generation - 1}, refused)
    assert "NotAllowedByListeners" in pool.stalled("RouteRefused")
    assert is_true(pool.get())
    judge({"status": "True", "observedGeneration": generation})
    pool.settled()
    route = sim.get("httproutes", "pool-endpoint")["spec"]
    assert route["parentRefs"] == [{"name": "public", "sectionName": "https"}]
    assert not sim.find("ingress", "pool-endpoint")


def test_the_pool_is_ready_only_while_a_replica_can_let_a_client_in(sim):
    def not_ready(message):
        pool.until(lambda body: not is_true(body) and message in condition(body)["message"], message)

    sim.add_nodes(1)
    sim.operator(IMAGE)
    pool = Pool(sim, models=[model("a")], endpoint={"keysSecret": "keys", "replicas": 1})
    pool.settled()
    [name] = replicas(sim)
    server = sim.pod_server(name)

    server.set(network="closed")  # That the operator cannot reach it says nothing about its clients.
    assert pool.until(lambda body: body["status"].get("unreachable"), "unreachable")["unreachable"][0]["worker"] == name
    assert is_true(pool.get())

    server.set(network="up", keys=0)
    assert "kubectl create secret generic keys" in pool.stalled("EndpointHasNoKeys")
    not_ready("outage: the endpoint has no keys")
    server.set(keys=1)
    pool.settled()

    # While a replica without keys is replaced, the Secret that the spec now names is not blamed for it.
    server.set(keys=0)
    pool.stalled("EndpointHasNoKeys")
    with sim.hold_starts():
        pool.apply(endpoint={"keysSecret": "mended", "replicas": 1})
        wait_for(lambda: len(replicas(sim)) == 2, "its successor")
        pool.until(lambda body: not is_true(body, "Stalled"), "no longer stalled")
    pool.settled()
    assert "mended" not in json.dumps(sim.list("events", fields="type=Warning,involvedObject.name=pool"))
    [name] = replicas(sim)

    with sim.hold_starts():
        sim.delete("pod", name)
        not_ready("outage: no replica of the endpoint is ready")
    pool.settled()


def test_replicas_that_cannot_start_stall_the_pool_with_the_cause(sim):
    sim.add_nodes(1)
    without_image = sim.operator()
    pool = Pool(sim, models=[model("a")], endpoint={"podTemplate": {"spec": {"serviceAccountName": "absent"}}})
    assert "--endpoint-image" in pool.stalled("NoEndpointImage")
    without_image.kill()
    sim.operator(IMAGE)
    wait_for(lambda: "the endpoint's pods are refused" in pool.stalled("Refused"), "the missing account", 60)
    pool.apply(endpoint={"podTemplate": {"spec": {"nodeSelector": {"no": "such"}}}})
    assert "the endpoint's pod pool-endpoint-" in pool.stalled("Unschedulable")
    assert not is_true(pool.get())


def test_a_service_name_that_another_pool_holds_is_reported_and_never_exposed(sim):
    sim.add_nodes(1)
    sim.operator(IMAGE)
    Pool(sim, "x", models=[model("y")]).settled()
    exposed = {"keysSecret": "keys", "host": "llm.example.com"}
    pool = Pool(sim, "x-y", models=[model("a")], endpoint=exposed)
    assert "serviceName" in pool.stalled("NameTaken")
    pool.until(lambda body: body["status"]["endpoints"][0]["ready"] == "2/2", "running")
    assert not is_true(pool.get()) and not sim.list("ingresses")
    pool.apply(endpoint=exposed | {"serviceName": "llm"})
    assert pool.settled()["endpoints"][0]["url"].startswith("http://llm.")
    assert sim.list("ingresses")
