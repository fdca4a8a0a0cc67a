"""What is asked of a `weights` container."""

from dataclasses import dataclass

from workerpool.api.downloads import Download
from workerpool.plan.core.observed.snapshot import Request
from workerpool.specs.group import SecretRef


@dataclass(frozen=True)
class ReadDownloads(Request[tuple[Download, ...]]):
    """Asks a pod's `weights` container how far it is."""

    uid: str
    url: str
    token: SecretRef
