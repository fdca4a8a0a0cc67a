"""The promise about ports, on real nodes with real listeners."""

import socket
import subprocess
import sys

from testbed.artifacts.images import IMAGE
from testbed.cluster.client import is_true
from testbed.drivers.pools import Pool, collisions, host_ports, workers
from testbed.standins import IDENTITY
from testbed.waiting import wait_for
from tests.e2e.standin_pools import apply, model, served_by, service_url

# Binds a run of ports as an engine would, so that one which is taken is a crash, and tells each caller its name.
LISTENER = """
import select, signal, socket, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
first, count, name = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
listeners = [socket.create_server(("", port)) for port in range(first, first + count)]
print("listening", flush=True)
while True:
    for listener in select.select(listeners, [], [])[0]:
        with listener.accept()[0] as caller:
            caller.sendall(name.encode())
"""
ON_NODE1 = {"spec": {"nodeSelector": {"kubernetes.io/hostname": "node1"}}}


def listeners(replicas=1, width=3, **fields):
    command = ["python3", "-S", "-c", LISTENER, "$(ports.http)", str(width), "cell $(cell.index)"]
    return workers("w", replicas, width, image=IMAGE, command=command) | fields


def listen_outside_kubernetes(real, node, port):
    process = real.run_on_node(
        node, [sys.executable, "-c", LISTENER, str(port), "1", "stranger"], stdout=subprocess.PIPE
    )
    assert process.stdout.readline() == b"listening\n"
    return process


def who_listens(host, port):
    def ask():
        with socket.create_connection((host, port), timeout=5) as connection:
            return connection.recv(100).decode()

    return wait_for(ask, f"a listener at {host}:{port}", 60)


def containers(pod):
    return pod["status"].get("initContainerStatuses", []) + pod["status"].get("containerStatuses", [])


def has_started(pod):
    return any("waiting" not in main["state"] for main in pod["status"].get("containerStatuses", []))


def test_eight_listeners_start_on_one_node_at_once_each_on_its_own_ports_and_none_restarts(real):
    real.operator("--image", IMAGE)
    pool = Pool(real, workers=[listeners(8, gpus=1, podTemplate=ON_NODE1)])
    record = real.watch()
    allocations = pool.settled(120)["allocations"]
    for cell, block in enumerate(allocations):
        ports = range(block["start"], block["start"] + block["count"])
        assert [who_listens(real.node_ips["node1"], port) for port in ports] == [f"cell {cell}"] * 3
    assert len(allocations) == len(record.uids()) == 8
    assert [entry["restartCount"] for pod in pool.pods().values() for entry in containers(pod)] == [0] * 16
    assert not collisions(real)


def test_a_worker_never_starts_on_a_block_in_which_a_stranger_listens_and_runs_on_another(real):
    listen_outside_kubernetes(real, "node1", 21101)
    real.operator("--image", IMAGE)
    record = real.watch()
    pool = Pool(real, workers=[listeners(podTemplate=ON_NODE1)])
    status = pool.settled(120)

    first, second = record.created()
    assert 21101 in host_ports(first) and 21101 not in host_ports(second)
    assert not any(has_started(seen.object) for seen in record.events if seen.uid == first["metadata"]["uid"])
    [event] = pool.events("PortInUse")
    assert "port 21101" in event and "node node1" in event
    assert [(entry["node"], entry["port"]) for entry in status["quarantine"]] == [("node1", 21101)]
    assert who_listens(real.node_ips["node1"], status["allocations"][0]["start"]) == "cell 0"
    assert who_listens(real.node_ips["node1"], 21101) == "stranger"


def test_a_pinned_port_that_a_stranger_holds_tries_the_other_node_then_stalls_and_is_never_renumbered(real):
    for node in real.node_ips:
        listen_outside_kubernetes(real, node, 7000)
    real.operator("--image", IMAGE)
    record = real.watch()
    pool = Pool(real, workers=[listeners(width=1, ports=[{"name": "http", "port": 7000}])])
    message = pool.stalled("PortConflict", 120)

    assert "pool-w-0-0" in message and "port 7000" in message and "outside Kubernetes" in message
    assert {seen.object["spec"].get("nodeName") for seen in record.events} == {None, "node1", "node2"}
    assert {tuple(host_ports(pod)) for pod in record.created()} == {(7000,)}
    assert not any(has_started(seen.object) for seen in record.events)


def test_a_stable_worker_comes_back_under_the_same_name_and_ports_even_on_another_node(real):
    operator = real.operator("--image", IMAGE)
    caller = workers("caller", ports=0, image=IMAGE, podTemplate={"spec": {"terminationGracePeriodSeconds": 1}})
    pool = Pool(real, workers=[listeners(stableAddresses=True), caller])
    before = next(entry for entry in pool.settled(120)["allocations"] if entry["worker"] == "pool-w-0-0")
    host = f"pool-w-0-0.pool-w-pods.{real.namespace}.svc"
    ask = f"import socket; s = socket.create_connection(({host!r}, {before['start']}), 5); print(s.getpeername()[0])"

    def reached():
        return real.kubectl("exec", "pool-caller-0-0", "--", "python3", "-S", "-c", ask).stdout.strip()

    wait_for(lambda: reached() == real.node_ips[before["node"]], "the name to lead to the worker", 60)
    operator.kill()  # The ports must be remembered by more than the process.
    real.kubectl("cordon", before["node"])
    real.kubectl("delete", "pod", "pool-w-0-0")
    real.operator("--image", IMAGE)
    after = next(entry for entry in pool.settled(120)["allocations"] if entry["worker"] == "pool-w-0-0")
    assert after["node"] != before["node"]
    assert after | {key: before[key] for key in ("node", "uid", "cellId")} == before
    wait_for(lambda: reached() == real.node_ips[after["node"]], "the name to lead to the new worker", 60)


def test_a_service_named_vllm_does_not_keep_a_stand_in_vllm_from_starting(real):
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "vllm"}, "spec": {"ports": [{"port": 80}]}}
    real.create(service)
    real.operator("--image", IMAGE)
    # For several nodes the operator leaves VLLM_PORT unset, so nothing would hide the one made from the Service.
    pool = apply(real, "p", model("m", "vllm", {"name": "engine", "nodes": 2}, router={"kind": "none"}))
    pool.settled(120)
    assert served_by(service_url(real, "p-m"), "m")["engine"]["pod"] == "p-m-engine-0-0"
    assert "tcp://" not in real.kubectl("exec", "p-m-engine-0-0", "--", "sh", "-c", "echo $VLLM_PORT").stdout


def test_pod_networking_serves_under_the_baseline_level_which_refuses_host_networking(real):
    real.kubectl("label", "namespace", real.namespace, "pod-security.kubernetes.io/enforce=baseline")
    real.operator("--image", IMAGE)
    pool = Pool(real, "p", env=IDENTITY, models=[model("m", "sglang", {"name": "engine", "nodes": 2})])
    assert "network: Pod" in pool.stalled("PodSecurity")
    pool.apply(network="Pod")
    pool.settled(120)

    assert served_by(service_url(real, "p-m"), "m")["engine"]["ranks"] == [0, 1]
    for pod in pool.pods().values():
        assert is_true(pod) and not host_ports(pod) and pod["status"]["podIP"] != pod["status"]["hostIP"]
