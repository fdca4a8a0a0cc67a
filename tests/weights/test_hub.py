"""Downloads from a hub: once, resumed, checked, and explained when they fail."""

import os

import pytest

from testbed.artifacts import releases
from testbed.stores.hub import STRANGER_TOKEN, TOKEN
from testbed.waiting import wait_for
from tests.weights.containers import MIB, PATIENCE, contents, mistral, model, size, without
from workerpool.api.downloads import SECRET_VARIABLE


def test_four_containers_share_one_download_and_its_progress_and_a_restart_needs_no_network(hub, start):
    files = model(size=4 * MIB) | {"1_Pooling/config.json": b"{}", "empty.txt": b""}
    unused = {"pytorch_model.bin": b"x", "original/consolidated.00.pth": b"x", "onnx/model.onnx": b"x"}
    commit = hub.publish("acme/m", files | unused)
    hub.outflow.stop_at = 2 * MIB
    containers = [start("hf://acme/m", f"--revision={commit}") for _ in range(4)]
    for container in containers:
        download = container.until(lambda download: download.done_bytes >= 2 * MIB)
        assert (download.state, download.total_bytes, container.ready()) == ("Downloading", size(files), False)
    assert not list(containers[0].root.glob("models/*"))

    hub.outflow.stop_at = None
    for container in containers:
        assert contents(container.folder()) == files
        assert container.ready()
        assert container.stop(PATIENCE) == 0
    assert hub.outflow.sent == size(files)

    hub.publish("acme/m", model(1))
    hub.requests.clear()
    assert contents(start("hf://acme/m", f"--revision={commit}").folder()) == files
    assert contents(start(f"hf://acme/m@{commit}").folder()) == files
    assert start(f"hf://acme/m@{commit}", "--resolve-only").until("Resolved").revision == commit
    assert hub.requests == []


def test_resolving_follows_a_branch_and_downloads_nothing(hub, start, cache):
    hub.publish("acme/m", model())
    commit = hub.publish("acme/m", model(1), branch="refs/pr/1")
    download = start("hf://acme/m@refs/pr/1", "--resolve-only").until("Resolved")
    assert (download.revision, download.total_bytes, download.source.revision) == (commit, size(model(1)), "")
    assert (hub.outflow.sent, cache.exists()) == (0, False)


@pytest.mark.slow
def test_a_folder_and_a_sharded_gguf_file_are_taken_out_of_their_repository(hub, start):
    shards = {f"q4-0000{n}-of-00002.gguf": bytes([n]) for n in (1, 2)}
    inside = {f"a b/{name}": data for name, data in (model() | shards | {"q8.gguf": b"8"}).items()}
    hub.publish("acme/m", model(1) | inside)
    folder, gguf = start("hf://acme/m/a b"), start("hf://acme/m/a b/q4-00001-of-00002.gguf", files="gguf")
    assert (contents(folder.folder()), contents(gguf.folder())) == (model(), shards)


def test_each_pod_adds_what_its_args_need_to_an_entry_that_an_earlier_release_shares(hub, start):
    earlier = releases.command("b1cb5e4").with_name("python")
    files = mistral() | {"original/tokenizer.model": b"named"}
    revision = f"--revision={hub.publish('acme/m', files)}"
    folder = start("hf://acme/m", revision, python=earlier).folder()
    assert contents(folder) == without(files, "consolidated.safetensors", "original/tokenizer.model")
    asking = ("--layout=mistral", "--with=original/tokenizer.model")
    assert start("hf://acme/m", revision, *asking).folder() == folder
    assert (contents(folder), hub.outflow.sent) == (files, size(files))

    hub.requests.clear()
    for container in (start("hf://acme/m", revision, *asking), start("hf://acme/m", revision, python=earlier)):
        assert contents(container.folder()) == files
    assert hub.requests == []


def test_vllm_gets_mistrals_layout_on_a_node_where_another_engine_has_the_usual_one(hub, start):
    revision = f"--revision={hub.publish('acme/m', mistral())}"
    assert "consolidated.safetensors" not in contents(start("hf://acme/m", revision).folder())
    assert contents(start("hf://acme/m", revision, "--layout=prefer-mistral").folder()) == mistral()


@pytest.mark.parametrize("honours_ranges", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_download_killed_inside_a_file_is_taken_over_where_it_stopped(hub, start, honours_ranges):
    files = model(size=4 * MIB)
    revision = f"--revision={hub.publish('acme/m', files)}"
    hub.outflow.stop_at, hub.honours_ranges = 2 * MIB, honours_ranges
    first = start("hf://acme/m", revision)
    first.until(lambda download: download.done_bytes >= 2 * MIB)
    second = start("hf://acme/m", revision)
    second.until(lambda download: download.done_bytes >= 2 * MIB)
    hub.requests.clear()
    first.kill()
    wait_for(lambda: any(request.startswith("GET /cdn") for request in hub.requests), "the second's turn", PATIENCE)
    assert not second.ready()
    hub.outflow.stop_at = None
    assert contents(second.folder()) == files
    assert (hub.outflow.sent < 5 * MIB) == honours_ranges


@pytest.mark.slow
def test_broken_connections_are_no_failure_while_bytes_arrive(hub, start):
    revision = f"--revision={hub.publish('acme/m', model())}"
    hub.cut_after = 100_000
    container = start("hf://acme/m", revision)
    assert contents(container.folder()) == model()
    assert hub.outflow.sent == size(model())
    assert "ERROR" not in container.log()


@pytest.mark.slow
def test_a_stall_is_a_failure_until_bytes_come_again(hub, start):
    revision = f"--revision={hub.publish('acme/m', model(size=4 * MIB))}"
    hub.outflow.stop_at = MIB
    container = start("hf://acme/m", revision, env={"WORKERPOOL_WEIGHTS_STALL_SECONDS": "2"})
    failed = container.until(lambda download: download.state == "Failed" and download.done_bytes >= MIB)
    assert failed.reason == "WeightsDownloadFailed"
    assert "stalled: nothing came for 2 s" in failed.message
    hub.requests.clear()
    wait_for(lambda: any(request.startswith("GET /cdn") for request in hub.requests), "a retry", PATIENCE)
    assert container.downloads()[0].state == "Failed"
    hub.outflow.stop_at = 3 * MIB
    assert container.until("Downloading").reason == ""
    hub.outflow.stop_at = None
    assert contents(container.folder()) == model(size=4 * MIB)


@pytest.mark.parametrize("spoiled", ["model.safetensors", "tokenizer.json"])  # by its SHA-256, and by its git id
def test_a_file_that_is_spoiled_on_its_way_never_enters_the_cache(hub, start, spoiled):
    files = model(size=10) | {spoiled: bytes(MIB)}
    hub.publish("acme/m", files)
    hub.outflow.corrupt = True
    container = start("hf://acme/m")
    assert f"{spoiled} does not match the server's checksum" in container.until("Failed").message
    assert not list(container.root.glob("models/*"))
    hub.outflow.corrupt = False
    assert contents(container.folder()) == files


def test_a_start_repairs_only_the_files_that_have_changed_in_the_cache(hub, start):
    files = model(size=4 * MIB) | dict.fromkeys(("rotten.json", "short.json", "gone.json"), b"right")
    revision = f"--revision={hub.publish('acme/m', files)}"
    folder = start("hf://acme/m", revision).folder()
    inode = folder.stat().st_ino

    def bytes_to_repair():
        before = hub.outflow.sent
        assert contents(start("hf://acme/m", revision).folder()) == files
        return hub.outflow.sent - before

    was = (folder / "rotten.json").stat()
    (folder / "rotten.json").write_bytes(b"wrong")
    os.utime(folder / "rotten.json", ns=(was.st_atime_ns, was.st_mtime_ns))
    (folder / "short.json").write_bytes(b"r")
    (folder / "gone.json").unlink()
    (folder / "stray.safetensors").touch()
    assert bytes_to_repair() == 15

    with (folder / "model.safetensors").open("r+b") as file:
        file.seek(100_000)  # between two samples
        file.write(b"wrong")
    assert bytes_to_repair() == 4 * MIB

    hub.requests.clear()
    (folder / "model.safetensors").touch()
    assert (bytes_to_repair(), hub.requests) == (0, [])
    assert folder.stat().st_ino == inode  # Running engines have it mounted.


@pytest.mark.parametrize(
    ("path", "token", "reason", "words"),
    [
        ("acme/missing", None, "WeightsNotFound", "does not exist, or is private; correct path"),
        ("acme/private", STRANGER_TOKEN, "WeightsNotFound", "put an HF_TOKEN that may read it"),
        ("acme/public@nope", None, "WeightsNotFound", "no such revision"),
        ("acme/public/nope", None, "WeightsNotFound", "no such folder"),
        ("acme/gated", None, "WeightsGated", "put that account's HF_TOKEN into the Secret that weights.secret names"),
        ("acme/gated", STRANGER_TOKEN, "WeightsGated", "ask for access"),
        ("acme/gated", "hf_expired", "WeightsUnauthorized", "the hub refused HF_TOKEN"),
        ("acme/private", "hf_expired", "WeightsUnauthorized", "the hub refused HF_TOKEN"),
    ],
)
def test_a_refusal_is_explained_as_early_as_the_revision_is_looked_up(hub, start, path, token, reason, words):
    for access in ("public", "private", "gated"):
        hub.publish(f"acme/{access}", model(size=10), access=access)
    container = start(f"hf://{path}", "--resolve-only", env=hub.variables(token))
    failed = container.until("Failed")
    assert (failed.reason, container.ready()) == (reason, False)
    assert words in failed.message
    wait_for(lambda: failed.message in container.log(), "the log")
    assert not token or token not in container.log()


def test_retries_back_off_and_read_the_secret_anew(hub, start, tmp_path):
    hub.publish("acme/m", model(), access="private")
    (mounted := tmp_path / "secret").mkdir()
    container = start("hf://acme/m", env={SECRET_VARIABLE: str(mounted), "HF_TOKEN": "hf_of_the_engines"})
    assert "does not exist or sets no variable" in container.until("Failed").message
    wait_for(lambda: "Next attempt in about 2 s" in container.log(), "a second attempt", PATIENCE)
    (mounted / "HF_TOKEN").write_text(f"{TOKEN}\n")
    assert contents(container.folder()) == model()


def test_one_namespaces_download_is_not_given_to_another(hub, start):
    revision = f"--revision={hub.publish('acme/m', model(), access='private')}"
    assert contents(start("hf://acme/m", revision, env=hub.variables(TOKEN)).folder()) == model()
    other = start("hf://acme/m", revision, namespace="other")
    assert other.until("Failed").reason == "WeightsNotFound"
    assert not list(other.root.glob("models/*"))


def test_a_listed_name_does_not_lead_out_of_the_entry(hub, start, tmp_path):
    hub.publish("acme/m", model() | {f"{tmp_path}/outside.json": b"x"})
    assert "is not a plain path" in start("hf://acme/m").until("Failed").message
    hub.publish("acme/n", model() | {"../../../../../../outside.json": b"x"})
    assert contents(start("hf://acme/n").folder()) == model()
    assert not list(tmp_path.rglob("outside.json"))
