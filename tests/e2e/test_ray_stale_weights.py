"""An engine dies under the stand-in trainer, on real Ray. The engines load at once, which leaves the least time."""

import pytest
import yaml

from testbed.cluster.client import condition
from testbed.paths import CHECKOUT
from testbed.standins import IDENTITY
from testbed.waiting import wait_for
from tests.e2e.ray_pools import PATIENCE, RayPool, cluster, python
from tests.e2e.standin_pools import model
from tests.e2e.trainers import ADMIN_KEY, Trainer, entrypoint, kill

pytestmark = pytest.mark.timeout(900)

UNPROTECTED = "613a72e"  # a release from before the protection
SURVIVOR, VICTIM = "grpo-policy-engine-0-0", "grpo-policy-engine-1-0"
SGLANG = "python3 -m sglang.launch_server"
FIXED_LIST, CLIENT = "--engines $(models.policy.addrs)", "--engine-list grpo-engines"
OUR_ROUTER = "--router $(models.policy.url)"
NO_ROUTER = {"kind": "none"}
LISTED = python("from workerpool.trainer.engine_list import FromApiServer as A; print(A('grpo-engines').engines())")


@pytest.fixture
def trainer(tmp_path):
    return Trainer(tmp_path)


def start(real, trainer, flags, load_seconds=0, **job):
    """Returns the pool once the trainer samples from both engines, with weights that it has trained."""
    *role, example = yaml.safe_load_all((CHECKOUT / "examples" / "miles-grpo.yaml").read_text())
    for document in role:
        real.create(document)
    # Nothing in a container can kill its first process, so the engine is the second.
    command = ["sh", "-c", f'{SGLANG} "$@" & wait $!', "sh"]
    engines = {"name": "engine", "replicas": 2, "stableAddresses": True, "command": command}
    template = trainer.pod_template
    template["spec"]["volumes"].append({"name": "engines", "configMap": {"name": "grpo-engines", "optional": True}})
    template["spec"]["containers"][0]["volumeMounts"].append({"name": "engines", "mountPath": "/engines"})
    ray = cluster(network="Pod", podTemplate=template, job={"entrypoint": entrypoint(flags), **job})
    timing = {"STANDIN_LOAD_SECONDS": str(load_seconds), "STANDIN_TOKEN_SECONDS": "0.02"}
    models = [
        model("policy", "sglang", engines, env=[{"name": name, "value": value} for name, value in timing.items()])
    ]
    pool = RayPool(real, example["metadata"]["name"], env=IDENTITY + ADMIN_KEY, models=models, ray=ray)
    samples_from_both(trainer, step=1)
    return pool


def samples_from_both(trainer, step):
    trainer.go(step)
    for engine in (SURVIVOR, VICTIM):
        trainer.takes(3, step=step, engine=engine)


def seen_trained(pool):
    pool.until(lambda body: body["status"]["job"]["trained"] == ["policy"], "aware of the training", PATIENCE)


def samples_around_the_victim(pool, trainer):
    """Returns once the victim is back and ready, and the trainer has gone on sampling without it."""
    pool.until(lambda body: condition(body, "Reconciling")["reason"] == "StaleWeights", "withholding it", PATIENCE)
    wait_for(lambda: "'StaleWeights'" in pool.shell(pool.head, LISTED), "the list to say so", PATIENCE)
    assert {sample["engine"] for sample in trainer.takes(30)} == {SURVIVOR}


def resumes(pool, trainer, attempt, step):
    def begun(body):
        job = body["status"]["job"]
        return (job["runId"], job["attempt"]) == (pool.spec["ray"]["job"]["runId"], attempt)

    pool.until(begun, f"at attempt {attempt}", PATIENCE)
    wait_for(lambda: f"starting at step {step} " in pool.job_log(), "the job to resume", PATIENCE)
    samples_from_both(trainer, step)


def assert_none_is_stale(trainer):
    print(f"{len(trainer.stale())} of {len(trainer.samples())} samples are stale")
    assert not trainer.stale()


def test_no_stale_sample_reaches_the_trainer_whether_the_engine_is_kept_out_or_the_attempt_fails(real, trainer):
    real.operator()
    pool = start(real, trainer, f"{CLIENT} {OUR_ROUTER}", onStaleWeights="KeepOutOfRouting")
    seen_trained(pool)
    kill(pool, VICTIM, SGLANG)
    samples_around_the_victim(pool, trainer)
    samples_from_both(trainer, step=2)  # The trainer has found it in the list, and has sent it the weights.
    assert pool.settled(PATIENCE)["job"]["attempt"] == 1

    # This trainer routes by itself, as slime does, and sends to the address as soon as something listens there.
    pool.run("own-router", entrypoint(FIXED_LIST), onStaleWeights="FailAttempt", backoffLimit=1)
    resumes(pool, trainer, attempt=1, step=2)
    seen_trained(pool)
    kill(pool, SURVIVOR, SGLANG)
    resumes(pool, trainer, attempt=2, step=2)
    assert any("cell 0 of policy-engine has lost the weights" in text for text in pool.events("JobAttemptFailed"))
    assert_none_is_stale(trainer)


@pytest.mark.slow
def test_no_stale_sample_reaches_the_trainer_though_the_engine_dies_while_the_operator_is_down(real, trainer):
    def kill_unseen(victim, survivor):
        seen_trained(pool)
        real.operators[-1].kill()
        kill(pool, victim, SGLANG)
        wait_for(lambda: real.get("pod", victim)["status"]["phase"] == "Failed", "the kubelet to give up", PATIENCE)
        trainer.takes(30, engine=survivor)
        real.operator()

    real.operator()
    pool = start(real, trainer, f"{FIXED_LIST} {OUR_ROUTER}", onStaleWeights="KeepOutOfRouting")
    kill_unseen(VICTIM, SURVIVOR)
    samples_around_the_victim(pool, trainer)
    mounted = python("from workerpool.trainer.engine_list import FromVolume as V; print(V('/engines').engines())")
    wait_for(lambda: "'StaleWeights'" in pool.shell(pool.head, mounted), "the mounted list to say so", PATIENCE)
    samples_from_both(trainer, step=2)

    pool.run("own-router", entrypoint(FIXED_LIST), onStaleWeights="FailAttempt", backoffLimit=1)
    resumes(pool, trainer, attempt=1, step=2)
    kill_unseen(SURVIVOR, VICTIM)
    resumes(pool, trainer, attempt=2, step=2)
    assert_none_is_stale(trainer)


@pytest.mark.slow
def test_no_stale_sample_reaches_the_trainer_though_the_engine_is_replaced_in_the_middle_of_an_update(real, trainer):
    """Every call of the update succeeds: the old process takes the weights, and the new one is told to continue."""
    real.operator()
    pool = start(real, trainer, f"{FIXED_LIST} {OUR_ROUTER}", onStaleWeights="KeepOutOfRouting")
    seen_trained(pool)
    (trainer.folder / "hold").touch()
    trainer.go(2)
    wait_for(lambda: "sent version 3" in pool.job_log(), "the update", PATIENCE)
    kill(pool, VICTIM, SGLANG)
    pool.until(lambda body: condition(body, "Reconciling")["reason"] == "StaleWeights", "withholding it", PATIENCE)
    wait_for(lambda: pool.shell(pool.head, f"getent hosts {VICTIM}.grpo-policy-engine-pods"), "its name", PATIENCE)
    (trainer.folder / "hold").unlink()
    samples_around_the_victim(pool, trainer)
    samples_from_both(trainer, step=3)
    assert pool.status()["job"]["attempt"] == 1
    assert_none_is_stale(trainer)


@pytest.mark.slow
def test_a_pool_that_leaves_the_field_out_is_protected_once_the_operator_has_seen_the_engine_end(real, trainer):
    """The kubelet restarts the engine in place, and races the operator. A real engine would take longer to load."""
    real.operator()
    pool = start(real, trainer, f"{FIXED_LIST} {OUR_ROUTER}", load_seconds=10)
    seen_trained(pool)
    uids = pool.uids()
    kill(pool, VICTIM, SGLANG)
    samples_around_the_victim(pool, trainer)
    samples_from_both(trainer, step=2)
    assert pool.uids() == uids

    pool.spec["models"][0]["router"] = NO_ROUTER
    pool.run("own-router", entrypoint(FIXED_LIST))
    resumes(pool, trainer, attempt=1, step=2)
    seen_trained(pool)
    kill(pool, SURVIVOR, SGLANG)
    assert "has lost the weights" in pool.job("Failed")["message"]
    assert pool.submissions()[pool.status()["job"]["submissionId"]] == "STOPPED"
    assert_none_is_stale(trainer)


@pytest.mark.slow
def test_without_the_protection_a_killed_engine_gives_the_trainer_samples_of_the_initial_weights(real, trainer):
    def kill_and_sample(victim, router):
        kill(pool, victim, SGLANG)
        trainer.takes(1, engine=victim, made="org/policy")
        after = trainer.takes(50, engine=victim)
        print(f"{router}: {sum(sample['made'] != sample['sent'] for sample in after)} of {len(after)} are stale")
        assert (pool.settled(PATIENCE)["job"]["state"], pool.status()["job"]["attempt"]) == ("Running", 1)

    real.operator(release=UNPROTECTED)
    pool = start(real, trainer, f"{FIXED_LIST} {OUR_ROUTER}")
    assert not trainer.stale()
    kill_and_sample(VICTIM, "the operator's router")
    pool.run("own-router", entrypoint(FIXED_LIST))
    resumes(pool, trainer, attempt=1, step=1)
    kill_and_sample(SURVIVOR, "the trainer's router")
