"""`weights` containers as processes, each with a cache of its own, and told of each other as by the operator."""

import contextlib
import os
import signal
import socket
import sys
import threading
import urllib.request
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import msgspec

from testbed.cluster.daemon import Daemon
from testbed.stores.store import Outflow, Server, relay
from workerpool.api import downloads
from workerpool.api.downloads import Download, Peer, Peers

TOKEN = "the-pools-token"
NAMESPACE = "team"


class Node(Daemon):
    """`peer` leads straight to it. `behind(outflow)` gives a way to it that can be slowed, stopped or spoiled."""

    def __init__(self, cache: Path, flags: Sequence[str], variables: Mapping[str, str], logs: Path) -> None:
        with socket.create_server(("", 0)) as free:
            self.port: int = free.getsockname()[1]
        self.root, uid = cache / NAMESPACE, str(uuid.uuid4())
        self.peer = Peer(f"http://127.0.0.1:{self.port}", downloads.peer_key(TOKEN, uid))
        self.peers: Peers | None = None  # What it is told, again and again. None tells it nothing.
        self._relays = contextlib.ExitStack()
        self._ended = threading.Event()

        command = [sys.executable, "-m", "workerpool.weights", f"--cache={cache}", f"--namespace={NAMESPACE}"]
        own = {downloads.TOKEN_VARIABLE: TOKEN, downloads.POD_VARIABLE: uid, "HOME": str(logs)}
        own["AWS_EC2_METADATA_DISABLED"] = "true"
        super().__init__([*command, f"--port={self.port}", *flags], logs / f"{self.port}.log", own | dict(variables))

    def __enter__(self) -> Self:
        threading.Thread(target=self._keep_telling, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self.kill()
        self._relays.close()

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        self.process.wait(30)

    def freeze(self) -> None:
        self._signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)

    def behind(self, outflow: Outflow) -> Peer:
        def pass_on(client: socket.socket, *_: object) -> Any:
            relay(client, self.port, outflow)

        server = Server(("127.0.0.1", 0), pass_on)
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        self._relays.callback(server.server_close)
        self._relays.callback(server.shutdown)
        self._relays.callback(setattr, outflow, "stop_at", None)
        return Peer(f"http://127.0.0.1:{server.server_address[1]}", self.peer.key)

    def download(self) -> Download:
        self.check()
        return msgspec.json.decode(self._call("GET", downloads.STATE_PATH), type=list[Download])[0]

    def is_ready(self) -> bool:
        self.check()
        with contextlib.suppress(OSError):
            return bool(self._call("GET", downloads.READY_PATH))
        return False

    def model_folder(self) -> Path:
        return self.root / downloads.MODELS / self.download().source.entry

    def _keep_telling(self) -> None:
        while not self._ended.wait(0.25):
            if self.peers is not None:
                with contextlib.suppress(OSError):
                    self._call("PUT", downloads.PEERS_PATH, msgspec.json.encode(self.peers))

    def _call(self, method: str, path: str, body: bytes | None = None) -> bytes:
        headers = {"Authorization": f"Bearer {TOKEN}"}
        request = urllib.request.Request(self.peer.url + path, body, headers, method=method)
        with urllib.request.urlopen(request, timeout=30) as response:
            answer: bytes = response.read()
        return answer

    def _signal(self, number: int) -> None:
        """It leads a group with the process that it starts for a download."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, number)


def introduce(nodes: Sequence[Node]) -> None:
    for node in nodes:
        node.peers = Peers(tuple(other.peer for other in nodes if other is not node))
