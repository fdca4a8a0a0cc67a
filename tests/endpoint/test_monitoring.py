"""The chart's alerts and dashboard, and `workerpool top`, read what a real replica reports."""

import urllib.request

import pytest
import yaml

from testbed.drivers.prometheus import RULES, Prometheus
from testbed.waiting import wait_for
from tests.endpoint import engines
from tests.endpoint.servers import ask
from workerpool.cli import top, top_figures

USAGE = b'{"prompt_tokens": 8, "completion_tokens": 6, "prompt_tokens_details": {"cached_tokens": 2}}'
EVENTS = [b'data: {"choices": [{"delta": {"content": "a"}}]}\n\n', b'data: {"choices": [], "usage": %b}\n\n' % USAGE]


def read(replica, at):
    with urllib.request.urlopen(f"{replica.admin_url}/metrics", timeout=30) as response:
        return {"replica": top_figures.reading(response.read().decode(), at)}


@pytest.fixture
def scene(tmp_path):
    """A replica of its own, which has counted nothing yet."""
    with engines.start(tmp_path) as replica, engines.Scene(replica) as made:
        yield made


def test_top_the_dashboard_and_the_alerts_find_a_replicas_metrics(scene, tmp_path):
    replica, [engine] = scene.replica, scene.engines()
    engine.default = lambda exchange: exchange.stream(*EVENTS, b"data: [DONE]\n\n")
    engine.hold()
    scene.serve([engine], group={"max_running": 1})
    before = read(replica, at=0)
    answers = [scene.later(engines.chat("a", stream=True)) for _ in range(2)]
    scene.until_queued(1)
    [model] = top.report([before, read(replica, at=1)])["models"]
    assert (model["model"], model["inFlight"], model["queued"]) == ("m", 2, 1)

    engine.finish(2)
    assert [answer.result().status for answer in answers] == [200, 200]
    wait_for(lambda: replica.metric("requests_total") == 2, "the requests to be counted", 60)
    report = top.report([before, read(replica, at=4)])
    [model], [client] = report["models"], report["clients"]
    [listed] = (row for row in report["engines"] if row["engine"] == engine.listed().name)
    assert (listed["limit"], client["client"], client["queueP95Seconds"] > 0) == (1, "alice", True)
    for row in (model, listed, client):
        assert (row["promptTokensPerSecond"], row["completionTokensPerSecond"], row["cachedShare"]) == (4, 3, 0.25)
        assert row["firstTokenP95Seconds"] > 0

    scene.serve([engine], hold_seconds=0)
    assert ask(replica, {"model": "other"}).status == 503  # Errors and held requests have no series until then.
    [rules] = (group["rules"] for group in yaml.safe_load(RULES.read_text())["groups"] if "endpoints" in group["name"])
    with Prometheus(tmp_path, replica.admin_url.removeprefix("http://")) as prometheus:
        prometheus.check_panels(row="Engines")
        prometheus.check_panels(row="Clients")
        prometheus.check_names(" ".join(rule["expr"] for rule in rules))
