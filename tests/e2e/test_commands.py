"""A day's work with the commands alone, on stand-in engines behind the real router, and on real Ray."""

import json

import pytest

from testbed.artifacts.images import IMAGE
from testbed.drivers.command import Command, with_role
from testbed.drivers.load import Load
from testbed.standins import IDENTITY
from tests.e2e import ray_pools
from tests.e2e.standin_pools import model, service_url

pytestmark = pytest.mark.timeout(900)

# Nothing comes between the two commands, so `wait` begins while the status is that of the spec before.
PIPELINE = 'kubectl apply -f - && workerpool wait pool --timeout 230s "$@"'


def deploy(run, spec, *flags, code=0):
    """Returns what the pipeline wrote to standard error."""
    pool = {"apiVersion": "workerpool.dev/v1alpha1", "kind": "WorkerPool", "metadata": {"name": "pool"}, "spec": spec}
    done = run.run("bash", "-c", PIPELINE, "pipeline", *flags, input=json.dumps(pool))
    assert done.returncode == code, done.stdout + done.stderr
    return done.stderr


def engines(real):
    pods = real.list("pods", "workerpool.dev/component=engine")
    return {pod["metadata"]["uid"]: pod["spec"]["containers"][0].get("args", [])[-1:] for pod in pods}


@pytest.mark.slow
def test_a_good_edit_passes_and_a_typo_fails_and_is_undone_with_no_stream_cut(real):
    def release(*args):
        group = {"name": "e", "replicas": 2, "args": [*args], "rollout": {"minReadySeconds": 0}}
        return {"env": IDENTITY, "models": [model("m", "sglang", group)]}

    real.operator()
    run = with_role(real, "edit")
    deploy(run, release())
    first = engines(real)
    with Load(service_url(real, "pool-m"), "m", clients=8, seconds=(1, 2)) as load:
        load.await_answers(["pool-m-e-0-0", "pool-m-e-1-0"])
        deploy(run, release("--context-length=4096"))
        good = engines(real)
        assert list(good.values()) == [["--context-length=4096"]] * 2 and not good.keys() & first.keys()

        cause = deploy(run, release("--context-length=4O96"), code=1)
        assert cause.startswith("CrashLoop: pod pool-m-e-1-0") and "4O96" in cause
        assert "[pool-m-e-1-0] " in (before_the_crash := run("logs", "pool", "m", "--previous"))
        assert "4O96" in before_the_crash
        assert "models[m].engines[e].args changes" in run("history", "pool")

        assert run.run("bash", "-c", "workerpool undo pool && workerpool wait pool").returncode == 0
        undone = engines(real)
        assert list(undone.values()) == list(good.values()) and len(undone.keys() & good.keys()) == 1
        load.await_answers(["pool-m-e-0-0", "pool-m-e-1-0"])
    assert load.flaws() == []


def talker(name, script, **fields):
    return {"name": name, "image": IMAGE, "command": ["sh", "-c", script], "network": "Pod", **fields}


@pytest.mark.slow
def test_logs_are_merged_as_text_and_followed_through_a_restart(real):
    real.operator()
    run = Command(real.kubeconfig)
    counts = 'trap exit TERM; n=0; while true; do n=$((n + 1)); echo "$POD $n"; sleep 0.2; done'
    pod_uid = [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}]
    hostile = r"trap exit TERM; printf '\033[31mred\033[0m \033]0;title\007 \377\r[forged] line\n'; sleep 999 & wait"
    deploy(run, {"workers": [talker("count", counts, replicas=2, env=pod_uid), talker("odd", hostile)]})

    assert (
        run("logs", "pool", "odd")
        == "[pool-odd-0-0] red ?]0;title? \N{REPLACEMENT CHARACTER}\n[pool-odd-0-0] [forged] line\n"
    )
    merged = [json.loads(line) for line in run("logs", "pool", "count", "--tail=10", "-o", "json").splitlines()]
    assert len(merged) == 20 and [line["time"] for line in merged] == sorted(line["time"] for line in merged)
    assert "has restarted" in run("logs", "pool", "--previous", code=1)
    assert run.run("bash", "-c", "workerpool logs pool -f | head -1").stderr == ""

    with run.start("logs", "pool", "count/1", "-f") as following:
        old = real.get("pod", "pool-count-1-0")["metadata"]["uid"]
        following.prints(f"{old} 3\n")
        assert run.run("bash", "-c", "workerpool restart pool count/1 && workerpool wait pool").returncode == 0
        new = real.get("pod", "pool-count-1-0")["metadata"]["uid"]
        following.prints(f"{new} 10\n")
        lines = [line.split() for line in following.output.splitlines()[:-1]]
    numbers = {uid: [int(number) for _, pod, number in lines if pod == uid] for _, uid, _ in lines}
    assert list(numbers) == [old, new]
    assert all(its == list(range(1, len(its) + 1)) for its in numbers.values())


@pytest.mark.slow
def test_a_revision_that_is_ready_for_a_moment_before_each_crash_does_not_pass(real):
    real.operator()
    run = Command(real.kubeconfig)
    deploy(run, {"workers": [talker("w", "trap exit TERM; sleep 999 & wait")]})
    cause = deploy(run, {"workers": [talker("w", "sleep 1; echo out of luck; exit 7")]}, code=1)
    assert "exited with code 7" in cause and "out of luck" in cause


@pytest.mark.slow
@pytest.mark.ray
def test_a_pipeline_hears_how_each_run_of_a_job_ended_and_reads_its_output(real):
    def job(run_id, entrypoint, **fields):
        return {"ray": ray_pools.cluster(job={"runId": run_id, "entrypoint": entrypoint, **fields})}

    real.operator()
    run = with_role(real, "edit")
    deploy(run, job("good", "seq -f 'step %g' 100"), "--for=job")
    assert [line for line in run("logs", "pool", "--job").splitlines() if line.startswith("step")] == [
        f"step {step}" for step in range(1, 101)
    ]
    assert len(run("logs", "pool", "--job", "--tail=3").splitlines()) == 3

    # The job waits for the test, so its first line can have been printed only while it ran.
    script = "echo begun; until rm /tmp/go 2> /dev/null; do sleep 0.2; done; printf 'loss is \\033[31mNaN\\n'; exit 3"
    deploy(run, job("bad", script, shutdownAfterFinish=True), "--for=job", "--timeout=1s", code=3)
    with run.start("logs", "pool", "--job", "-f") as following:
        following.prints("begun\n")
        real.kubectl("exec", "pool-ray-head-0-0", "-c", "worker", "--", "touch", "/tmp/go")
        cause = run("wait", "pool", "--for=job", code=1)
        assert following.exit_code() == 0, following.output
        assert following.output.count("begun\n") == following.output.count("loss is NaN\n") == 1
    assert "exit code 3" in cause and cause.endswith("loss is NaN\n")

    submission = real.get("workerpool", "pool")["status"]["job"]["submissionId"]
    assert f"submission id {submission}" in (status := run("status", "pool")) and "loss is NaN" in status
    assert "loss is NaN" in run("logs", "pool", "--job")
