"""Runs the commands of docs/tutorial.md in one shell, and looks for the output that the page quotes."""

import re

import pytest

from testbed.artifacts import operator_image
from testbed.artifacts.images import IMAGE
from testbed.cluster.real import network
from testbed.stores.hub import Hub
from tests.e2e import pages

# The only changes: the nodes have no registry, the hub is local, the testbed has applied the CRD before Helm can, and
# no start is slow.
LOCAL = {
    "--timeout=20m": "--timeout=3m",
    "lmsysorg/sglang:v1.0.1": IMAGE,
    "path: hf://": "weights: {secret: hub}\n      path: hf://",
    "registry.example.com/workerpool": (
        f"{operator_image.REPOSITORY},image.tag={operator_image.TAG} --take-ownership --force-conflicts"
    ),
}
WEIGHTS = bytes(100_000)
END_OF_STEP = "-- end of step --"
ANSWER = "".join(f"{token} " for token in range(20))


@pytest.fixture
def hub(real):
    with Hub(network.GATEWAY) as hub:
        hub.publish("HuggingFaceTB/SmolLM2-135M-Instruct", {"config.json": b"{}", "model.safetensors": WEIGHTS})
        yield hub


@pytest.mark.timeout(900)
def test_every_command_of_the_tutorial_works(real, hub, tmp_path):
    real.import_image(operator_image.archive())
    steps = []  # Each block of commands, with the lines that the page quotes after it.
    for language, text in pages.blocks("docs/tutorial.md"):
        if language == "sh":
            steps.append((text, []))
        else:
            steps[-1][1].extend(text.splitlines())
    script = "".join(f"{commands}echo; echo {END_OF_STEP} $SECONDS\n" for commands, _ in steps)
    entries = " ".join(f"--from-literal={name}={value}" for name, value in hub.variables().items())
    for theirs, ours in (LOCAL | {"\ncd ": f"\nkubectl create secret generic hub {entries}\ncd "}).items():
        script = script.replace(theirs, ours)

    output = pages.run(real, script, tmp_path, timeout=840)
    assert len(WEIGHTS) <= hub.outflow.sent < 2 * len(WEIGHTS), "the wake downloaded the weights again"
    for (commands, quoted), printed in zip(steps, output.split(END_OF_STEP)[:-1], strict=True):
        for line in (*quoted, *([ANSWER] if re.search("python ask.py|chat/completions", commands) else [])):
            assert line in printed
