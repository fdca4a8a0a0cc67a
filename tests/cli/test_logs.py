import pytest

from tests.cli.live_pools import Settled, ago, model
from workerpool.cli import logs, targets


@pytest.mark.parametrize(("target", "expected"), [(None, True), ("m", True), ("m-e/1", True), ("m-e/0", False)])
def test_previous_has_the_last_lines_of_a_pod_that_was_replaced(target, expected, capsys):
    pool = Settled({"models": [model()]})
    message = "exited with code 2; check its logs, which end:\nusage:\nno such flag"
    pool.status["groups"][0]["lastFailure"] = {"worker": "p-m-e-1-0", "reason": "x", "message": message, "time": ago(0)}
    wanted = logs.Wanted(target, None, follow=False, previous=True, tail=1, since=None, timestamps=False, as_json=False)
    reader = logs.Logs(None, pool.live, targets.selector(pool.live, target), wanted)
    assert reader.print_last_failures(pool.live) == expected
    assert capsys.readouterr().out == "[p-m-e-1-0] no such flag\n" * expected
