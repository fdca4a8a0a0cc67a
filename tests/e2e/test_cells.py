"""Cells on real nodes, with stand-in engines: how their members meet, and how they fail."""

from testbed.artifacts.images import IMAGE
from testbed.cluster.client import is_true
from testbed.drivers.pools import Pool
from testbed.standins import IDENTITY
from testbed.waiting import wait_for
from tests.e2e.standin_pools import call, chat, model, url

LAST_WORDS = "CUDA error: no kernel image is available"
CRASH = {"name": "STANDIN_CRASH", "value": LAST_WORDS}


def engines(real, name="p", env=(), **fields):
    entry = model("m", "sglang", {"name": "e", **fields}, router={"kind": "none"})
    return Pool(real, name, env=[*IDENTITY, *env], models=[entry])


def ranks(pod):
    return call(f"{url(pod)}/v1/chat/completions", chat("m"))["standin"]["engine"]["ranks"]


def cell_ids(pods):
    return {pod["metadata"]["labels"]["workerpool.dev/cell-id"] for pod in pods}


def test_followers_find_their_leader_and_a_killed_member_restarts_its_whole_cell_and_no_other(real):
    real.operator("--image", IMAGE)
    # PID 1 cannot be killed from its own container, so a shell runs the engine.
    wrapped = ["sh", "-c", 'python3 -m sglang.launch_server "$@" & echo $! > /tmp/engine; wait $!', "engine"]
    pool = engines(real, replicas=2, nodes=2, command=wrapped)
    pool.settled(120)
    assert [ranks(leader) for leader in pool.pods(worker=0).values()] == [[0, 1], [0, 1]]
    spoilt, spared, record = pool.pods(cell=0), pool.uids(cell=1), real.watch()

    real.kubectl("exec", "p-m-e-0-1", "--", "sh", "-c", "kill -KILL `cat /tmp/engine`", check=False)  # Ends the exec.
    wait_for(lambda: all(len(record.uids(name)) > 1 for name in spoilt), "a new attempt at the cell", 90)
    status = pool.settled(120)

    assert ranks(pool.pods()["p-m-e-0-0"]) == [0, 1]
    assert len(record.created()) == 2
    assert len(cell_ids(record.created()) - cell_ids(spoilt.values())) == 1
    assert pool.uids(cell=1) == spared
    assert status["groups"][0]["lastFailure"]["worker"] in spoilt
    assert "exited with code" in status["groups"][0]["lastFailure"]["message"]


def test_a_lone_engine_that_always_crashes_is_left_to_the_kubelet_and_stalls_with_its_last_words(real):
    real.operator("--image", IMAGE)
    record = real.watch()
    pool = engines(real, env=[CRASH])
    message = pool.stalled("CrashLoop", 120)

    assert "p-m-e-0-0" in message and LAST_WORDS in message
    wait_for(lambda: real.list("events", fields="involvedObject.name=p-m-e-0-0,reason=BackOff"), "the backoff", 60)
    wait_for(lambda: LAST_WORDS in real.kubectl("logs", "p-m-e-0-0").stdout, "its log")
    assert len(record.uids()) == 1


def test_a_cell_that_always_crashes_backs_off_stalls_with_its_last_words_and_keeps_its_logs(real):
    real.operator("--image", IMAGE)
    record = real.watch()
    # The follower loads for longer, or the leader might exit for its loss before it has said its own last words.
    pool = engines(real, env=[CRASH, {"name": "STANDIN_LOAD_SECONDS", "value": "$(worker.index)0"}], nodes=2)
    assert LAST_WORDS in pool.stalled("CrashLoop", 120)

    def waiting_with_logs():
        status = pool.status()
        [retry], failed = status["retries"], status["groups"][0]["lastFailure"]["worker"]
        kept = real.get("pod", failed)
        assert cell_ids([kept]) == {retry["cellId"]} and not is_true(kept)
        assert LAST_WORDS in real.kubectl("logs", failed).stdout
        return retry

    retry = wait_for(waiting_with_logs, "the log of the attempt that failed", 90)
    assert retry["failures"] >= 2

    def next_attempt():
        leaders = [pod for pod in record.created() if pod["metadata"]["name"] == "p-m-e-0-0"]
        return leaders[retry["failures"]]

    assert wait_for(next_attempt, "the next attempt", 90)["metadata"]["creationTimestamp"] >= retry["notBefore"]
    assert LAST_WORDS in pool.stalled("CrashLoop")
