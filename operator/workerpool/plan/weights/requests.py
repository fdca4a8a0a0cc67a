"""What is asked of a `weights` container, and of the API server for it."""

from dataclasses import dataclass

from workerpool.api.downloads import Download, Namespace
from workerpool.plan.core.observed.snapshot import Request
from workerpool.specs.group import SecretRef


@dataclass(frozen=True)
class ReadDownloads(Request[tuple[Download, ...]]):
    """Asks a pod's `weights` container how far it is."""

    uid: str
    url: str
    token: SecretRef


@dataclass(frozen=True)
class ReadNamespace(Request[Namespace]):
    """Reads the pool's namespace."""
