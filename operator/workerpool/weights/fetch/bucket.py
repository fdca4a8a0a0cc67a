"""Reads from an S3 bucket."""

import base64
import hashlib
import re
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import botocore.session
from botocore import UNSIGNED, exceptions
from botocore.config import Config

from workerpool.api.downloads import Location
from workerpool.weights.failure import (
    CHANGED,
    FINISH_UPLOAD,
    INCOMPLETE,
    NOT_FOUND,
    SECRET,
    UNAUTHORIZED,
    DownloadError,
    quote,
)
from workerpool.weights.fetch import bucket_revision
from workerpool.weights.fetch.progress import ProgressReporter
from workerpool.weights.fetch.remote import CHUNK_BYTES, CONNECTIONS, SOCKET_SECONDS, File, prefix

KEYS = f"put an AWS_ACCESS_KEY_ID and an AWS_SECRET_ACCESS_KEY that may list and read it into {SECRET}"
_CHANGED = "its files have changed since their revision was recorded; change weights.refreshId to take the new ones"
SETTLE_SECONDS = 5  # No index names the tokenizer, which uploads send right after the weights.
_MD5_ETAG = re.compile(r'"?([0-9a-f]{32})(?:-(\d+))?"?')
_BAD_KEYS = {"ExpiredToken", "InvalidToken", "AuthorizationHeaderMalformed", "InvalidIdentityToken"}


class Bucket:
    takes_ranges = True

    def __init__(self, location: Location) -> None:
        self._location, self._prefix = location, prefix(location)
        self._client: Any = None
        self._signed = False
        self._listing: Sequence[File] = ()
        self._modified: dict[str, datetime] = {}

    def list(self, revision: str) -> list[File]:
        session = botocore.session.get_session()
        self._signed = session.get_credentials() is not None
        config = Config(
            signature_version=None if self._signed else UNSIGNED,
            connect_timeout=SOCKET_SECONDS,
            read_timeout=SOCKET_SECONDS,
            max_pool_connections=2 * CONNECTIONS,
            retries={"mode": "standard"},
        )
        self._client = session.create_client("s3", config=config)
        self._read_listing()
        if revision and not bucket_revision.holds(self._listing, self._location.file, revision):
            raise DownloadError(CHANGED, _CHANGED)
        return [*self._listing]

    def revision(self, chosen: Sequence[File]) -> str:
        return bucket_revision.of(self._listing, self._location.file, chosen)

    def check_settled(self, chosen: Sequence[File]) -> None:
        age = (datetime.now(UTC) - max(self._modified[file.name] for file in chosen)).total_seconds()
        if age >= SETTLE_SECONDS:
            return
        before = self.revision([])
        time.sleep(SETTLE_SECONDS - max(age, 0))
        self._read_listing()
        if self.revision([]) != before:
            raise DownloadError(INCOMPLETE, f"its files are still changing; {FINISH_UPLOAD}")

    def check_access(self, file: File) -> None:
        self._client.head_object(**self._object(file))

    def read(self, file: File, start: int, end: int) -> Iterator[bytes]:
        with self._client.get_object(**self._object(file), Range=f"bytes={start}-{end - 1}")["Body"] as body:
            yield from iter(lambda: body.read(CHUNK_BYTES), b"")

    def has_sum(self, file: File) -> bool:
        if self._client.meta.config.response_checksum_validation == "when_required":
            return False
        head = self._client.head_object(**self._object(file), ChecksumMode="ENABLED")
        if checksum_matches(head, hashlib.sha256().hexdigest(), iter(())) is not None:  # Any content gets a verdict.
            return True
        return bool(_MD5_ETAG.fullmatch(file.tag)) and head.get("ServerSideEncryption", "AES256") == "AES256"

    def matches(self, file: File, path: Path, sha256: str, progress: ProgressReporter) -> bool | None:
        if not self._listing or self._client.meta.config.response_checksum_validation == "when_required":
            return None
        head = self._client.head_object(**self._object(file), ChecksumMode="ENABLED")
        etag = _MD5_ETAG.fullmatch(file.tag)
        parts = int(etag[2] or 0) if etag else 0
        if (verdict := checksum_matches(head, sha256, progress.read(path))) is not None:
            return verdict
        if not etag or head.get("ServerSideEncryption", "AES256") != "AES256":  # Under KMS an ETag is no checksum.
            return None
        if not parts:
            return _md5(progress.read(path)).hex() == etag[1]
        return self._parts_match(file, path, parts, etag[1], progress)

    def explain(self, error: Exception) -> DownloadError | None:
        if isinstance(error, exceptions.PartialCredentialsError | exceptions.CredentialRetrievalError):
            return DownloadError(UNAUTHORIZED, f"the credentials are incomplete ({quote(error)}); {KEYS}")
        if not isinstance(error, exceptions.ClientError):
            return None
        code, status = error.response["Error"].get("Code"), error.response["ResponseMetadata"]["HTTPStatusCode"]
        if code == "NoSuchBucket":
            return DownloadError(NOT_FOUND, f"there is no such bucket; correct path, or AWS_ENDPOINT_URL in {SECRET}")
        if status in (404, 412) and error.operation_name != "ListObjectsV2":
            return DownloadError(CHANGED, _CHANGED)
        if status in (401, 403) or code in _BAD_KEYS:
            refused = "the credentials" if self._signed else "a request with no credentials"
            return DownloadError(UNAUTHORIZED, f"the bucket refused {refused} ({code}); {KEYS}")
        return None

    def _read_listing(self) -> None:
        pages = self._client.get_paginator("list_objects_v2")
        listing = []
        for page in pages.paginate(Bucket=self._location.repository, Prefix=self._prefix):
            for item in page.get("Contents", []):
                if item["Key"].endswith("/"):  # Consoles make such objects to show a folder.
                    continue
                name = item["Key"].removeprefix(self._prefix)
                listing.append(File(name, item["Size"], item["ETag"]))
                self._modified[name] = item["LastModified"]
        self._listing = listing

    def _parts_match(self, file: File, path: Path, parts: int, etag: str, progress: ProgressReporter) -> bool | None:
        """The ETag is the MD5 of the parts' MD5s, so it takes their sizes. Most uploads make all but the last equal."""

        def size_of(number: int) -> int:
            answer = self._client.get_object(**self._object(file), PartNumber=number)  # SeaweedFS's HEAD ignores it.
            answer["Body"].close()
            return int(answer["ContentLength"])

        def agree(sizes: Sequence[int]) -> bool:
            digests = (_md5(progress.read(path, sum(sizes[:n]), size)) for n, size in enumerate(sizes))
            return _md5(digests).hex() == etag

        first = size_of(1)
        if parts > 1 and first == file.size:  # The server does not tell, so nothing can be checked.
            return None
        if agree([first] * parts):
            return True
        sizes = [size_of(number) for number in range(1, parts + 1)]
        return agree(sizes) if sum(sizes) == file.size else None

    def _object(self, file: File) -> dict[str, str]:
        return {"Bucket": self._location.repository, "Key": self._prefix + file.name, "IfMatch": file.tag}


def checksum_matches(head: Mapping[str, Any], sha256: str, content: Iterable[bytes]) -> bool | None:
    """None if the answer to HeadObject has no checksum of the whole object that Python can compute."""
    # An upload in parts may have a checksum of its parts' checksums, which not every server marks as such.
    if "-" in head["ETag"] and head.get("ChecksumType") != "FULL_OBJECT":
        return None
    if expected := head.get("ChecksumSHA256"):
        return base64.b64decode(expected).hex() == sha256
    if expected := head.get("ChecksumCRC32"):
        return base64.b64decode(expected) == _crc32(content)
    return None


def _md5(chunks: Iterable[bytes]) -> bytes:
    digest = hashlib.md5(usedforsecurity=False)
    for chunk in chunks:
        digest.update(chunk)
    return digest.digest()


def _crc32(chunks: Iterable[bytes]) -> bytes:
    value = 0
    for chunk in chunks:
        value = zlib.crc32(chunk, value)
    return value.to_bytes(4, "big")
