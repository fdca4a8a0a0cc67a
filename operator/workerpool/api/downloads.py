"""What the operator and the `weights` container agree on: addresses, the cache's layout, and the container's API.

The container outlives the operator's release that created it, so fields are only added.
"""

import hashlib
import hmac
import re
from typing import Literal, NamedTuple

import msgspec

STATE_PATH = "/downloads"  # GET answers with a list of Download. PUT takes the Source of every adapter, and does too.
READY_PATH = "/ready"  # It answers 200 once the model's weights are in the cache, and 503 until then.
PEERS_PATH = "/peers"  # PUT takes Peers. The operator repeats it for as long as the pod starts.
TOKEN_VARIABLE = "WORKERPOOL_WEIGHTS_TOKEN"  # The calls to STATE_PATH and PEERS_PATH need it as a bearer token.
POD_VARIABLE = "WORKERPOOL_POD_UID"  # With it the container serves peers, and expects to be told of its own.
SECRET_VARIABLE = "WORKERPOOL_WEIGHTS_SECRET"  # It names the folder where `weights.secret` is mounted.
MODELS, ADAPTERS, COMPILED = "models", "adapters", "compiled"  # the folders under a namespace's own
BY_UID = "by_uid"  # It holds the namespaces' folders in a node's cache. No namespace has such a name.
SCHEMES = ("hf://", "s3://")

Files = Literal["safetensors", "gguf", "tokenizer", "adapter"]  # which of a repository's files are needed
# Which copy of the weights an engine reads. `prefer-mistral` is Mistral's own if there is one, and else the usual one.
Layout = Literal["usual", "prefer-mistral", "mistral", "pt", "tensorizer"]
_NAME = r"[A-Za-z0-9_][-A-Za-z0-9._]*"
_HUB = re.compile(rf"hf://({_NAME}/{_NAME})(?:/([^@]*))?(?:@([A-Za-z0-9_][-A-Za-z0-9._/]*))?")
_BUCKET = re.compile(r"s3://([a-z0-9][-a-z0-9.]{1,61}[a-z0-9])(?:/(.*))?")


class Namespace(NamedTuple):
    """What tells a namespace from an earlier one of its name."""

    uid: str
    created: int | None = None  # in seconds since 1970

    @property
    def folder(self) -> str:
        return f"{BY_UID}/{self.uid}"


class Location(NamedTuple):
    scheme: Literal["hf", "s3"]
    repository: str  # or the bucket
    inside: str  # a folder or a file in it, or "" for all of it
    reference: str  # the branch, tag or commit that was asked for, or ""

    @property
    def file(self) -> str:
        """The name of the one file that is meant, if it is a GGUF file."""
        return self.inside.rpartition("/")[2] if self.inside.endswith(".gguf") else ""


class Source(msgspec.Struct, frozen=True):
    path: str
    files: Files
    revision: str = ""  # a commit, or a digest of a bucket's listing; if empty, the container looks it up
    layout: Layout = "usual"
    named: tuple[str, ...] = ()  # files and folders that the engine's args name, relative to the path's folder

    @property
    def entry(self) -> str:
        """The name of its folder, which two paths share if they lead to the same files, whatever their args add."""
        scheme, repository, inside, _ = locate(self.path)
        identity = "\n".join((scheme, repository, inside, self.revision, self.files))
        return hashlib.sha256(identity.encode()).hexdigest()[:32]


class Download(msgspec.Struct, frozen=True):
    source: Source  # as it was asked for
    state: Literal["Resolving", "Resolved", "Downloading", "Ready", "Failed"]
    revision: str = ""  # once it is known
    done_bytes: int = 0
    total_bytes: int = 0
    reason: str = ""  # for Failed: the reason of the pool's `Stalled` condition
    message: str = ""  # for Failed: the cause and what to change
    failures: int = 0  # attempts in a row that failed and got no further
    bytes_per_second: int = 0  # over the last few seconds
    from_source: bool = False  # whether the latest bytes came from the hub or the bucket
    from_peers: int = 0  # and from how many other nodes


class Peer(msgspec.Struct, frozen=True):
    """The `weights` container of a pod on another node."""

    url: str
    key: str  # see peer_key
    complete: bool = False  # whether it is known to have finished its own download


class Peers(msgspec.Struct, frozen=True):
    weights: tuple[Peer, ...] = ()  # They have the same model, or are getting it.
    compiled: tuple[Peer, ...] = ()  # Their engines are of the same revision, and ready.


class Cached(msgspec.Struct, frozen=True, rename="camel"):
    """An entry of a node's cache, as `workerpool weights` shows it."""

    namespace: str
    kind: str
    name: str
    path: str  # empty if no pod of this release has used it
    bytes: int
    last_used: int  # in seconds since 1970
    in_use: bool
    complete: bool
    removed: bool = False


def peer_key(token: str, pod_uid: str) -> str:
    """It lets a peer read that one pod's model and compile cache, and does not give the pool's token away."""
    return hmac.new(token.encode(), f"peer {pod_uid}".encode(), "sha256").hexdigest()


def is_remote(path: str) -> bool:
    return path.startswith(SCHEMES)


def locate(path: str) -> Location:
    """Raises ValueError, with what to write instead."""
    if match := _HUB.fullmatch(path):
        found = Location("hf", match[1], (match[2] or "").rstrip("/"), match[3] or "")
    elif match := _BUCKET.fullmatch(path):
        found = Location("s3", match[1], (match[2] or "").rstrip("/"), "")
    else:
        raise ValueError("must be hf://org/name, hf://org/name/folder@revision or s3://bucket/prefix")
    if ".." in found.reference or (found.inside and {"", ".", ".."} & set(found.inside.split("/"))):
        raise ValueError("must have no empty part, no . and no ..; write the path out")
    return found
