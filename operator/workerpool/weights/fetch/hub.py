"""Reads from a Hugging Face hub. `hf_hub_download` starts a file afresh in each process, so this asks for ranges."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from huggingface_hub import HfApi, RepoFile, errors, get_hf_file_metadata, get_session, get_token, hf_hub_url
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from workerpool.api.downloads import Location
from workerpool.weights.failure import GATED, NOT_FOUND, SECRET, UNAUTHORIZED, DownloadError
from workerpool.weights.fetch.progress import ProgressReporter
from workerpool.weights.fetch.remote import SOCKET_SECONDS, File, RangesIgnored, prefix

RANGE_BYTES = 10 * 2**30  # The hub does not send more than 50 GB in one answer.
LFS = "sha256:"
SENT_AGAIN = ("authorization", "user-agent", "accept-encoding")


class Hub:
    def __init__(self, location: Location) -> None:
        self._location, self._prefix, self._commit = location, prefix(location), ""
        self.takes_ranges = True
        self._redirects: dict[File, tuple[str, dict[str, str]]] = {}  # where each file is, with the headers to send

    def list(self, revision: str) -> list[File]:
        api, repository = HfApi(), self._location.repository
        self._commit = revision or str(api.model_info(repository, revision=self._location.reference or "main").sha)
        tree = api.list_repo_tree(repository, self._prefix.rstrip("/"), recursive=True, revision=self._commit)
        return [
            File(file.path.removeprefix(self._prefix), file.size, LFS + file.lfs.sha256 if file.lfs else file.blob_id)
            for file in tree
            if isinstance(file, RepoFile) and file.path.startswith(self._prefix)
        ]

    def revision(self, chosen: Sequence[File]) -> str:
        return self._commit

    def check_settled(self, chosen: Sequence[File]) -> None:
        """A commit does not change."""

    def check_access(self, file: File) -> None:
        get_hf_file_metadata(self._url(file), timeout=SOCKET_SECONDS)

    def read(self, file: File, start: int, end: int) -> Iterator[bytes]:
        """The hub limits the rate of its own requests, so the place to which it has redirected is used again."""
        redirect = self._redirects.get(file)
        url, headers = redirect or (self._url(file), build_hf_headers() | {"Accept-Encoding": "identity"})
        end = min(end, start + RANGE_BYTES)
        if (start, end) != (0, file.size):
            headers = headers | {"Range": f"bytes={start}-{end - 1}"}

        with get_session().stream("GET", url, headers=headers, timeout=SOCKET_SECONDS) as response:
            if redirect and response.is_error:  # Its signature expires.
                self._redirects.pop(file, None)
                raise ConnectionError(f"the server answered {response.status_code}")
            hf_raise_for_status(response)
            if response.history:  # On the way to another host, the client has left out the token.
                sent = response.request.headers
                self._redirects[file] = str(response.url), {name: sent[name] for name in SENT_AGAIN if name in sent}

            skip = 0 if response.status_code == 206 else start  # A mirror may ignore the range.
            if response.status_code != 206 and end < file.size and (self.takes_ranges or end - start < RANGE_BYTES):
                self.takes_ranges = False
                raise RangesIgnored
            for chunk in response.iter_bytes():
                yield chunk[skip:]
                skip = max(skip - len(chunk), 0)

    def has_sum(self, file: File) -> bool:
        return bool(file.tag)

    def matches(self, file: File, path: Path, sha256: str, progress: ProgressReporter) -> bool | None:
        if not file.tag:
            return None
        if file.tag.startswith(LFS):
            return file.tag == LFS + sha256
        blob = hashlib.new("sha1" if len(file.tag) == 40 else "sha256", b"blob %d\0" % file.size, usedforsecurity=False)
        for chunk in progress.read(path):
            blob.update(chunk)
        return blob.hexdigest() == file.tag

    def explain(self, error: Exception) -> DownloadError | None:
        if not isinstance(error, errors.HfHubHTTPError):
            return None
        status, has_token = error.response.status_code, bool(get_token())
        if isinstance(error, errors.GatedRepoError) and (status != 401 or not has_token):
            token = "with the account of HF_TOKEN" if has_token else f"and put that account's HF_TOKEN into {SECRET}"
            return DownloadError(GATED, f"the repository is gated; ask for access on its page at the hub, {token}")
        if isinstance(error, errors.RevisionNotFoundError):
            return DownloadError(
                NOT_FOUND, "the repository has no such revision; correct path, or change weights.refreshId"
            )
        if isinstance(error, errors.RemoteEntryNotFoundError):
            return DownloadError(NOT_FOUND, "the repository has no such folder or file; correct path")
        # The hub answers 401 to a stranger whether a repository is private or missing, and 404 to a valid token.
        if status == 404 or isinstance(error, errors.DisabledRepoError) or (status == 401 and not has_token):
            fix = f"correct path, or put an HF_TOKEN that may read it into {SECRET}"
            return DownloadError(NOT_FOUND, f"the repository does not exist, or is private; {fix}")
        if status in (401, 403):
            cause = f"the hub refused {'HF_TOKEN' if has_token else 'a request with no token'} ({status})"
            return DownloadError(UNAUTHORIZED, f"{cause}; put an HF_TOKEN that may read the repository into {SECRET}")
        return None

    def _url(self, file: File) -> str:
        return hf_hub_url(self._location.repository, self._prefix + file.name, revision=self._commit)
