"""Downloads from a real S3 server."""

import fcntl
import hashlib
import os
import random
from types import SimpleNamespace
from unittest import mock

import msgspec
import pytest

from testbed.artifacts import releases
from testbed.stores.s3 import KEY, PUBLIC_BUCKET
from testbed.waiting import wait_for
from tests.weights.containers import MIB, PATIENCE, contents, mistral, model, over, sharded, size, without
from workerpool.api.downloads import locate
from workerpool.weights import spans
from workerpool.weights.failure import DownloadError
from workerpool.weights.fetch import bucket
from workerpool.weights.fetch.bucket import checksum_matches
from workerpool.weights.peers.offer import Offer

pytestmark = pytest.mark.xdist_group("s3")
TRAINERS_OUTPUT = {
    "train.log": b"loss 1",
    "events.out.tfevents.1700000000.host.1.0": b"event",
    "global_step_100/actor/model_world_size_8_rank_0.pt": b"checkpoint",
    "global_step_100/config.json": b"checkpoint",
}


def pinned(s3, path):
    """The flag for its revision, without the seconds for which a look-up watches a fresh upload."""
    with mock.patch.dict(os.environ, s3.variables()):
        remote = bucket.Bucket(locate(path))
        return f"--revision={remote.revision(remote.list(''))}"


def test_a_revision_holds_for_every_kind_of_pod_until_a_needed_file_changes(s3, start):
    path = s3.publish("llm", model() | {"pytorch_model.bin": b"a copy"})
    s3.publish("llm-2", model(2))
    revision = start(path, "--resolve-only", env=s3.variables()).until("Resolved").revision
    flag = f"--revision={revision}"
    s3.publish("llm", TRAINERS_OUTPUT | {"README.md": b"new", "checkpoint-100/model.safetensors": b"new"})
    assert start(path, flag, env=s3.variables()).until(over).message == ""
    assert contents(start(path, flag, env=s3.variables()).folder()) == model()
    assert contents(start(path, flag, files="tokenizer", env=s3.variables()).folder()).keys() == {"config.json"}

    s3.publish("llm", model(1))
    sent = s3.outflow.sent
    assert contents(start(path, flag, env=s3.variables()).folder()) == model()
    assert s3.outflow.sent == sent
    failed = start(path, flag, namespace="not-cached", env=s3.variables()).until("Failed")
    assert failed.reason == "WeightsChanged"
    assert "change weights.refreshId" in failed.message


def test_a_bucket_is_not_pinned_until_it_has_the_whole_model(s3, start):
    files, last = sharded(), "model-00002-of-00002.safetensors"
    container = start(s3.publish("uploading", without(files, last)), env=s3.variables())
    failed = container.until(over)
    assert (failed.reason, failed.revision) == ("WeightsIncomplete", "")
    assert f"it lacks 1 of the 2 files that model.safetensors.index.json names, such as {last}" in failed.message
    s3.publish("uploading", files)
    assert contents(container.folder()) == files


def test_a_file_that_arrives_just_after_the_weights_is_waited_for(s3, monkeypatch):
    for name, value in s3.variables().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(bucket, "SETTLE_SECONDS", 3600)
    monkeypatch.setattr(bucket, "time", SimpleNamespace(sleep=lambda _: s3.publish("fresh", {"tokenizer.json": b"{}"})))
    remote = bucket.Bucket(locate(s3.publish("fresh", model())))
    with pytest.raises(DownloadError, match="still changing"):
        remote.check_settled(remote.list(""))
    remote.check_settled(remote.list(""))


def test_what_an_earlier_release_pinned_and_cached_is_used_as_it_is(s3, start):
    earlier = releases.command("b1cb5e4").with_name("python")
    files = mistral() | {"notes.txt": b"notes", "q4.gguf": b"4"}
    logged, quiet = s3.publish("logged", files | TRAINERS_OUTPUT), s3.publish("quiet", files)
    before = {path: start(path, env=s3.variables(), python=earlier) for path in (logged, quiet)}
    held = {path: contents(container.folder()) for path, container in before.items()}
    s3.publish("quiet", TRAINERS_OUTPUT)
    for path, container in before.items():
        flags, sent = (f"--revision={container.downloads()[0].revision}", "--layout=prefer-mistral"), s3.outflow.sent
        assert start(path, *flags, env=s3.variables()).folder() == container.folder()
        assert (contents(container.folder()), s3.outflow.sent) == (held[path], sent)
        elsewhere = start(path, *flags, namespace="not-cached", env=s3.variables())
        assert elsewhere.until(over).message == ""
        assert contents(elsewhere.folder()) == without(files, "model.safetensors", "q4.gguf")


@pytest.mark.slow
def test_a_public_bucket_needs_no_credentials_and_a_killed_download_resumes(s3, start):
    files = model(size=8 * MIB)
    path = s3.publish("llm", files, bucket=PUBLIC_BUCKET)
    revision = pinned(s3, path)
    s3.outflow.stop_at = 4 * MIB
    first = start(path, revision, env=s3.variables(None))
    first.until(lambda download: download.done_bytes >= 3 * MIB)

    def journaled():
        journal = msgspec.json.decode(next(first.root.rglob("arriving.json")).read_bytes(), type=Offer)
        return sum(spans.size(file.spans) for file in journal.files.values())

    wait_for(lambda: any(first.root.rglob("arriving.json")) and journaled() >= 3 * MIB, "the journal", PATIENCE)
    first.kill()
    with next(first.root.rglob("download.lock")).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # until the process that it started has ended too
    s3.outflow.stop_at = None
    assert contents(start(path, revision, env=s3.variables(None)).folder()) == files
    assert size(files) < s3.outflow.sent < 11 * MIB


@pytest.mark.parametrize("upload", ["whole", "equal-parts", "unequal-parts"])
@pytest.mark.slow
def test_a_spoiled_object_is_noticed_however_it_was_uploaded(s3, start, upload):
    data = random.Random(upload).randbytes(12 * MIB)
    if upload.endswith("parts"):
        second_ends = (10 if upload == "equal-parts" else 11) * MIB
        parts = [data[: 5 * MIB], data[5 * MIB : second_ends], data[second_ends:]]
        s3.upload_in_parts(f"{upload}/model.safetensors", parts)
    else:
        s3.publish(upload, {"model.safetensors": data})
    path = f"s3://private/{upload}"
    revision = pinned(s3, path)
    s3.outflow.corrupt = True
    container = start(path, revision, env=s3.variables())
    download = container.until(lambda download: download.state in ("Failed", "Ready"))
    assert "does not match the server's checksum" in download.message
    container.kill()
    s3.outflow.corrupt = False
    assert contents(start(path, revision, env=s3.variables()).folder()) == {"model.safetensors": data}


@pytest.mark.parametrize(
    ("path", "key", "reason", "words"),
    [
        ("missing/llm", KEY, "WeightsNotFound", "no such bucket"),
        ("private/missing", KEY, "WeightsNotFound", "no files there"),
        ("private/llm", "a-wrong-key", "WeightsUnauthorized", "refused the credentials (SignatureDoesNotMatch)"),
        ("private/llm", None, "WeightsUnauthorized", "a request with no credentials"),
    ],
)
def test_a_refusal_is_explained(s3, start, path, key, reason, words):
    container = start(f"s3://{path}", env=s3.variables(key))
    failed = container.until("Failed")
    assert failed.reason == reason
    assert words in failed.message
    assert not key or key not in failed.message + container.log()


@pytest.mark.parametrize(
    ("head", "checks"),
    [
        ({"ETag": '"a"', "ChecksumSHA256": "FeKw08M4keuw8e9gnsQZQgwg4yDOlMZfvIwzEkSOsiU="}, True),
        ({"ETag": '"a"', "ChecksumCRC32": "y/Q5Jg=="}, True),
        ({"ETag": '"a-2"', "ChecksumCRC32": "y/Q5Jg==", "ChecksumType": "FULL_OBJECT"}, True),
        ({"ETag": '"a-2"', "ChecksumCRC32": "AAAAAA==-2", "ChecksumType": "COMPOSITE"}, False),
        ({"ETag": '"a"', "ChecksumCRC64NVME": "AAAAAAAAAAA="}, False),
    ],
)
def test_a_checksum_of_the_whole_object_decides(head, checks):
    """SeaweedFS keeps no such checksums, so these answers are written out."""
    verdicts = [checksum_matches(head, hashlib.sha256(data).hexdigest(), [data]) for data in (b"123456789", b"wrong")]
    assert verdicts == ([True, False] if checks else [None, None])
