"""The real Prometheus scrapes the operator, and runs the chart's alert rules and dashboard queries on what it gets."""

import re
import sys
import urllib.request

import pytest
import yaml

from testbed.artifacts.images import IMAGE
from testbed.cluster.client import is_true
from testbed.cluster.control_plane import free_port
from testbed.drivers.prometheus import RULES, Prometheus
from testbed.waiting import wait_for

ALERT_QUERIES = [rule["expr"] for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]
WORKERS = {
    "name": "w",
    "image": IMAGE,
    "workersPerCell": 2,
    "command": ["python", "-m", "http.server", "$(ports.http)"],
    "ports": [{"name": "http"}],
    "podTemplate": {"spec": {"nodeSelector": {"kubernetes.io/hostname": "node1"}, "terminationGracePeriodSeconds": 1}},
}


@pytest.fixture
def prometheus(real, tmp_path):
    """Scrapes an operator with the ports 20000 to 20009."""
    metrics_port = free_port()
    real.operator(f"--metrics-port={metrics_port}", "--port-range=20000-20009", f"--image={IMAGE}")
    with Prometheus(tmp_path, f"127.0.0.1:{metrics_port}") as started:
        yield started


@pytest.fixture
def webhook(real):
    """Its Service does not exist, so the API server answers 500 to each pod of the pool `failing`."""
    hook = {
        "name": "absent.example.com",
        "clientConfig": {"service": {"namespace": real.namespace, "name": "absent"}},
        "objectSelector": {"matchLabels": {"workerpool.dev/pool": "failing"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    kind, metadata = "ValidatingWebhookConfiguration", {"name": "absent"}
    real.create(
        {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "webhooks": [hook]}
    )
    yield
    real.delete(kind, "absent")


def pool(name, workers):
    header = {"apiVersion": "workerpool.dev/v1alpha1", "kind": "WorkerPool", "metadata": {"name": name}}
    return header | {"spec": {"workers": [workers]}}


def test_the_metrics_tell_what_happened_and_the_rules_and_the_dashboard_can_read_them(real, prometheus, webhook):
    def expect(query, *values):
        def matches():
            assert prometheus.values(query) == [*values]
            return True

        wait_for(matches, f"{query} to be {values}", 60)

    # A foreign listener on the first port, a spec that cannot run, a failing API server and a lost member.
    real.run_on_node("node1", [sys.executable, "-m", "http.server", "20000"])
    wait_for(lambda: urllib.request.urlopen(f"http://{real.node_ips['node1']}:20000").read(), "the listener")
    real.apply(pool("good", WORKERS))
    real.apply(pool("bad", WORKERS | {"command": ["$(ports.misspelt)"]}))
    wait_for(lambda: is_true(real.get("workerpool", "good")), "the pool", 90)
    good = f'namespace="{real.namespace}",pool="good"'
    expect('workerpool_quarantines_total{node="node1"}', 1)
    expect(f"workerpool_reallocations_total{{{good}}}", 1)
    real.apply(pool("failing", WORKERS))
    real.delete("pod", "good-w-0-1")
    expect(f'workerpool_cell_restarts_total{{{good},group="w"}}', 1)
    expect(f'workerpool_cells{{{good},group="w",state="ready"}}', 1)
    expect(f'sum(workerpool_condition{{{good},type="Ready"}})', 1)
    expect('workerpool_ports_held{node="node1"}', 2)
    expect("workerpool_leader", 1)
    expect('ALERTS{alertname="WorkerPoolStalled",pool="bad"}', 1)
    expect('ALERTS{alertname="WorkerPoolPortsQuarantined",node="node1",alertstate="firing"}', 1)
    assert {rule["health"] for group in prometheus.ask("rules")["groups"] for rule in group["rules"]} == {"ok"}

    prometheus.check_names(" ".join(query for query in ALERT_QUERIES if not re.search("autoscaling|endpoint", query)))
    prometheus.check_panels(row=None)

    real.delete("workerpool", "good")
    expect(f"workerpool_cells{{{good}}}")
    expect(f"workerpool_condition{{{good}}}")
