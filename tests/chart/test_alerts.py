"""Feeds series to the alert rules with the real promtool. Samples are a minute apart, in its notation."""

import json
import subprocess

import pytest
import yaml

from testbed.artifacts import debian
from testbed.drivers import helm

RULES = helm.CHART / "files" / "alerts.yaml"
POOL = 'namespace="ml",pool="chat"'
LEADING = {"workerpool_leader": "1x120"}
READY, STARTING = (f'workerpool_cells{{{POOL},group="g",state="{state}"}}' for state in ("ready", "starting"))
STALLED = f'workerpool_condition{{{POOL},type="Stalled",reason="Unschedulable"}}'
POOL_READY = f'workerpool_condition{{{POOL},type="Ready",reason="Serving"}}'
NO_ROOM = f'workerpool_condition{{{POOL},type="Scaling",reason="NoRoom"}}'
WANTED = f'workerpool_autoscaling_cells{{{POOL},group="g"}}'
RESTARTS = f'workerpool_cell_restarts_total{{{POOL},group="g"}}'
ERRORS = f"workerpool_reconcile_errors_total{{{POOL}}}"
HELD, FREE, QUARANTINES = (
    f'workerpool_{name}{{node="n"}}' for name in ("ports_held", "ports_free", "quarantines_total")
)
STANDBY = 'workerpool_leader{instance="b"}'
CLIENT = f'{POOL},model="m",key="ide"'
ANSWERED, LIMITED, FAILED = (f'workerpool_endpoint_requests_total{{{CLIENT},code="{c}"}}' for c in (200, 429, 503))
CUT = f'workerpool_endpoint_errors_total{{{CLIENT},reason="reply_cut"}}'
HELD_REQUESTS, QUEUED = (f"workerpool_endpoint_requests_{state}{{{CLIENT}}}" for state in ("held", "queued"))
WITHIN_10, WITHIN_30, BEGUN = (
    f'workerpool_endpoint_engine_time_to_first_token_seconds_bucket{{{POOL},model="m",engine="e",le="{bound}"}}'
    for bound in ("10.0", "30.0", "+Inf")
)
FOUND, HEARD = (f"workerpool_endpoint_replicas_{name}{{{POOL}}}" for name in ("found", "heard"))
STEADY = "0+100x120"

# The series, and the one alert that fires after 90 minutes, if any.
CASES = {
    "a leader and a standby": ({STANDBY: "0x120"}, None),
    "only standbys": ({"workerpool_leader": "0x120", STANDBY: "0x120"}, "OperatorDown"),
    "no replica at all": ({"workerpool_leader": "1x60 stale"}, "OperatorDown"),
    "a takeover": ({"workerpool_leader": "1x87 stale", STANDBY: "0x120"}, None),
    "a stalled pool": ({STALLED: "0x60 1x60"}, "Stalled"),
    "a stall that cleared": ({STALLED: "1x80 0x40"}, None),
    "a group that lost every cell": ({READY: "2x60 0x60", STARTING: "0x60 2x60"}, "GroupDown"),
    "a group that lost one cell": ({READY: "2x60 1x60", STARTING: "0x60 1x60"}, None),
    "a first model load": ({READY: "0x120", STARTING: "2x120"}, None),
    "a group scaled to zero": ({READY: "2x60 0x60", STARTING: "0x120"}, None),
    "an outage": ({READY: "2x60 0x60", STARTING: "0x60 2x60", POOL_READY: "1x60 stale"}, "GroupDown"),
    "a sleeping model's routers": ({READY: "1x30 0x90", STARTING: "0x30 1x90", POOL_READY: "1x120"}, None),
    "a sleeping model": ({READY: "1x30 0x90", WANTED: "1x30 0x90", POOL_READY: "1x120"}, None),
    "a slow wake": ({READY: "1x30 0x90", STARTING: "0x70 1x50", WANTED: "0x70 1x50", POOL_READY: "1x120"}, None),
    "a wake that does not end": ({READY: "1x30 0x90", WANTED: "0x50 1x70", POOL_READY: "1x120"}, "NotWaking"),
    "an autoscaled model's first load": ({READY: "0x120", STARTING: "1x120", WANTED: "1x120"}, None),
    "no room to grow": ({NO_ROOM: "_x60 1x60"}, "NoRoom"),
    "a wait for a new node": ({NO_ROOM: "_x80 1x40"}, None),
    "a restart every few minutes": ({RESTARTS: "0+0.25x120"}, "CellsRestarting"),
    "one restart": ({RESTARTS: "0x80 1x40"}, None),
    "errors that go on": ({ERRORS: "0+1x120"}, "ReconcileFailing"),
    "one burst of errors": ({ERRORS: "0x80 9x40"}, None),
    "a nearly full range": ({HELD: "1900x120", FREE: "100x120"}, "PortsRunningOut"),
    "a half full range": ({HELD: "1000x120", FREE: "1000x120"}, None),
    "a node's first quarantine": ({QUARANTINES: "_x80 1x40"}, "PortsQuarantined"),
    "another quarantine": ({QUARANTINES: "1x80 2x40"}, "PortsQuarantined"),
    "an old quarantine": ({QUARANTINES: "1x120"}, None),
    "a tenth of requests failing": ({ANSWERED: STEADY, FAILED: "0+10x120"}, "RequestsFailing"),
    "failures beside a flood of 429": ({ANSWERED: STEADY, FAILED: "0+10x120", LIMITED: "0+900x120"}, "RequestsFailing"),
    "a tenth of streams cut": ({ANSWERED: STEADY, CUT: "0+10x120"}, "RequestsFailing"),
    "a few failures, and a client at its limit": ({ANSWERED: STEADY, FAILED: "0+1x120", LIMITED: STEADY}, None),
    "a lone request that failed": ({FAILED: "0x86 1x34"}, None),
    "requests held for long": ({HELD_REQUESTS: "0x75 3x5 0 3x40"}, "RequestsHeld"),
    "requests held for a wake": ({HELD_REQUESTS: "0x84 3x36"}, None),
    "a long wait for room": ({QUEUED: "20x120", ANSWERED: STEADY}, "RequestsQueued"),
    "a queue that nobody leaves": ({QUEUED: "1x120"}, "RequestsQueued"),
    "a queue that moves fast": ({QUEUED: "2x120", ANSWERED: STEADY}, None),
    "a burst that queues": ({QUEUED: "0x82 500x3 0x35", ANSWERED: STEADY}, None),
    "slow first tokens": ({WITHIN_10: "0+80x120", WITHIN_30: STEADY, BEGUN: STEADY}, "FirstTokenSlow"),
    "a few long prompts": ({WITHIN_10: "0+98x120", WITHIN_30: STEADY, BEGUN: STEADY}, None),
    "a replica that is not heard": ({FOUND: "2x120", HEARD: "2x60 1x60"}, "ReplicasApart"),
    "a replica that has just started": ({FOUND: "1x87 2x33", HEARD: "1x120"}, None),
}


def promtool(*args):
    done = subprocess.run([debian.promtool(), *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_are_valid_and_each_has_a_case_that_fires_it():
    promtool("check", "rules", RULES)
    names = {rule["alert"] for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]}
    assert names == {f"WorkerPool{alert}" for _, alert in CASES.values() if alert}


@pytest.mark.parametrize("case", CASES)
def test_only_the_right_alert_fires(case, tmp_path):
    series, alert = CASES[case]
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "90m",
        "exp_samples": [{"labels": f'{{alertname="WorkerPool{alert}"}}', "value": 1}] if alert else [],
    }
    inputs = [{"series": name, "values": values} for name, values in (LEADING | series).items()]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [firing]}
    (tmp_path / "test.yaml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [test]}))
    promtool("test", "rules", tmp_path / "test.yaml")
