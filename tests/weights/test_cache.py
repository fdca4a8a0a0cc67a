"""What a pod holds in the cache, and what is evicted."""

import subprocess
import sys

import pytest

from testbed.waiting import wait_for
from tests.weights.containers import MIB, PATIENCE, adapter, contents, model
from workerpool.api.downloads import STATE_PATH, Source

LIMIT = f"--max-bytes={int(3.5 * MIB)}"


def test_adapters_are_resolved_then_held_then_released(hub, start):
    hub.publish("acme/m", model(size=10))
    commit = hub.publish("acme/lora", adapter() | {"model.safetensors": b"merged"})
    container = start("hf://acme/m", "--max-bytes=1500")
    container.until("Ready")
    sent = hub.outflow.sent
    asked, missing = Source("hf://acme/lora", "adapter"), Source("hf://acme/missing", "adapter")
    assert [download.source for download in container.put(asked, missing)][1:] == [asked, missing]
    assert container.until("Resolved", 1).revision == commit
    assert container.until("Failed", 2).reason == "WeightsNotFound"
    assert (hub.outflow.sent, container.ready()) == (sent, True)

    first = Source(asked.path, "adapter", commit)
    container.put(first)
    folder = container.folder(1, "adapters")
    assert contents(folder) == adapter()
    second = Source(asked.path, "adapter", hub.publish("acme/lora", adapter(1)))
    container.put(first, second)
    assert container.until("Failed", 2).reason == "WeightsDiskFull"
    container.put(second)
    assert contents(container.folder(1, "adapters")) == adapter(1)
    assert not folder.exists()


def test_without_a_model_it_is_ready_with_its_folders_and_checks_what_it_is_sent(start):
    container = start(None, "--compiled=abc", wrapper=["sh", "-c", 'umask 077; exec "$@"', "sh"])
    wait_for(container.ready, "the container", PATIENCE)
    folders = (container.root.parent, container.root, container.root / "adapters", container.root / "compiled/abc")
    assert [folder.stat().st_mode & 0o777 for folder in folders] == [0o755, 0o755, 0o755, 0o777]
    for method, token in (("GET", None), ("GET", "wrong"), ("PUT", "wrong")):
        assert container.call(method, STATE_PATH, b"[]", token)[0] == 401
    assert container.call("PUT", STATE_PATH, b"{")[0] == 400
    status, body = container.call("PUT", STATE_PATH, b'[{"path": "hf://a/b/../c", "files": "adapter"}]')
    assert (status, b"[0].path: must have no empty part" in body) == (400, True)
    assert container.downloads() == []


def test_the_least_recently_used_goes_first_across_namespaces_and_never_what_is_in_use(hub, start):
    def run(seed, namespace="team"):
        commit = hub.publish(f"acme/m{seed}", model(seed))
        return start(f"hf://acme/m{seed}", f"--revision={commit}", LIMIT, namespace=namespace)

    def use(seed, namespace="team"):
        with run(seed, namespace) as container:
            return container.folder()

    oldest_in_use = run(0).folder()
    used_again, unused = use(1), use(2, "other")
    use(1)
    newest = run(3).folder()
    assert [folder.exists() for folder in (oldest_in_use, used_again, unused, newest)] == [True, True, False, True]

    last = run(1)
    last.until("Ready")
    waiting = run(4)
    failed = waiting.until("Failed")
    assert failed.reason == "WeightsDiskFull"
    assert "what other pods use" in failed.message
    last.kill()
    assert contents(waiting.folder()) == model(4)
    assert (contents(oldest_in_use), used_again.exists()) == (model(0), False)


@pytest.mark.slow
def test_a_running_download_keeps_its_room_and_an_abandoned_one_and_a_compile_cache_lose_theirs(hub, start, cache):
    first = f"--revision={hub.publish('acme/first', model(0, 2 * MIB))}"
    second = f"--revision={hub.publish('acme/second', model(1, 3 * MIB))}"
    hub.outflow.stop_at = MIB
    abandoned = start("hf://acme/first", first, LIMIT, "--compiled=old")
    abandoned.until(lambda download: download.done_bytes >= MIB)
    (abandoned.root / "compiled/old/kernel").write_bytes(bytes(MIB))
    container = start("hf://acme/second", second, LIMIT)
    assert "leaves 2.5 MiB too little" in container.until("Failed").message
    abandoned.kill()
    hub.outflow.stop_at = None
    container.until("Ready")
    assert sum(map(len, contents(cache).values())) < 3.1 * MIB


def test_root_without_capabilities_evicts_another_users_compile_cache_that_has_outgrown_the_limit(start):
    with start(None, "--compiled=old") as old:
        wait_for(old.ready, "the container", PATIENCE)
        compile_ = ["sh", "-c", f"mkdir triton && head -c {4 * MIB} /dev/zero > triton/kernel"]
        subprocess.run(compile_, cwd=old.root / "compiled/old", user=1234, group=1234, umask=0o022, check=True)
    start(None, "--compiled=new", LIMIT, wrapper=["setpriv", "--bounding-set=-all", "--inh-caps=-all"])
    wait_for(lambda: [path.name for path in old.root.glob("compiled/*")] == ["new"], "the eviction", PATIENCE)


@pytest.mark.slow
def test_a_model_above_the_limit_fails_when_it_is_resolved(hub, start):
    hub.publish("acme/m", model(size=4 * MIB))
    failed = start("hf://acme/m", LIMIT, "--resolve-only").until("Failed")
    assert failed.reason == "WeightsDiskFull"
    assert "it needs 4 MiB, and the cache's limit is 3.5 MiB" in failed.message


def test_the_process_that_stays_imports_no_client():
    code = "import sys, workerpool.weights.__main__; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "workerpool.weights.holder" in modules
    assert not modules & {"botocore", "huggingface_hub", "pydantic", "aiohttp"}
