"""Starts the stand-in engine, and a proxy in front of it."""

import contextlib
import subprocess
import sys
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.endpoint import stacks
from benchmarks.endpoint.engine import ADDRESSES
from testbed import paths
from testbed.artifacts import debian
from testbed.cache import digest, fetch_once
from testbed.cluster.control_plane import free_port
from testbed.cluster.daemon import Daemon
from testbed.drivers.replica import Replica, table
from testbed.waiting import wait_for
from workerpool.api.endpoint_table import Engine, EngineGroup, Gauges, Route, Service
from workerpool.api.series import series

KEY = "sk-benchmark"
NGINX = """
user root; daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections 8192; }}
http {{
  access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  upstream engine {{ server 127.0.0.1:{engine}; keepalive 64; }}
  server {{
    listen 127.0.0.1:{port} backlog=4096;
    proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
    location / {{ proxy_pass http://engine; }}
  }}
}}
"""


@dataclass(frozen=True)
class Server:
    daemon: Daemon
    port: int
    host: str = "127.0.0.1"

    def cpu_seconds(self) -> float:
        threads = Path(f"/proc/{self.daemon.process.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.daemon.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def engine(folder: Path, streams: int) -> contextlib.AbstractContextManager[Server]:
    port = free_port()
    return _serve(folder / "engine.log", port, [sys.executable, "-m", "benchmarks.endpoint.engine", port, streams])


@contextlib.contextmanager
def endpoint(folder: Path, behind: Server, engines: int = 1) -> Iterator[Server]:
    listed = tuple(Engine(name=host, url=f"http://{host}:{behind.port}") for host in ADDRESSES[:engines])
    gauges = Gauges(path="/metrics", running=series("running"), waiting=series("waiting"))
    service = Service(model="m", groups=(EngineGroup(engines=listed, gauges=gauges),))
    route = Route(model="m", url="http://127.0.0.1:1", asks_for_usage=True)
    replica = Replica(folder, table({"m": route}, services={route.url: service}), {"benchmark": KEY})
    try:
        yield Server(replica, replica.port)
    finally:
        replica.kill()


def nginx(folder: Path, behind: Server) -> contextlib.AbstractContextManager[Server]:
    port = free_port()
    (folder / "nginx.conf").write_text(NGINX.format(port=port, engine=behind.port))
    return _serve(folder / "nginx.log", port, [debian.nginx(), "-p", folder, "-c", "nginx.conf"])


def bare(stack: str, folder: Path, behind: Server) -> contextlib.AbstractContextManager[Server]:
    port = free_port()
    argv = [sys.executable, "-m", stacks.__name__, stack, port, f"http://127.0.0.1:{behind.port}"]
    return _serve(folder / f"{stack}.log", port, argv, {"PYTHONPATH": str(other_stacks())})


def other_stacks() -> Path:
    """A folder with the libraries that the endpoint does not use, fetched if need be."""

    def install(folder: Path) -> None:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:", f"--target={folder}"]
        subprocess.run([*pip, *stacks.PACKAGES], check=True)

    return fetch_once(paths.cache() / f"stacks-{digest(*stacks.PACKAGES)}", "other HTTP stacks with pip", install)


@contextlib.contextmanager
def _serve(log: Path, port: int, argv: Sequence[object], env: Mapping[str, str] | None = None) -> Iterator[Server]:
    daemon = Daemon([str(word) for word in argv], log, env)

    def answers() -> bool:
        daemon.check()
        urllib.request.urlopen(f"http://127.0.0.1:{port}/readiness", timeout=5).close()
        return True

    try:
        wait_for(answers, f"{log.stem} to start", 60)
        yield Server(daemon, port)
    finally:
        daemon.kill()
