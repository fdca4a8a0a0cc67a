"""Real engines take new weights from a job on real Ray. The log-probabilities say whose weights made each sample."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from testbed.artifacts import real_engines
from testbed.artifacts.images import IMAGE
from testbed.cluster.client import is_true
from testbed.paths import CHECKOUT
from testbed.waiting import wait_for
from tests.e2e.ray_pools import RayPool, cluster
from tests.e2e.standin_pools import model
from tests.e2e.trainers import FOLDER, Trainer, drain
from tests.engines.real_pools import PATIENCE, on_cpu

pytestmark = pytest.mark.timeout(6 * PATIENCE)

SCRIPTS = Path(__file__).with_name("trainers")
# Given after the example's own flags, for short steps that change the adapter enough to tell its versions apart.
SMALL = (
    "--model /weights --use_cpu --bf16 false --gradient_checkpointing false --learning_rate 1e-3 --save_steps 1 "
    "--max_completion_length 8 --token_budget 96 --max_concurrent_rollouts 4 --gradient_accumulation_steps 1"
)
NO_COMPILER = {"TORCHDYNAMO_DISABLE": "1"}  # Each new engine would compile for minutes at its first request.
SAME = 1e-3  # Two programs' log-probabilities for the same weights differ by less, in float32.


def trainers_variables():
    folders = [real_engines.trl(), "/examples"]
    return {"PYTHONPATH": os.pathsep.join(map(str, folders)), "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}


def run_script(name, *args):
    command = [real_engines.vllm() / "bin" / "python", SCRIPTS / name, *args]
    printed = subprocess.check_output(command, env=os.environ | trainers_variables(), text=True)
    return [json.loads(line) for line in printed.splitlines() if line.startswith("{")]


def ray_on_cpu(job):
    folders = {"engine": real_engines.vllm(), "trl": real_engines.trl(), "scripts": SCRIPTS}
    places = folders | {"weights": "/weights"}
    folders |= {"weights": real_engines.model()}
    volumes = [{"name": name, "hostPath": {"path": str(path)}} for name, path in folders.items()]
    mounts = [{"name": name, "mountPath": str(path), "readOnly": True} for name, path in places.items()]
    template = {"spec": {"volumes": volumes, "containers": [{"name": "worker", "volumeMounts": mounts}]}}
    return cluster(podTemplate=template, job=job)


def reaches(pool, attempt, condition, what):
    """Fails as soon as the attempt does, with the end of its log."""

    def reached():
        job = pool.status().get("job", {})
        if job.get("runId") != pool.spec["ray"]["job"].get("runId", "") or job["attempt"] < attempt:
            return False
        if job["attempt"] > attempt or job["state"] in ("Waiting", "Failed"):
            raise RuntimeError(f"{job['message']}\n{job.get('logTail')}")
        return condition()

    wait_for(reached, what, PATIENCE)
    print(f"attempt {attempt}: {what}", flush=True)


@pytest.fixture
def trl(real, tmp_path):
    """The example, but for its images, its model and its size. Its claim is bound to the test's folder."""
    claim, example = yaml.safe_load_all((CHECKOUT / "examples" / "trl-grpo.yaml").read_text())
    volume = {"capacity": claim["spec"]["resources"]["requests"], "accessModes": claim["spec"]["accessModes"]}
    volume |= {"hostPath": {"path": str(tmp_path)}}
    real.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": real.namespace}, "spec": volume})
    real.create(claim)

    spec = example["spec"]
    [policy] = spec["models"]
    command, fields = on_cpu("vllm", args=[*policy["args"], "--max-model-len", "256"], env=NO_COMPILER)
    policy |= fields | {"image": IMAGE}
    policy["engines"][0] |= {"command": command}

    job = spec["ray"]["job"] | {"runtimeEnv": {"env_vars": trainers_variables()}}
    program = f"{real_engines.vllm()}/bin/python {SCRIPTS}/trl_on_cpu.py"
    job["entrypoint"] = f"{job['entrypoint'].replace('python3 /app/trl_grpo.py', program)} {SMALL}"
    spec["ray"] |= ray_on_cpu(job)
    real.operator()
    yield RayPool(real, example["metadata"]["name"], **spec)
    real.delete("persistentvolumes", real.namespace)


def test_trl_trains_through_a_killed_engine_a_drained_head_and_a_second_run(real, trl, tmp_path):
    def saved():
        states = tmp_path.glob("checkpoints/checkpoint-*/trainer_state.json")
        return max((int(state.parent.name.removeprefix("checkpoint-")) for state in states), default=0)

    def trains(attempt, steps):
        reaches(trl, attempt, lambda: len(list(tmp_path.glob("audit/*/samples"))) == attempt, "its first sample")
        goal = saved() + steps
        reaches(trl, attempt, lambda: saved() >= goal, f"checkpoint {goal}")
        return saved()

    engines = real.watch(labels="workerpool.dev/component=engine")
    reached = [trains(attempt=1, steps=3)]
    assert is_true(trl.get(), "Guarded")
    real.kill_container("trl-policy-engine-0-0", "worker")
    reached.append(trains(attempt=2, steps=1))
    drain(real, trl.head)
    reached.append(trains(attempt=3, steps=1))
    job = trl.status()["job"]
    assert (job["failures"], job["disruptions"]) == (1, 1)

    last = saved() + 3
    trl.spec["ray"]["job"]["runId"] = "2"
    trl.spec["ray"]["job"]["entrypoint"] += f" --max_steps {last}"
    trl.apply()
    reaches(trl, 1, lambda: not trl.pods(), "the end of the second run")
    assert trl.status()["job"]["state"] == "Succeeded"
    assert f"trained up to step {last}\n" in trl.status()["job"]["logTail"]
    assert len(engines.uids("trl-policy-engine-0-0")) == 4

    # Version 1 is the untrained adapter, and each step adds one. A trainer that resumes begins by publishing the next.
    samples = run_script("trl_audit.py", real_engines.model(), tmp_path / "audit")
    for attempt, step in enumerate(reached, 2):
        assert min(sample["version"] for sample in samples if sample["attempt"] == attempt) >= step + 2

    assert_none_is_stale(samples)


def assert_none_is_stale(samples):
    """The example lets a sample be one version old. The second check shows that the first can tell versions apart."""
    fresh = [min(far for age, far in sample["by_age"].items() if int(age) <= 1) for sample in samples]
    initial = [sample["initial"] for sample in samples if sample["version"] > 2]
    older = [sample["by_age"]["2"] for sample in samples if "2" in sample["by_age"] and sample["attempt"] == 1]
    print(f"{len(samples)} samples are at most {max(fresh):.1e} from the trainer's weights")
    print(f"{len(initial)} of them are at least {min(initial):.1e} from the initial weights")
    print(f"{len(older)} of them are at least {min(older):.1e} from weights that are two versions old")
    assert max(fresh) < SAME < min(initial + older)


def test_sglang_takes_weights_from_a_job_that_has_no_key_and_never_answers_it_with_others(real, tmp_path):
    trainer = Trainer(tmp_path)
    [expected] = run_script("other_weights.py", real_engines.model(), tmp_path / "trained")
    assert abs(expected["after"] - expected["before"]) > 1

    command, fields = on_cpu("sglang")
    engine = {"name": "engine", "command": command, "stableAddresses": True}
    policy = model("policy", "sglang", engine, router={"kind": "none"}, **fields)
    job = {"entrypoint": f"python {SCRIPTS}/reload_sglang.py $(models.policy.urls) {FOLDER}", "backoffLimit": 1}
    real.operator()
    pool = RayPool(real, "reload", podTemplate=trainer.pod_template, models=[policy], ray=ray_on_cpu(job))

    def attempts():
        return len({sample["attempt"] for sample in trainer.samples()})

    reaches(pool, 1, lambda: attempts() == 1, "a sample")
    real.kill_container("reload-policy-engine-0-0", "worker")
    reaches(pool, 2, lambda: attempts() == 2, "a sample")
    samples = trainer.samples()
    print(f"{len(samples)} samples, the last {samples[-1]}, and by transformers {expected}")
    for sample in samples:
        assert {when: sample[when] for when in expected} == pytest.approx(expected, abs=10 * SAME)
