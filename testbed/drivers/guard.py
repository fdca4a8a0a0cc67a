"""One guard as a local process, with plain files in place of its Secret and its annotation."""

import socket
import sys
from pathlib import Path

from testbed.cluster.daemon import Daemon
from testbed.waiting import wait_for
from workerpool.api.guard import AccessPolicy

ADDRESS = "127.0.0.3"  # It stands for the pod's.
POOL_KEY = "the-pools-key"


class Guard(Daemon):
    def __init__(self, folder: Path, port: int, *flags: str, env: dict[str, str] | None = None) -> None:
        """It guards whatever listens on that port of 127.0.0.1."""
        self.port = port
        self.key_file = folder / "key"
        self.policy_file = folder / "policy"
        self.key_file.write_text(POOL_KEY)
        self.set_policy(AccessPolicy())
        argv = [sys.executable, "-m", "workerpool.guard", f"--address={ADDRESS}", f"--port={port}"]
        argv += [f"--key={self.key_file}", f"--policy={self.policy_file}", *flags]
        super().__init__(argv, folder / "guard.log", env)
        wait_for(self._is_up, "the guard to listen", 60)

    def set_policy(self, policy: AccessPolicy) -> None:
        """In one step, as the kubelet does."""
        written = self.policy_file.with_suffix(".new")
        written.write_text(policy.to_json())
        written.replace(self.policy_file)

    def _is_up(self) -> bool:
        self.check()
        socket.create_connection((ADDRESS, self.port)).close()
        return True
