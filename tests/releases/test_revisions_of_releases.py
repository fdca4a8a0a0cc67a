"""A release's pods stay current, however many defaults their spec wrote out, and when it stops writing them."""

import json
import subprocess

import pytest
import yaml

from testbed.artifacts import releases
from tests.specs.test_revisions import DEFAULTS, EMPTY, TERSE, labels, migrated, planned, written
from workerpool.api import names

FIRST_RELEASE = "613a72e"  # It has no `onStaleWeights`.


def with_job(**fields):
    return written((("ray",), {"job": {"entrypoint": "train", **fields}}))


SPECS = [TERSE, *map(written, DEFAULTS + EMPTY), written(*DEFAULTS), with_job()]


@pytest.mark.parametrize("commit", releases.RELEASES)
def test_the_pods_of_a_release_get_todays_revisions_and_generations(commit):
    specs = SPECS if commit == FIRST_RELEASE else [*SPECS, with_job(onStaleWeights="FailAttempt")]
    head = {"apiVersion": "workerpool.dev/v1alpha1", "kind": "WorkerPool"}
    pools = [head | {"metadata": {"name": f"p{i}"}, "spec": spec} for i, spec in enumerate(specs)]
    command = [releases.command(commit), "render", "-"]
    rendered = subprocess.check_output(command, input=json.dumps({"items": pools}), text=True)
    pods = [each["metadata"]["labels"] for each in yaml.load_all(rendered, yaml.CSafeLoader) if each["kind"] == "Pod"]
    for i, spec in enumerate(specs):
        own = [pod for pod in pods if pod[names.POOL] == f"p{i}"]
        running = {(pod[names.GROUP_NAME], pod[names.REVISION], pod.get(names.GENERATION, "")) for pod in own}
        assert migrated(running, planned(spec)) == labels(planned(spec)), spec
        # There are too many ways to write an empty value to try them all, and `onStaleWeights` was no default.
        if spec not in map(written, EMPTY) and "onStaleWeights" not in str(spec):
            assert migrated(running, planned(TERSE)) == labels(planned(TERSE)), spec
