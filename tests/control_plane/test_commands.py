"""The commands that need no real pod, run as a user would run them."""

import json
import subprocess

import pytest

from testbed.drivers.command import BIN, Command, with_role
from testbed.drivers.faulty_proxy import Proxy, Reply
from testbed.drivers.pools import Pool, workers
from testbed.waiting import wait_for

MODEL = {"name": "m", "path": "/m", "runtime": "vllm", "image": "e:1", "engines": [{"name": "e", "replicas": 3}]}
HEAD = {"apiVersion": "workerpool.dev/v1alpha1", "kind": "WorkerPool", "metadata": {"name": "pool"}}


@pytest.fixture
def run(sim):
    return Command(sim.kubeconfig)


def test_status_and_ports_show_where_everything_is_and_what_is_wrong(sim, run):
    sim.add_nodes(1)
    sim.operator("--port-range", "21000-21099")
    pool = Pool(sim, workers=[workers(ports=10), workers("huge", ports=0, gpus=9)], schedulingDeadlineSeconds=0)
    pool.stalled("Unschedulable")
    tree = run("status", "pool")
    assert "cell 0 ready  pool-w-0-0  sim-1  21000-21009" in tree
    assert "Insufficient nvidia.com/gpu" in tree
    report = json.loads(run("status", "pool", "-n", sim.namespace, "--context", "testbed", "-o", "json"))
    assert [cell["state"] for group in report["groups"] for cell in group["cells"]] == ["ready", "starting"]

    assert json.loads(run("ports", "--node", "sim-1", "-o", "json")) == [
        {
            "node": "sim-1",
            "ranges": [{"range": "21000-21099", "held": 10, "size": 100, "widestFree": 90}],
            "holders": [{"ports": "21000-21009", "holder": f"{sim.namespace}/pool-w-0-0", "pool": "pool"}],
        }
    ]
    assert "10/100 (10%)" in run("ports")
    assert '"absent" not found' in run("status", "absent", code=1)
    assert "elsewhere" in run("ports", "--context", "elsewhere", code=1)


def test_status_watch_prints_each_change(sim):
    sim.add_nodes(1)
    pool = Pool(sim, workers=[workers()])
    argv, env = [BIN / "kubectl-workerpool", "status", "pool", "-w", "-o", "json"], {"KUBECONFIG": str(sim.kubeconfig)}
    with subprocess.Popen(argv, stdout=subprocess.PIPE, env=env) as watching:
        try:
            assert json.loads(watching.stdout.readline())["observedGeneration"] == 0
            sim.operator()
            pool.settled()
            assert any(json.loads(line)["workers"] == "1/1" for line in watching.stdout)
        finally:
            watching.kill()


def test_diff_names_exactly_the_cells_that_the_edit_then_restarts(sim, run):
    sim.add_nodes(1)
    sim.operator()
    pool = Pool(sim, models=[MODEL], workers=[workers(replicas=2, rollout={"minReadySeconds": 0}), workers("same")])
    pool.settled()
    before = pool.uids()
    assert "no cell changes" in run("diff", "-", input=json.dumps(HEAD | {"spec": pool.spec}))
    pool.spec["models"][0]["engines"][0]["replicas"] = 2
    pool.spec["workers"][0] |= {"image": "example/worker:2", "env": [{"name": "KEY", "value": "hidden"}], "replicas": 3}
    assert run("diff", "-", input=json.dumps(HEAD | {"spec": pool.spec})).splitlines()[1:] == [
        "  m-e: remove cell 2",
        "  w: restart cells 0-1 (image: example/worker:1 -> example/worker:2; env changes)",
        "  w: create cell 2",
    ]
    pool.apply()
    pool.settled()
    assert {name for name, _ in before.items() - pool.uids().items()} == {"pool-m-e-2-0", "pool-w-0-0", "pool-w-1-0"}


def test_wait_outlasts_a_missing_operator_and_a_lost_api_server_but_not_a_stall(sim, run):
    sim.add_nodes(1)
    pool = Pool(sim, workers=[workers()], schedulingDeadlineSeconds=0)
    assert "the operator has not seen generation 1" in run("wait", "pool", "--timeout=2s", code=3)
    with Proxy(sim) as proxy:
        behind_proxy = Command(sim.kubeconfig_for(server=proxy.url))
        with behind_proxy.start("wait", "workerpool/pool") as waiting:
            waiting.prints("NotObserved")
            proxy.cut_off()
            waiting.prints("trying again")
            asked = []
            proxy.reply = lambda _, path: asked.append(path) or Reply(503 if len(asked) < 2 else 404, "<html>")
            sim.operator()
            pool.until(lambda _: len(asked) > 2, "asked for again")
            proxy.reply, proxy.is_cut_off = lambda *_: None, False
            assert waiting.exit_code() == 0, waiting.output

    pool.apply(workers=[workers(gpus=9)])
    assert "Unschedulable: pod pool-w-0-0" in run("wait", "pool", code=1)
    done = run.run("workerpool", "wait", "pool", "-o", "json")
    assert (done.returncode, json.loads(done.stdout.splitlines()[-1])["reason"]) == (1, "Unschedulable")
    assert "has no spec.ray.job" in run("wait", "pool", "--for=job", code=1)
    assert '"absent" not found' in run("wait", "absent", code=1)


@pytest.mark.parametrize("server_side", [False, True], ids=["client-side", "server-side"])
def test_after_an_undo_the_next_apply_ends_with_exactly_its_file(sim, run, server_side):
    def apply(**spec):
        sim.kubectl("apply", f"--server-side={server_side}", "-f", "-", input=json.dumps(head | {"spec": spec}))
        generation = sim.get("workerpool", "pool")["metadata"]["generation"]
        wait_for(lambda: sim.get("workerpool", "pool")["status"]["observedGeneration"] == generation, "the operator")

    def live_spec():
        return sim.get("workerpool", "pool")["spec"]

    sim.operator()
    head = HEAD | {"metadata": {"name": "pool", "labels": {"kustomize.toolkit.fluxcd.io/name": "pools"}}}
    first = {"env": [{"name": "KEY", "value": "hidden"}], "workers": [workers(), workers("gone", args=["a"])]}
    apply(**first)
    assert "no earlier revision" in run("undo", "pool", code=1)
    apply(workers=[workers(image="example/worker:2", gpus=1)], gpuResource="amd.com/gpu")
    sim.kubectl("scale", "workerpool/pool", "--replicas=3")

    listed = run("history", "pool")
    assert "workers[w].image: example/worker:1 -> example/worker:2" in listed
    assert "env is removed" in listed and "hidden" not in listed
    assert json.loads(run("history", "pool", "--revision=1", "-o", "json")) == {"spec": first}
    assert "it keeps 1, 2" in run("undo", "pool", "--to-revision=7", code=1)
    assert "would return to revision 1" in run("undo", "pool", "--dry-run")
    assert "env" not in live_spec()

    done = run.run("workerpool", "undo", "pool")
    assert (done.returncode, "Flux's Kustomization pools owns this pool" in done.stderr) == (0, True)
    assert live_spec() == first | {"replicas": 3}
    assert [entry["revision"] for entry in json.loads(run("history", "pool", "-o", "json"))] == [2, 3]

    # It changes a field that the undo wrote, and lacks others that the undo put back.
    third = {"workers": [workers(image="example/worker:3")]}
    apply(**third)
    assert live_spec() == third | {"replicas": 3}
    assert sim.get("workerpool", "pool")["metadata"]["labels"] == head["metadata"]["labels"]


def test_restart_replaces_what_it_names_within_the_budget_and_needs_only_the_edit_role(sim):
    sim.add_nodes(1)
    sim.operator()
    pool = Pool(sim, models=[MODEL | {"engines": [{"name": "e", "replicas": 2}]}], workers=[workers()])
    viewer, editor = with_role(sim, "view"), with_role(sim, "edit")
    pool.settled()
    before = pool.uids()
    assert "1 (current)" in viewer("history", "pool")
    assert "forbidden" in viewer("restart", "pool", code=1)
    assert "it has m, m-e, m-router, w," in editor("restart", "pool", "e", code=1)

    with sim.hold_starts():
        assert editor("restart", "pool", "m-e").splitlines()[1:] == ["  m-e: restart cells 0-1"]
        pool.until(lambda _: pool.uids().items() - before.items(), "restarting")
        assert "timed out" in viewer("wait", "pool", "--timeout=3s", code=3)
        assert len(before.items() - pool.uids().items()) == 1
    viewer("wait", "pool")
    assert {name for name, _ in before.items() - pool.uids().items()} == {"pool-m-e-0-0", "pool-m-e-1-0"}
    assert "a restart was asked for" in viewer.run("kubectl", "events", "--for", "workerpool/pool").stdout


def test_abort_and_promote_overrule_a_canary_and_wait_hears_of_each_at_once(sim, run):
    def images():
        return [pod["spec"]["containers"][0]["image"] for pod in pool.pods(component="engine").values()]

    sim.add_nodes(1)
    sim.operator("--endpoint-image=operator:1")
    pool = Pool(sim, models=[MODEL | {"canary": {"durationSeconds": 3600}, "engines": [{"name": "e"}]}])
    pool.settled()
    assert "no canary is under way (m is Stable)" in run("promote", "pool", code=1)
    assert "has no model x with `canary`" in run("abort", "pool", "x", code=1)

    pool.spec["models"][0]["image"] = "e:2"
    pool.apply()
    pool.until(lambda body: body["status"]["canaries"][0]["state"] == "Comparing", "comparing")
    assert "canary Comparing" in run("status", "pool")
    effects = run("diff", "-", input=json.dumps(HEAD | {"spec": pool.spec}))
    assert "is being tried" in effects and "remove" not in effects
    run("abort", "pool")
    assert "aborted by hand" in run("wait", "pool", code=1)
    wait_for(lambda: images() == ["e:1"], "the canary to go", 60)
    run("promote", "pool", "m")
    run("wait", "pool")
    assert images() == ["e:2"]


def test_a_shell_completes_commands_pools_and_targets(sim, run):
    def offered(line):
        script = f"""source <(workerpool completion bash); COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _workerpool_completion workerpool; echo "${{COMPREPLY[*]}}" """
        done = run.run("bash", "-c", script)
        assert not done.stderr
        return done.stdout.split()

    Pool(sim, models=[MODEL])
    assert offered("workerpool hi") == ["history"]
    assert offered("workerpool logs p") == ["pool"]
    assert offered("workerpool logs pool m-") == ["m-e", "m-router"]
    assert offered("workerpool wait --context t") == ["testbed"]
    assert offered("workerpool wait -n default p") == offered("workerpool wait --context absent p") == []
