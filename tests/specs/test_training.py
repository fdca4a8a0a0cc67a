"""What a job adds to its engines' pods, and the check that keeps a Ray without authentication from starting."""

import os
import subprocess

import pytest

from tests.specs.launches import POOL, cell
from workerpool.api.pool import parse_spec
from workerpool.plan.checks import worker_specs
from workerpool.plan.core.observed.log_ends import quotable

JOB = {"job": {"entrypoint": "train"}}
DEVELOPMENT, ADAPTERS, KEY = "VLLM_SERVER_DEV_MODE", "VLLM_ALLOW_RUNTIME_LORA_UPDATING", "SGLANG_ADMIN_API_KEY"


def planned(runtime="vllm", ray=JOB, **fields):
    model = {"name": "m", "path": "/m", "runtime": runtime, "image": "e:1", "engines": [{"name": "e"}], **fields}
    return worker_specs(POOL, parse_spec({"models": [model], "ray": {"image": "ray:1", **ray}}))


@pytest.mark.parametrize(
    ("runtime", "fields", "variables", "restart_policy"),
    [
        ("vllm", {}, {DEVELOPMENT, ADAPTERS}, "Never"),
        ("vllm", {"args": ["--data-parallel-size=2"]}, {DEVELOPMENT}, "Never"),
        ("vllm", {"frozen": True}, set(), "Always"),
        ("vllm", {"ray": {}}, set(), "Always"),
        ("sglang", {}, {KEY}, "Never"),
        ("sglang", {"frozen": True}, set(), "Always"),
        ("llamacpp", {}, set(), "Always"),
    ],
)
def test_an_engine_that_a_job_may_train_gets_what_a_trainer_needs(runtime, fields, variables, restart_policy):
    [engine] = cell(planned(runtime, **fields))
    assert engine.env.keys() & {DEVELOPMENT, ADAPTERS, KEY} == variables
    assert engine.pod["spec"]["restartPolicy"] == restart_policy


def start_ray(folder, version, **ray):
    """Runs the head's command with a `ray` that only prints."""
    program = folder / "ray"
    program.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo "ray, version {version}" || echo "ran $*"\n')
    program.chmod(0o755)
    [head] = cell(planned(ray=ray), "ray-head")
    env = {"PATH": f"{folder}:{os.environ['PATH']}"}
    return subprocess.run([*head.container["command"], "two words"], env=env, capture_output=True, text=True)


@pytest.mark.parametrize("version", ["2.52.0", "2.61.0", "2.100.0", "3.0.0.dev0"])
def test_a_ray_that_checks_its_token_starts(tmp_path, version):
    assert start_ray(tmp_path, version).stdout == "ran start two words\n"


@pytest.mark.parametrize("version", ["1.13.0", "2.5.1", "2.9.3", "2.49.2", "2.51.1"])
def test_a_ray_that_would_ignore_its_token_starts_only_with_authentication_off(tmp_path, version):
    refused = start_ray(tmp_path, version)
    assert (refused.returncode, "ran" in refused.stdout.split()) == (1, False)
    assert all("ray.auth.enabled" in quotable(refused.stdout, secrets) for secrets in ([], ["mine"]))
    assert start_ray(tmp_path, version, auth={"enabled": False}).stdout == "ran start two words\n"


@pytest.mark.parametrize(("frozen", "least"), [(False, 1), (True, 0)])
def test_a_trained_model_never_sleeps(frozen, least):
    engines = [{"name": "e", "autoscale": {"min": 0, "max": 4}}]
    assert planned(engines=engines, frozen=frozen).groups["m-e"].autoscale.min == least
