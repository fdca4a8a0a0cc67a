"""The pool's key and the pod's policy, as the kubelet keeps them in two files."""

import hmac
import ipaddress
import logging
import math
import time
from collections.abc import Iterable
from pathlib import Path

from workerpool.api.guard import AccessPolicy

REFRESH_SECONDS = 0.25

log = logging.getLogger(__name__)


class Addresses:
    """Single addresses and CIDRs. Raises ValueError for anything else."""

    def __init__(self, entries: Iterable[str] = ()) -> None:
        networks = [ipaddress.ip_network(entry) for entry in entries]
        self._single = {str(network.network_address) for network in networks if network.num_addresses == 1}
        self._networks = [network for network in networks if network.num_addresses > 1]

    def __contains__(self, address: str) -> bool:
        if address in self._single:
            return True
        return any(ipaddress.ip_address(address) in network for network in self._networks)


class MountedAccess:
    """What cannot be read lets nobody in."""

    def __init__(self, key_file: Path, policy_file: Path) -> None:
        self._key_file = key_file
        self._policy_file = policy_file
        self._read_at = -math.inf
        self._policy_text: bytes | None = None
        self.key = b""
        self._take(AccessPolicy())

    def refresh(self) -> None:
        """It is called for each request, so that an idle guard does no work."""
        now = time.monotonic()
        if now - self._read_at < REFRESH_SECONDS:
            return
        self._read_at = now
        self.key = _read(self._key_file).strip()

        text = _read(self._policy_file)
        if text == self._policy_text:
            return
        self._policy_text = text
        try:
            self._take(AccessPolicy.from_json(text.decode()))
        except ValueError as error:
            log.warning("the policy cannot be read, so only the pool's key lets a caller in: %s", error)
            self._take(AccessPolicy())

    def is_key(self, shown: bytes) -> bool:
        return bool(self.key) and hmac.compare_digest(shown, self.key)

    def _take(self, policy: AccessPolicy) -> None:
        self.trusted = Addresses(policy.trusted)
        self.peers = Addresses(policy.peers)
        self.policy = policy


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        log.warning("%s", error)
        return b""
