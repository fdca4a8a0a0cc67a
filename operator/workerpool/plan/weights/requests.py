"""What is asked of a `weights` container, and of the API server for it."""

from dataclasses import dataclass, field

from workerpool.api.downloads import Download, Namespace
from workerpool.plan.core.observed.snapshot import Request
from workerpool.specs.group import SecretRef


@dataclass(frozen=True)
class PeerPod:
    uid: str
    url: str
    token: SecretRef  # of its own pool
    complete: bool


@dataclass(frozen=True)
class TellPeers(Request[None]):
    """Tells a pod's `weights` container where else its model and its compile cache are."""

    uid: str
    url: str
    token: SecretRef
    weights: tuple[PeerPod, ...] = field(compare=False)
    compiled: tuple[PeerPod, ...] = field(compare=False)


@dataclass(frozen=True)
class ReadDownloads(Request[tuple[Download, ...]]):
    """Asks a pod's `weights` container how far it is."""

    uid: str
    url: str
    token: SecretRef


@dataclass(frozen=True)
class ReadNamespace(Request[Namespace]):
    """Reads the pool's namespace."""
