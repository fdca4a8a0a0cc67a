"""Downloads from a real S3 server."""

import fcntl
import hashlib
import random

import pytest

from testbed.stores.s3 import KEY, PUBLIC_BUCKET, S3
from tests.weights.containers import MIB, contents, model, size
from workerpool.weights.fetch.bucket import checksum_matches

pytestmark = pytest.mark.xdist_group("s3")


@pytest.fixture(scope="module")
def server():
    with S3() as server:
        yield server


@pytest.fixture
def s3(server):
    server.outflow.sent, server.outflow.stop_at, server.outflow.corrupt = 0, None, False
    return server


def test_a_revision_holds_for_every_kind_of_pod_until_a_needed_file_changes(s3, start):
    path = s3.publish("llm", model() | {"pytorch_model.bin": b"a copy"})
    s3.publish("llm-2", model(2))
    revision = start(path, "--resolve-only", env=s3.variables()).until("Resolved").revision
    flag = f"--revision={revision}"
    s3.publish("llm", {"README.md": b"new", "checkpoint-100/model.safetensors": b"new"})
    assert contents(start(path, flag, env=s3.variables()).folder()) == model()
    assert contents(start(path, flag, files="tokenizer", env=s3.variables()).folder()).keys() == {"config.json"}

    s3.publish("llm", model(1))
    sent = s3.outflow.sent
    assert contents(start(path, flag, env=s3.variables()).folder()) == model()
    assert s3.outflow.sent == sent
    failed = start(path, flag, namespace="not-cached", env=s3.variables()).until("Failed")
    assert failed.reason == "WeightsChanged"
    assert "change weights.refreshId" in failed.message


@pytest.mark.slow
def test_a_public_bucket_needs_no_credentials_and_a_killed_download_resumes(s3, start):
    files = model(size=8 * MIB)
    path = s3.publish("llm", files, bucket=PUBLIC_BUCKET)
    s3.outflow.stop_at = 4 * MIB
    first = start(path, env=s3.variables(None))
    first.until(lambda download: download.done_bytes >= 3 * MIB)
    first.kill()
    with next(first.root.rglob("download.lock")).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # until the process that it started has ended too
    s3.outflow.stop_at = None
    assert contents(start(path, env=s3.variables(None)).folder()) == files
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
    s3.outflow.corrupt = True
    container = start(f"s3://private/{upload}", env=s3.variables())
    download = container.until(lambda download: download.state in ("Failed", "Ready"))
    assert "does not match the server's checksum" in download.message
    container.kill()
    s3.outflow.corrupt = False
    assert contents(start(f"s3://private/{upload}", env=s3.variables()).folder()) == {"model.safetensors": data}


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
