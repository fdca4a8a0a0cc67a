"""A runtime and a router are each one description: two that the package has never heard of serve a request."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from testbed.artifacts.images import IMAGE
from testbed.drivers.pools import Pool
from testbed.waiting import wait_for
from tests.e2e.standin_pools import call, pods, pool_key, service_url, url

WITH_MADE_UP = {"PYTHONPATH": str(Path(__file__).with_name("made_up"))}


@pytest.fixture
def extended(real):
    """The operator and its CRD, each with the made-up runtime and router."""
    real.operator(env=WITH_MADE_UP)
    command = [Path(sys.executable).with_name("workerpool"), "crd"]
    real.apply(yaml.load(subprocess.check_output(command, env=os.environ | WITH_MADE_UP), yaml.CSafeLoader))
    wait_for(lambda: "parrot" in real.kubectl("explain", "workerpool.spec.models.runtime").stdout, "the new CRD")
    yield real
    real.delete_all("workerpools")
    real.install_crds()


def test_a_made_up_runtime_serves_and_rolls_out_behind_a_made_up_router(extended):
    engines = [{"name": "engine", "rollout": {"maxSurge": 1}}]
    model = {"name": "bird", "path": "hello", "runtime": "parrot", "image": IMAGE, "engines": engines}
    pool = Pool(extended, models=[model])
    pool.settled()
    address = service_url(extended, "pool-bird")
    assert wait_for(lambda: call(f"{address}/talk"), "an answer") == "hello"

    with pytest.raises(Exception, match="--listen is set by the operator"):
        pool.apply(models=[model | {"args": ["--listen=1"]}])

    pool.apply(models=[model | {"path": "goodbye"}])
    pool.settled()  # Within its minute, so the old engine was seen to be idle and did not wait out drainSeconds.
    assert call(f"{address}/talk") == "goodbye"
    [engine] = pods(extended, "bird-engine")
    assert list(call(f"{address}/perches", key=pool_key(extended, engine)).values()) == [url(engine)]
