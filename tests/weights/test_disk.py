"""What a download leaves free on its disk, and repairs where there is no room for a second copy."""

import mmap
import os
import shutil
import subprocess

import pytest

from testbed.waiting import wait_for
from tests.weights.containers import MIB, contents, model, over
from workerpool.weights import eviction, record
from workerpool.weights.cache import CacheEntry
from workerpool.weights.fetch import transfer

IN_A_POD = {"KUBERNETES_SERVICE_HOST": "unused"}


@pytest.fixture
def disk(cache):
    """A disk of 10 MiB."""
    subprocess.run(["mount", "-o", "remount,size=10m", cache.parent], check=True)
    return cache.parent


@pytest.mark.parametrize("where", ["unknown", "the kubelet's", "dedicated"])
def test_a_fifth_stays_free_unless_the_disk_is_known_to_be_dedicated(hub, start, disk, where):
    hub.publish("acme/m", model(size=17 * MIB // 2))
    shutil.copy("/etc/hosts", disk)
    as_the_kubelet_does = ["unshare", "--mount", "sh", "-c", f'mount --bind {disk}/hosts /etc/hosts; exec "$@"', "sh"]
    wrapper = {"unknown": ["env", "-u", *IN_A_POD], "the kubelet's": as_the_kubelet_does, "dedicated": []}[where]
    download = start("hf://acme/m", env=IN_A_POD, wrapper=wrapper).until(over)
    if where == "dedicated":
        assert download.state == "Ready"
    else:
        assert (download.reason, hub.outflow.sent) == ("WeightsDiskFull", 0)
        assert "a fifth of it (2 MiB) stays free" in download.message


def test_a_download_stops_at_the_last_fifth_when_others_fill_the_disk_and_eviction_makes_room(hub, start, disk):
    revision = f"--revision={hub.publish('acme/m', model(0, 5 * MIB))}"
    hub.outflow.stop_at = MIB
    first = start("hf://acme/m", revision)
    first.until(lambda download: download.done_bytes >= MIB)
    (disk / "image").write_bytes(bytes(4 * MIB))
    hub.outflow.stop_at = None
    assert first.until(over).reason == "WeightsDiskFull"
    wait_for(lambda: "the cache's disk is full" in first.log(), "the log")
    assert shutil.disk_usage(disk).free > 1.9 * MIB
    (disk / "image").unlink()
    assert contents(first.folder()) == model(0, 5 * MIB)

    second = start("hf://acme/n", f"--revision={hub.publish('acme/n', model(1, 4 * MIB))}")
    assert "short, as a fifth" in second.until(over).message
    first.stop()
    assert contents(second.folder()) == model(1, 4 * MIB)


def test_a_damaged_file_and_a_lost_record_are_repaired_with_no_room_for_a_copy(hub, start, disk):
    files = model(size=6 * MIB)
    revision = f"--revision={hub.publish('acme/m', files)}"
    folder = start("hf://acme/m", revision).folder()
    (disk / "image").write_bytes(bytes(3 * MIB))  # The disk is now fuller than a download would leave it.

    def bytes_to_repair():
        before = hub.outflow.sent
        assert start("hf://acme/m", revision).until(over).message == ""
        assert contents(folder) == files
        return hub.outflow.sent - before

    with (folder / "model.safetensors").open("r+b") as file, mmap.mmap(file.fileno(), 0) as in_an_engine:
        os.pwrite(file.fileno(), b"wrong", 0)
        assert bytes_to_repair() == 6 * MIB
        assert in_an_engine[:] == files["model.safetensors"]

    next(disk.rglob("record.json")).write_bytes(b"")
    (folder / "config.json").write_bytes(files["config.json"].upper())
    assert bytes_to_repair() == len(files["config.json"])


def test_without_a_download_a_node_past_its_last_fifth_keeps_what_it_could_not_get_back(cache, disk):
    asleep = CacheEntry(cache, "team", "models", "asleep")
    eviction.hold(asleep).close()
    asleep.folder.mkdir(parents=True)
    (asleep.folder / "model.safetensors").write_bytes(bytes(MIB))
    (disk / "image").write_bytes(bytes(15 * MIB // 2))
    eviction.trim(cache, None)
    assert asleep.folder.exists()

    (disk / "log").write_bytes(bytes(MIB))  # The disk is now all but full.
    eviction.trim(cache, None)
    assert not asleep.folder.exists()


def test_a_cache_that_cannot_be_written_is_reported(start, disk):
    subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
    container = start("hf://acme/m")
    assert "cannot write to the cache" in container.until("Failed").message
    assert not container.ready()


def test_the_folder_and_the_record_are_synced_before_the_record_has_its_name(tmp_path, monkeypatch):
    entry = CacheEntry(tmp_path, "team", "models", "m")
    entry.partial.mkdir(parents=True)
    (entry.partial / "a").write_bytes(b"a")
    synced = {}
    monkeypatch.setattr(os, "fsync", lambda file: synced.setdefault(os.fstat(file).st_ino, entry.record.exists()))
    transfer.publish(entry, {"a": record.describe(entry.partial / "a", "")})
    paths = (entry.folder, entry.folder.parent, entry.record, entry.state)
    assert [synced.get(path.stat().st_ino) for path in paths] == [False, False, False, True]
