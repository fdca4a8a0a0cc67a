import pytest

from workerpool.cli import check_findings as findings
from workerpool.cli.check_findings import Disk, Unknown

DENIED = Unknown("forbidden")
GIB = 2**30
GPU = "nvidia.com/gpu"
NO_RIGHT = 'User "u" cannot create resource "pods"'


def operator(*flags, image="r/workerpool:1.2.0", chart="1.2.0", available=2):
    meta = {"name": "workerpool", "namespace": "ops", "labels": {"app.kubernetes.io/version": chart}}
    pod = {"containers": [{"image": image, "args": ["run", *flags]}]}
    return {"metadata": meta, "spec": {"template": {"spec": pod}}, "status": {"availableReplicas": available}}


def node(name="n", gpus=0, ready=True, labels=None, **spec):
    status = {"allocatable": {"cpu": "4", GPU: str(gpus)}, "conditions": [{"type": "Ready", "status": str(ready)}]}
    return {"metadata": {"name": name, "labels": labels or {}}, "spec": spec, "status": status}


def pod(gpus=0, ports=(), phase="Running"):
    container = {"resources": {"requests": {GPU: str(gpus)}}, "ports": [{"hostPort": port} for port in ports]}
    return {"spec": {"nodeName": "n", "containers": [container]}, "status": {"phase": phase}}


def namespace(level=None):
    return {"metadata": {"labels": {findings.ENFORCED_LEVEL: level} if level else {}}}


def definition(*fields):
    return {"spec": {"versions": [{"name": "v1", "schema": dict.fromkeys(fields)}]}}


CASES = [
    (findings.kubernetes, [{"gitVersion": "v1.30.2-eks-1a2b"}], "ok", "v1.30.2"),
    (findings.kubernetes, [{"gitVersion": "v1.9.11"}], "problem", "upgrade to 1.30"),
    (findings.kubernetes, [{}], "unknown", "its version"),
    (findings.crd, [definition("a"), definition("a")], "ok", ""),
    (findings.crd, [definition("a"), definition("a", "b")], "problem", "another version"),
    (findings.crd, [None, definition()], "problem", "not installed"),
    (findings.crd, [DENIED, definition()], "unknown", "forbidden"),
    (findings.operator, [[operator()], "ml", "1.2.0"], "ok", "ops/workerpool runs 1.2.0"),
    (findings.operator, [[operator("--namespace=rl"), operator("--namespace", "ml")], "ml", "1.2.0"], "ok", ""),
    (findings.operator, [[operator(image="r:5000/workerpool@sha256:ab")], "ml", "1.2.0"], "ok", ""),
    (findings.operator, [[operator(image="r/workerpool:1.1.0")], "ml", "1.2.0"], "problem", "is 1.1.0, and this"),
    (findings.operator, [[operator(image="r/workerpool:dev", chart=None)], "ml", "1.2.0"], "unknown", "its version"),
    (findings.operator, [[operator("--namespace=rl")], "ml", "1.2.0"], "problem", "none runs the pools of ml"),
    (findings.operator, [[operator(), operator()], "ml", "1.2.0"], "problem", "keep one"),
    (findings.operator, [[operator(available=0)], "ml", "1.2.0"], "problem", "no available replica"),
    (findings.operator, [[], "ml", "1.2.0"], "problem", "not installed"),
    (findings.operator, [DENIED, "ml", "1.2.0"], "unknown", "forbidden"),
    (findings.pod_security, ["ml", namespace(), None], "ok", "allows the host network"),
    (findings.pod_security, ["ml", DENIED, 'violates PodSecurity "baseline:latest"'], "problem", "enforces baseline"),
    (findings.pod_security, ["ml", namespace("restricted"), NO_RIGHT], "problem", "enforces restricted"),
    (findings.pod_security, ["ml", namespace("privileged"), NO_RIGHT], "ok", "enforces privileged"),
    (findings.pod_security, ["ml", namespace("privileged"), "a webhook denied it"], "unknown", "a webhook denied"),
    (findings.pod_security, ["ml", namespace(), NO_RIGHT], "unknown", "cannot create"),
    (findings.pod_security, ["ml", None, "not found"], "problem", "does not exist"),
    (findings.gpus, [[node(gpus=8)], [pod(3), pod(4, phase="Failed")]], "ok", f"8 {GPU} on 1 node; free: 5 {GPU}"),
    (findings.gpus, [[node(gpus=8)], [pod(8)]], "warning", "free: none"),
    (findings.gpus, [[node(), node("m", 8, unschedulable=True)], []], "warning", "no node offers one"),
    (findings.gpus, [[node(labels={"nvidia.com/gpu.present": "true"})], []], "problem", "device plugin"),
    (findings.gpus, [[node(gpus=8, ready=False)], []], "problem", "no node is ready"),
    (findings.gpus, [[node(gpus=8)], DENIED], "unknown", "not how many are free"),
    (findings.gpus, [DENIED, DENIED], "unknown", "forbidden"),
    (findings.port_range, [operator(), [pod(ports=[80, 21100])]], "ok", "20000-21999, with 1999 free"),
    (findings.port_range, [operator("--port-range=7000-7001"), [pod(ports=[7000, 7001])]], "warning", "free on n;"),
    (findings.port_range, [operator("--port-range=31000-31999"), []], "warning", "overlaps NodePorts"),
    (findings.port_range, [operator("--port-range=9-1"), []], "problem", "ends before it starts"),
    (findings.port_range, [operator(), DENIED], "unknown", "not how much of it is free"),
    (findings.disk, [operator(), {"n": Disk(1000 * GIB, 900 * GIB)}], "ok", "room for 700.0 GiB on n"),
    (findings.disk, [operator(), {"m": Disk(9000 * GIB, 9000 * GIB), "n": Disk(100, 10)}], "warning", "0 KiB on n"),
    (findings.disk, [operator("--weights-cache-size=50Gi"), {"n": Disk(100 * GIB, 70 * GIB)}], "ok", "50.0 GiB"),
    (findings.disk, [operator(), {"m": Disk(GIB, GIB), "n": DENIED}], "unknown", "no figures from n: forbidden"),
    (findings.disk, [DENIED, {"n": Disk(GIB, GIB)}], "unknown", "size is not known"),
]


@pytest.mark.parametrize(("judge", "facts", "state", "words"), CASES)
def test_each_finding_says_what_is_lacking_or_that_it_is_unknown(judge, facts, state, words):
    finding = judge(*facts)
    assert (finding.state, words in finding.message) == (state, True), finding


def test_only_the_disks_of_gpu_nodes_count_where_there_are_any():
    assert findings.caching_nodes([node("cpu"), node("gpu", 8), node("lost", 8, ready=False)]) == ["gpu"]
    assert findings.caching_nodes([node("cpu")]) == ["cpu"]
