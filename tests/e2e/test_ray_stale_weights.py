"""The stand-in trainer on real Ray, with the default protection. Engines load at once, which leaves the least time."""

import pytest
import yaml

from testbed.cluster.client import condition
from testbed.paths import CHECKOUT
from testbed.standins import IDENTITY
from testbed.waiting import wait_for
from tests.e2e.ray_pools import PATIENCE, RayPool, cluster, python
from tests.e2e.standin_pools import model, registered
from tests.e2e.trainers import ADMIN_KEY, Trainer, drain, entrypoint

pytestmark = pytest.mark.timeout(900)

UNPROTECTED = "613a72e"  # a release from before the protection
SURVIVOR, VICTIM = "grpo-policy-engine-0-0", "grpo-policy-engine-1-0"
FIXED_LIST, CLIENT = "--engines $(models.policy.addrs)", "--engine-list grpo-engines"
OUR_ROUTER = "--router $(models.policy.url)"
PATIENT = {"periodSeconds": 1, "timeoutSeconds": 120}
MOUNTED = python("from workerpool.trainer.engine_list import FromVolume as V; print(V('/engines').engines())")
LISTED = python("from workerpool.trainer.engine_list import FromApiServer as A; print(A('grpo-engines').engines())")


@pytest.fixture
def trainer(tmp_path):
    return Trainer(tmp_path)


def start(real, trainer, flags, env=(), **job):
    """Returns the pool once the trainer samples from both engines, with weights that it has trained."""
    *role, example = yaml.safe_load_all((CHECKOUT / "examples" / "miles-grpo.yaml").read_text())
    for document in role:
        real.create(document)
    engines = {"name": "engine", "replicas": 2, "stableAddresses": True}
    template = trainer.pod_template
    template["spec"]["volumes"].append({"name": "engines", "configMap": {"name": "grpo-engines", "optional": True}})
    template["spec"]["containers"][0]["volumeMounts"].append({"name": "engines", "mountPath": "/engines"})
    ray = cluster(network="Pod", podTemplate=template, job={"entrypoint": entrypoint(flags), **job})
    probe = {"httpGet": None, "exec": {"command": ["test", "!", "-e", "/tmp/unready"]}, "failureThreshold": 1}
    engines["podTemplate"] = {"spec": {"containers": [{"name": "worker", "readinessProbe": probe | PATIENT}]}}
    models = [model("policy", "sglang", engines, env=[{"name": "STANDIN_TOKEN_SECONDS", "value": "0.02"}])]
    pool = RayPool(real, example["metadata"]["name"], env=IDENTITY + list(env), models=models, ray=ray)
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


def resumes(pool, trainer, attempt, step, found="on ['org/policy']"):
    """By default, the trainer must find the initial weights in every engine."""

    def begun(body):
        job = body["status"]["job"]
        return (job["runId"], job["attempt"]) == (pool.spec["ray"]["job"].get("runId", ""), attempt)

    pool.until(begun, f"at attempt {attempt}", PATIENCE)
    wait_for(lambda: f"starting at step {step} {found}" in pool.job_log(), "the job to resume", PATIENCE)
    samples_from_both(trainer, step)


def assert_none_is_stale(trainer):
    print(f"{len(trainer.stale())} of {len(trainer.samples())} samples are stale")
    assert not trainer.stale()


def kill_unseen(pool, trainer, victim, survivor):
    """Kills an engine while the operator is down, and lets the trainer go on before the operator is back."""
    real = pool.cluster
    real.operators[-1].kill()
    real.kill_container(victim, "worker")
    wait_for(lambda: real.get("pod", victim)["status"]["phase"] == "Failed", "the kubelet to give up", PATIENCE)
    trainer.takes(30, engine=survivor)
    real.operator()


def misses_three_updates(pool, trainer, step):
    def is_passed_over():
        [router] = pool.pods(component="router").values()
        known_to_trainer = [line for line in pool.job_log().splitlines() if "engines: " in line][-1]
        return VICTIM not in known_to_trainer and VICTIM not in str(registered(pool.cluster, router))

    pool.shell(VICTIM, "touch /tmp/unready")
    wait_for(is_passed_over, "the trainer and the router to let go of it", PATIENCE)
    trainer.go(step + 3)
    trainer.takes(3, step=step + 3)
    pool.shell(VICTIM, "rm /tmp/unready")


def is_replaced_in_the_middle_of_an_update(pool, trainer, step):
    """Every call of the update succeeds: the old process takes the weights, and the new one is told to continue."""
    (trainer.folder / "hold").touch()
    trainer.go(step + 1)
    wait_for(lambda: "sent version 2" in pool.job_log(), "the update", PATIENCE)
    pool.cluster.kill_container(VICTIM, "worker")
    pool.until(lambda body: condition(body, "Reconciling")["reason"] == "StaleWeights", "withholding it", PATIENCE)
    wait_for(lambda: pool.shell(pool.head, f"getent hosts {VICTIM}.grpo-policy-engine-pods"), "its name", PATIENCE)
    (trainer.folder / "hold").unlink()


def test_a_trainer_that_sets_versions_goes_on_and_gets_no_sample_from_an_engine_that_lacks_the_latest(real, trainer):
    real.operator()
    pool = start(real, trainer, f"{CLIENT} {OUR_ROUTER}")
    seen_trained(pool)
    kill_unseen(pool, trainer, VICTIM, SURVIVOR)
    samples_around_the_victim(pool, trainer)
    wait_for(lambda: "'StaleWeights'" in pool.shell(pool.head, MOUNTED), "the mounted list to say so", PATIENCE)
    samples_from_both(trainer, step=2)  # The trainer has found it in the list, and has sent it the weights.

    misses_three_updates(pool, trainer, step=2)
    samples_around_the_victim(pool, trainer)
    samples_from_both(trainer, step=6)
    assert pool.settled(PATIENCE)["job"]["attempt"] == 1

    pool.run("fixed-list", entrypoint(f"{FIXED_LIST} {OUR_ROUTER}"))
    resumes(pool, trainer, attempt=1, step=6)
    seen_trained(pool)
    is_replaced_in_the_middle_of_an_update(pool, trainer, step=6)
    samples_around_the_victim(pool, trainer)
    samples_from_both(trainer, step=8)
    assert pool.status()["job"]["attempt"] == 1
    assert_none_is_stale(trainer)


@pytest.mark.slow
def test_a_trainer_that_sets_no_version_resumes_on_fresh_engines_after_a_crash_a_new_run_and_a_drain(real, trainer):
    """This trainer routes by itself, as slime does, and sends to an address as soon as something listens there."""
    real.operator()
    flags = f"{FIXED_LIST} --no-versions"
    pool = start(real, trainer, flags, backoffLimit=1)
    kill_unseen(pool, trainer, VICTIM, SURVIVOR)
    resumes(pool, trainer, attempt=2, step=1)
    assert any("cell 1 of policy-engine has lost the weights" in text for text in pool.events("JobAttemptFailed"))

    # This run leaves its engines paused.
    (trainer.folder / "hold").touch()
    trainer.go(2)
    wait_for(lambda: "sent version 2" in pool.job_log(), "the update", PATIENCE)
    first = pool.status()["job"]["submissionId"]
    pool.run("second", entrypoint(flags))
    wait_for(lambda: pool.submissions()[first] == "STOPPED", "the first run to stop", PATIENCE)
    (trainer.folder / "hold").unlink()
    resumes(pool, trainer, attempt=1, step=2)

    drain(real, pool.head)
    resumes(pool, trainer, attempt=2, step=2)
    job = pool.status()["job"]
    assert (job["failures"], job["disruptions"]) == (0, 1)
    assert_none_is_stale(trainer)


@pytest.mark.slow
def test_without_the_protection_a_killed_engine_gives_the_trainer_samples_of_the_initial_weights(real, trainer):
    def kill_and_sample(victim, router):
        real.kill_container(victim, "worker")
        trainer.takes(1, engine=victim, made="org/policy")
        after = trainer.takes(50, engine=victim)
        print(f"{router}: {sum(sample['made'] != sample['sent'] for sample in after)} of {len(after)} are stale")
        assert (pool.settled(PATIENCE)["job"]["state"], pool.status()["job"]["attempt"]) == ("Running", 1)

    real.operator(release=UNPROTECTED)
    pool = start(real, trainer, f"{FIXED_LIST} {OUR_ROUTER}", env=ADMIN_KEY)
    assert not trainer.stale()
    kill_and_sample(VICTIM, "the operator's router")
    pool.run("own-router", entrypoint(FIXED_LIST))
    resumes(pool, trainer, attempt=1, step=1, found="")
    kill_and_sample(SURVIVOR, "the trainer's router")
