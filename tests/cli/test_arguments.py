import pytest
import typer
from typer.testing import CliRunner

from tests.cli.live_pools import Settled, model
from workerpool.cli import targets
from workerpool.cli.app import app


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("wait p --timeout 10", "must be a duration with its unit"),
        ("wait p --timeout -5s", "must be a duration with its unit"),
        ("wait p --for ready", "is not one of 'rollout', 'job'"),
        ("status ../secrets", "must be a pool's name"),
        ("logs p m --job", "cannot be used with TARGET"),
        ("logs p -f --previous", "cannot be used with --follow"),
        ("run --weights-cache-size lots", "must be a size"),
        ("run --weights-cache-directory cache", "must be an absolute path"),
        ("undo p --to-revision 0", "--to-revision"),
        ("keys add p team/a", "must be a name of letters"),
        ("keys add p ..data", "must be a name of letters"),
        ("keys list p --secret ../pods", "must be a Secret's name"),
        ("keys revoke p a --id sk-123", "must be a key's id"),
        ("keys revoke p a --id 0123abcd --keep-newest", "cannot be used with --id"),
        ("top p --interval 0", "must be more than 0"),
    ],
)
def test_a_mistake_in_the_command_line_is_named_before_any_cluster_is_asked(line, message):
    result = CliRunner().invoke(app, line.split(), env={"KUBECONFIG": "/absent"})
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.fixture
def live():
    return Settled({"models": [model({"name": "e", "replicas": 2}), model(name="n")]}).live


@pytest.mark.parametrize(
    ("target", "pods"),
    [
        ("m", "m-e-0 m-e-1 m-router-0"),
        ("m-e", "m-e-0 m-e-1"),
        ("m-e/1", "m-e-1"),
        ("m-e/7", ""),
        ("p-m-e-1-0", "m-e-1"),
    ],
)
def test_a_target_is_a_model_a_group_a_cell_or_a_pod(live, target, pods):
    selects = targets.selector(live, target)
    assert {pod["metadata"]["name"] for pod in live.pods if selects(pod["metadata"])} == {
        f"p-{p}-0" for p in pods.split()
    }


@pytest.mark.parametrize("target", ["e", "", "m-e/", "m/0"])
def test_any_other_target_is_refused_with_those_that_there_are(live, target, capsys):
    with pytest.raises(typer.Exit):
        targets.selector(live, target)
    assert "it has m, n, m-e," in capsys.readouterr().err
