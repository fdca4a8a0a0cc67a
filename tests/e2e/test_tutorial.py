"""Runs the commands of docs/tutorial.md in one shell, and looks for the output that the page quotes."""

import re

import pytest

from testbed import tutorial
from testbed.artifacts import model
from tests.e2e import pages

REPOSITORY, TAG = "registry.example.com/workerpool", "tutorial"
# The only changes: the testbed has applied the CRD before Helm can, and no start is slow. Its kubelets report no disk,
# so `check` exits as it does for an unknown.
LOCAL = {
    "--timeout=20m": "--timeout=4m",
    REPOSITORY: f"{REPOSITORY},image.tag={TAG} --take-ownership --force-conflicts",
    "workerpool check": "workerpool check || [ $? = 3 ]",
}
END_OF_STEP = "-- end of step --"
ANSWER = "?" * 20  # of the untrained model
SHOW_KUBECONFIG = "echo kubeconfig: $KUBECONFIG $(cksum < $KUBECONFIG)\n"


@pytest.mark.timeout(900)
def test_every_command_of_the_tutorial_works(real, tmp_path):
    steps = []  # Each block of commands, with the lines that the page quotes after it.
    for language, text in pages.blocks("docs/tutorial.md"):
        if language == "sh":
            steps.append((text, []))
        else:
            steps[-1][1].extend(text.splitlines())
    script = "".join(f"{commands}echo; echo {END_OF_STEP} $SECONDS\n" for commands, _ in steps)
    for theirs, ours in LOCAL.items():
        script = script.replace(theirs, ours)

    model.make_untrained_model(tmp_path)
    weights = tmp_path / model.MODEL_FILE
    with tutorial.prepared(real, weights, f"{REPOSITORY}:{TAG}") as hub:
        output = pages.run(real, SHOW_KUBECONFIG + script + SHOW_KUBECONFIG, tmp_path, timeout=840)

    assert 1 <= hub.outflow.sent // weights.stat().st_size <= len(real.node_ips), "a node downloaded the weights again"
    for (commands, quoted), printed in zip(steps, output.split(END_OF_STEP)[:-1], strict=True):
        for line in (*quoted, *([ANSWER] if re.search("python ask.py|chat/completions", commands) else [])):
            assert line in printed
    assert re.search(r"^batch +\d", output, re.MULTILINE), "`top` has no row for the client"
    before, after = re.findall("^kubeconfig: .*", output, re.MULTILINE)
    assert before == after
