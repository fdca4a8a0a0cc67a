"""A model hub that answers the real huggingface_hub: revisions, trees, and files by way of a redirect, as to a CDN."""

import contextlib
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import parse_qs, unquote, urlsplit

from testbed.stores.store import Files, Outflow, Server, chunks

TOKEN = "hf_reader_of_everything"
STRANGER_TOKEN = "hf_valid_but_without_access"
PAGE = 5  # entries of a tree; the real hub's pages hold 1000
LFS_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".gguf", ".onnx")
Access = Literal["public", "private", "gated"]
_ROUTE = re.compile(r"/api/models/([^/]+/[^/]+)/(revision|tree)/([^/]+)/?(.*)|/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)")


@dataclass(frozen=True)
class Blob:
    content: bytes | Path
    size: int
    git_id: str
    sha256: str

    @classmethod
    def of(cls, content: bytes | Path) -> Self:
        size = len(content) if isinstance(content, bytes) else content.stat().st_size
        git_id, sha256 = hashlib.sha1(b"blob %d\0" % size), hashlib.sha256()
        for chunk in chunks(content):
            git_id.update(chunk)
            sha256.update(chunk)
        return cls(content, size, git_id.hexdigest(), sha256.hexdigest())


@dataclass
class Repository:
    access: Access = "public"
    branches: dict[str, str] = field(default_factory=dict)
    commits: dict[str, dict[str, Blob]] = field(default_factory=dict)


class Hub:
    """For real nodes, `host` is `network.GATEWAY`. `outflow` counts and controls the bytes of files."""

    def __init__(self, host: str = "127.0.0.1") -> None:
        self.outflow = Outflow()
        self.requests: list[str] = []
        self.honours_ranges = True
        self.refuses_with: int | None = None  # a status for every request, such as 429
        self.cut_after: int | None = None  # Each answer's connection breaks after so many bytes of a file.
        self.repositories: dict[str, Repository] = {}
        self.blobs: dict[str, Blob] = {}
        self._server = Server((host, 0), type("Handler", (_Handler,), {"hub": self}))
        self._server.daemon_threads = True
        self.url = f"http://{host}:{self._server.server_address[1]}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.outflow.stop_at = None
        self._server.shutdown()
        self._server.server_close()

    def publish(self, name: str, files: Files, *, branch: str = "main", access: Access = "public") -> str:
        """Moves the branch of `hf://<name>` to a commit with exactly these files, and returns the commit."""
        blobs = {path: Blob.of(content) for path, content in files.items()}
        commit = hashlib.sha1(repr([(path, blob.sha256) for path, blob in blobs.items()]).encode()).hexdigest()
        self.blobs |= {blob.sha256: blob for blob in blobs.values()}
        repository = self.repositories.setdefault(name, Repository())
        repository.access, repository.commits[commit], repository.branches[branch] = access, blobs, commit
        return commit

    def variables(self, token: str | None = None) -> dict[str, str]:
        """What leads a download here. The sandbox is otherwise offline."""
        return {"HF_ENDPOINT": self.url, "HF_HUB_OFFLINE": "0"} | ({"HF_TOKEN": token} if token else {})


class _Handler(BaseHTTPRequestHandler):
    hub: Hub
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        self.hub.requests.append(f"{self.command} {self.path}")
        if self.hub.refuses_with:
            return self._refuse(self.hub.refuses_with, "", "Try again later.")
        path = urlsplit(self.path).path
        if path.startswith("/cdn/"):
            return self._send_blob(self.hub.blobs[path.removeprefix("/cdn/")], {})
        if not (route := _ROUTE.fullmatch(path)):
            return self._refuse(404, "", "Sorry, we can't find the page you are looking for.")
        name, action, reference, inside = (unquote(part) for part in route.groups() if part is not None)
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        repository = self.hub.repositories.get(name)
        if not repository or (repository.access == "private" and token != TOKEN):
            return self._refuse_as_missing(token)
        if repository.access == "gated" and action == "resolve" and token != TOKEN:
            status = 403 if token == STRANGER_TOKEN else 401
            return self._refuse(status, "GatedRepo", f"Access to model {name} is restricted.")
        return self._serve(repository, name, action, reference, inside)

    do_HEAD = do_GET

    def _refuse_as_missing(self, token: str) -> None:
        """Only someone with a valid token is told that there is no such repository."""
        if token in (TOKEN, STRANGER_TOKEN):
            self._refuse(404, "RepoNotFound", "Repository not found")
        elif token:
            self._refuse(401, "", "Invalid credentials in Authorization header")
        else:
            self._refuse(401, "", "Invalid username or password.")

    def _serve(self, repository: Repository, name: str, action: str, reference: str, inside: str) -> None:
        commit = repository.branches.get(reference, reference)
        files = repository.commits.get(commit)
        if files is None:
            self._refuse(404, "RevisionNotFound", f"Invalid rev id: {reference}")
        elif action == "revision":
            self._answer(200, {"id": name, "sha": commit, "siblings": [{"rfilename": file} for file in files]})
        elif action == "tree":
            self._tree(files, inside)
        else:
            self._resolve(files, inside, commit)

    def _tree(self, files: dict[str, Blob], folder: str) -> None:
        entries: list[dict[str, Any]] = []
        for path, blob in files.items():
            if path.startswith(f"{folder}/" if folder else ""):
                lfs = {"oid": blob.sha256, "size": blob.size, "pointerSize": 134}
                more = {"lfs": lfs, "oid": blob.sha256[:40]} if path.endswith(LFS_SUFFIXES) else {}
                entries.append({"type": "file", "path": path, "size": blob.size, "oid": blob.git_id} | more)
        if folder and not entries:
            return self._refuse(404, "EntryNotFound", f"{folder} does not exist")
        url = urlsplit(self.path)
        end = int(parse_qs(url.query).get("cursor", ["0"])[0]) + PAGE
        link = {"Link": f'<{self.hub.url}{url.path}?cursor={end}>; rel="next"'} if end < len(entries) else {}
        return self._answer(200, entries[end - PAGE : end], link)

    def _resolve(self, files: dict[str, Blob], path: str, commit: str) -> None:
        if not (blob := files.get(path)):
            return self._refuse(404, "EntryNotFound", "Entry not found")
        if not path.endswith(LFS_SUFFIXES):
            return self._send_blob(blob, {"X-Repo-Commit": commit, "ETag": f'"{blob.git_id}"'})
        linked = {"X-Repo-Commit": commit, "X-Linked-Etag": f'"{blob.sha256}"', "X-Linked-Size": str(blob.size)}
        return self._answer(302, "Found", linked | {"Location": f"{self.hub.url}/cdn/{blob.sha256}?Signature=signed"})

    def _send_blob(self, blob: Blob, headers: dict[str, str]) -> None:
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")) if self.hub.honours_ranges else None
        start, last = (int(asked[1]), int(asked[2] or blob.size - 1)) if asked else (0, blob.size - 1)
        last = min(last, blob.size - 1)
        ranged = {"Content-Range": f"bytes {start}-{last}/{blob.size}"} if asked else {}
        left = last + 1 - start
        self._begin(206 if asked else 200, left, headers | ranged)
        if self.hub.cut_after is not None and left > self.hub.cut_after:
            left, self.close_connection = self.hub.cut_after, True
        for chunk in chunks(blob.content, start) if self.command == "GET" else ():
            if left <= 0:
                break
            left -= self.wfile.write(self.hub.outflow.admit(chunk[:left], self.connection))

    def _refuse(self, status: int, code: str, message: str) -> None:
        self._answer(
            status, {"error": message}, {"X-Error-Message": message} | ({"X-Error-Code": code} if code else {})
        )

    def _answer(self, status: int, body: object, headers: dict[str, str] | None = None) -> None:
        data = json.dumps(body).encode()
        self._begin(status, len(data), {"Content-Type": "application/json"} | (headers or {}))
        if self.command == "GET":
            self.wfile.write(data)

    def _begin(self, status: int, length: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(length)}).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        """`requests` is the log."""
