import json
import subprocess
import sys
import time
import urllib.request

import pytest

from testbed.artifacts.images import IMAGE, MODEL, PAUSE_IMAGE
from testbed.artifacts.model import is_trained
from testbed.cluster.client import Object, is_true
from testbed.cluster.real.cluster import RealCluster
from testbed.waiting import wait_for

NON_ROOT = {"runAsUser": 1000, "runAsGroup": 1000, "runAsNonRoot": True}


def pod(name: str, script: str, node: str | None = None, host: bool = False, **container: object) -> Object:
    main = {"name": "main", "image": IMAGE, "command": ["bash", "-c", script], "securityContext": NON_ROOT}
    spec = {
        "containers": [main | container],
        "nodeName": node,
        "hostNetwork": host,
        "dnsPolicy": "ClusterFirstWithHostNet",
        "restartPolicy": "Never",
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec}


def start(real: RealCluster, *pods: Object) -> list[str]:
    """Returns the pods' addresses, once they are ready."""
    names = [real.create(body)["metadata"]["name"] for body in pods]
    wait_for(lambda: all(is_true(real.get("pod", name)) for name in names), f"{names} to be ready", 90)
    return [real.get("pod", name)["status"]["podIP"] for name in names]


def output(real: RealCluster, body: Object) -> str:
    name = real.create(body)["metadata"]["name"]
    wait_for(lambda: real.get("pod", name)["status"]["phase"] in ("Succeeded", "Failed"), f"{name} to end", 120)
    return real.logs(name)


def fetch(url: str, body: Object | None = None, timeout: float = 2) -> str:
    request = urllib.request.Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=timeout) as response:
        return response.read().decode()


def test_every_pod_and_service_is_reached_from_both_networks_and_from_the_test(real: RealCluster) -> None:
    places = {"host1": ("node1", True), "host2": ("node2", True), "own1": ("node1", False), "own2": ("node2", False)}
    services = {}
    for name in places:
        spec = {"selector": {"app": name}, "ports": [{"port": 80, "targetPort": 20000}]}
        metadata = {"name": f"to-{name}"}
        services[name] = real.create({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
    serve = "cd /tmp && printf {} > index.html && exec python -m http.server 20000"
    addresses = start(real, *(pod(name, serve.format(name), *place) for name, place in places.items()))

    assert addresses[:2] == [real.node_ips["node1"], real.node_ips["node2"]]
    for name, address in zip(places, addresses, strict=True):
        for url in (f"http://{address}:20000", f"http://{services[name]['spec']['clusterIP']}"):
            assert wait_for(lambda url=url: fetch(url), url) == name
    call_all = f"import urllib.request as r; print(*(r.urlopen('http://to-' + n).read().decode() for n in {[*places]}))"
    for name in places:
        assert real.kubectl("exec", name, "--", "python", "-c", call_all).stdout.split() == [*places]
    assert '"GET / HTTP/1.1" 200' in real.logs("own2")


@pytest.mark.skipif(not is_trained(), reason="the model could not be downloaded")
def test_llama_server_answers_in_a_pod_that_asks_for_a_large_machine(real: RealCluster) -> None:
    resources = {"limits": {"nvidia.com/gpu": 8, "amd.com/gpu": 8, "cpu": 64, "memory": "512Gi"}}
    probe = {"httpGet": {"path": "/health", "port": 20000}, "periodSeconds": 1}
    script = f"exec llama-server --model {MODEL} --host 0.0.0.0 --port 20000 --ctx-size 256 --threads 1"
    [address] = start(real, pod("llama", script, resources=resources, readinessProbe=probe))
    question = {"role": "user", "content": "What is the capital of France?"}
    request = {"messages": [question], "max_tokens": 12, "temperature": 0}
    assert "Paris" in fetch(f"http://{address}:20000/v1/chat/completions", request, timeout=60)


@pytest.mark.ray
def test_ray_and_the_routers_run_in_a_pod(real: RealCluster) -> None:
    script = """
        set -e
        python -c 'import workerpool, testbed.waiting'
        vllm-router --help > /dev/null
        python -m sglang_router.launch_router --help > /dev/null
        export RAY_AUTH_MODE=disabled
        ray start --head --num-cpus=1 --object-store-memory=80000000 --include-dashboard=false
        python -c 'import ray; ray.init(); print("the task gave", ray.get(ray.remote(lambda: 6 * 7).remote()))'
    """
    assert "the task gave 42" in output(real, pod("ray", script, host=True))


def test_another_image_gets_none_of_the_mounts(real: RealCluster) -> None:
    # The pause image's one file is busybox, which is whatever program it is called as.
    start(real, pod("bare", "", image=PAUSE_IMAGE, command=["/sleep", "1000"]))
    refusal = real.kubectl("exec", "bare", "--", "/usr/bin/env", check=False)
    assert "no such file or directory" in refusal.stderr


def test_a_scope_frees_the_ports_of_its_pods_and_processes(real_cluster: RealCluster) -> None:
    def listeners() -> str:
        return real_cluster.run_on_node("node1", ["ss", "-ltn"], stdout=subprocess.PIPE, text=True).communicate()[0]

    with real_cluster.scope() as real:
        real.run_on_node("node1", [sys.executable, "-m", "http.server", "20001"])
        stubborn = pod("stubborn", "trap '' TERM; exec python -m http.server 20000", "node1", host=True)
        stubborn["spec"]["terminationGracePeriodSeconds"] = 100
        start(real, stubborn)
        wait_for(lambda: ":20000" in listeners() and ":20001" in listeners(), "both listeners")
        real.delete("pod", "stubborn")
        wait_for(lambda: real.list("events", fields="reason=Killing"), "the kubelet to begin the long wait")
        real.kubectl("cordon", "node1")
        began = time.monotonic()
    assert time.monotonic() - began < 30
    assert ":2000" not in listeners()
    assert not real_cluster.get("node", "node1")["spec"].get("unschedulable")
