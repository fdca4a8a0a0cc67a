"""`python -m workerpool.guard`, which the container `guard` runs."""

import argparse
import asyncio
import errno
import gc
import logging
import os
import resource
import signal
import sys
import time
from functools import partial
from pathlib import Path

import uvloop

from workerpool.api import guard
from workerpool.guard import routes
from workerpool.guard.access import MountedAccess
from workerpool.guard.connection import Connection, Connections
from workerpool.guard.gates import ApiGate, Gate, OutboundGate, PeerGate

BACKLOG = 4096
# The kubelet stops the guard after its program, so only the ends of answers can be left.
FLUSH_SECONDS = 5
PORT_TAKEN = (
    "Something else listens there. If the group has a command of its own, that must listen on "
    f"{guard.LOOPBACK}, as the generated arguments say; otherwise set spec.access.open and restart the pool."
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m workerpool.guard", allow_abbrev=False)
    parser.add_argument("--address", required=True, help="the pod's address")
    parser.add_argument("--port", type=int, required=True, help=f"where the program listens on {guard.LOOPBACK}")
    parser.add_argument("--model", default="", help="the pod's model, so that it takes no request meant for another")
    parser.add_argument("--peer-port", type=int, action="append", default=[], help="one that only engines may use")
    parser.add_argument("--outbound", action="store_true", help=f"be the program's HTTP proxy, at {guard.OUTBOUND}")
    parser.add_argument("--health", action="append", default=[], metavar="PATH", help="a path that anyone may GET")
    parser.add_argument("--inference", action="append", default=[], metavar="ROUTE", help="such as 'POST /generate'")
    parser.add_argument("--key", type=Path, required=True, help="the file with the pool's key")
    parser.add_argument("--policy", type=Path, required=True, help="the file that says who needs no key")
    args = parser.parse_args()

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # Each request holds two sockets.
    gc.freeze()
    uvloop.run(serve(_gates(args)))


def _gates(args: argparse.Namespace) -> dict[tuple[str, int], Gate]:
    access = MountedAccess(args.key, args.policy)
    health = routes.Routes(f"GET {path}" for path in args.health)
    inference = routes.Routes([*routes.INFERENCE, *args.inference])
    admin_key = os.environ.get(guard.ADMIN_KEY_VARIABLE, "").strip().encode()

    gates: dict[tuple[str, int], Gate] = {}
    if args.outbound:  # first, so that the program can call out by the time that it can be called
        gates[guard.OUTBOUND, args.port] = OutboundGate(access)
    gates[args.address, args.port] = ApiGate(access, args.port, health, inference, admin_key, args.model.encode())
    for port in args.peer_port:
        gates[args.address, port] = PeerGate(access, port, args.address)
    return gates


async def serve(gates: dict[tuple[str, int], Gate]) -> None:
    loop = asyncio.get_running_loop()
    stopping = asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, stopping.set)

    connections = Connections()
    servers = []
    for (host, port), gate in gates.items():
        try:
            server = await loop.create_server(partial(Connection, gate, connections), host, port, backlog=BACKLOG)
        except OSError as error:
            cause = PORT_TAKEN if error.errno == errno.EADDRINUSE else str(error)
            sys.exit(f"The guard cannot listen on {host}:{port}. {cause}")
        servers.append(server)

    await stopping.wait()
    for server in servers:
        server.close()
    deadline = time.monotonic() + FLUSH_SECONDS
    while len(connections.open) > len(connections.unjudged) and time.monotonic() < deadline:
        await asyncio.sleep(0.05)


if __name__ == "__main__":
    main()
