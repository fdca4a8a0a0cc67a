"""Listens at the address of every simulated router, engine, Ray head and endpoint that runs, all in one event loop."""

import asyncio
import contextlib
import dataclasses
import json
import socket
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from operator import countOf

from aiohttp import web

from testbed.cluster.client import Object
from testbed.cluster.simulated.behaviour import Behaviour
from testbed.cluster.simulated.engine import Engine
from testbed.cluster.simulated.network import Network
from testbed.cluster.simulated.programs import Program, RayHead, Replica, Resolver, Router
from workerpool.api import names
from workerpool.api.endpoint_table import AWAIT_SECONDS, Demand, Traffic
from workerpool.manifests.endpoint import ADMIN_PORT, CLIENT_KEYS

Address = tuple[str, int]


@dataclass
class Server:
    """One run of a pod's main container. After a restart the pod has a new one, which remembers nothing."""

    program: Program
    address: Address
    node: str
    restarts: int
    behaviour: Behaviour = dataclasses.field(default_factory=Behaviour)
    calls: int = 0
    listener: socket.socket | None = None


def record(pod: Object) -> Object:
    """The operator's record of the pod, or nothing if a test has removed or spoilt it."""
    with contextlib.suppress(KeyError, ValueError):
        if isinstance(parsed := json.loads(pod["metadata"]["annotations"][names.RECORD]), dict):
            return parsed
    return {}


class Servers:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._http = web.Server(self._answer, access_log=None, handler_cancellation=True)
        self._by_uid: dict[str, Server] = {}
        self._by_address: dict[Address, Server] = {}
        self._ray_pods: dict[str, tuple[str, str]] = {}  # By UID, the namespace and pool of each one that runs.
        self._lost_nodes: set[str] = set()
        self._cut_off = False
        self._dropped: tuple[set[Address], bool] = set(), False
        self._accepting: set[asyncio.Task[object]] = set()

    def update_pod(self, pod: Object, router_key: str | None = None) -> None:
        """Start or stop the pod's server, as its status says. A running server ignores edits to the metadata."""
        uid = pod["metadata"]["uid"]
        restarts = _restarts_if_running(pod)
        if restarts is None:
            self.remove_pod(uid)
            return
        if uid in self._by_uid:
            if self._by_uid[uid].restarts == restarts:
                return
            self.remove_pod(uid)

        labels = pod["metadata"].get("labels", {})
        pool = (pod["metadata"]["namespace"], labels.get(names.POOL))
        if labels.get(names.COMPONENT) in ("ray-head", "ray-worker"):
            self._ray_pods[uid] = pool

        program, port = _program_and_port(pod, router_key, lambda: countOf(self._ray_pods.values(), pool))
        if program and port:
            server = Server(program, (pod["status"]["podIP"], port), pod["spec"]["nodeName"], restarts)
            self._by_uid[uid] = server
            self._listen(server)

    def remove_pod(self, uid: str) -> None:
        self._ray_pods.pop(uid, None)
        if server := self._by_uid.pop(uid, None):
            self._close(server)
            if server.address in self._dropped[0]:
                self._update_firewall()

    def keep_only(self, uids: Collection[str]) -> None:
        for uid in (self._by_uid.keys() | self._ray_pods.keys()).difference(uids):
            self.remove_pod(uid)

    def update_node(self, name: str, ready: bool) -> None:
        """Packets to the pods of a node that is not ready, or is gone, are dropped."""
        if ready == (name in self._lost_nodes):
            self._lost_nodes ^= {name}
            self._update_firewall()

    async def control(self, request: web.BaseRequest) -> web.Response:
        """Answers the tests. A path is a pod's UID, or /cut-off for the whole network, and a body holds changes."""
        changes = await request.json()
        if request.path == "/cut-off":
            self._cut_off = changes["cut_off"]
            self._update_firewall()
            return web.json_response({})
        if not (server := self._by_uid.get(request.path[1:])):
            return web.Response(status=404)
        if changes:
            self._change(server, changes)
        return web.json_response(_state(server))

    def _change(self, server: Server, changes: Object) -> None:
        server.behaviour = dataclasses.replace(server.behaviour, **changes)
        if server.behaviour.network == "closed":
            self._close(server)
        else:
            self._listen(server)
        self._update_firewall()

        if isinstance(server.program, Engine) and "adapters" in changes:
            server.program.adapters = dict.fromkeys(changes["adapters"], "")

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        server = self._by_address.get(request.get_extra_info("sockname"))
        if server is None:  # The connection has outlived its pod.
            if request.transport:
                request.transport.abort()
            return web.Response(status=503)
        server.calls += 1
        while server.behaviour.network == "hung" and server.listener:
            await asyncio.sleep(0.1)
        deadline = time.monotonic() + AWAIT_SECONDS
        while (model := request.query.get("awaiting")) and time.monotonic() < deadline:
            if Traffic.model_validate(server.behaviour.traffic).demand.get(model, Demand()).in_flight:
                break
            await asyncio.sleep(0.05)
        return await server.program.answer(request, server.behaviour)

    def _listen(self, server: Server) -> None:
        """It does not wait for anything, so that ports are opened and closed in the order of the pods' changes."""
        if server.listener:
            return
        try:
            server.listener = socket.create_server(server.address)
        except OSError as error:
            print(f"cannot listen at {server.address}: {error}", flush=True)
            return
        server.listener.setblocking(False)
        self._by_address[server.address] = server
        asyncio.get_running_loop().add_reader(server.listener, self._accept, server.listener)

    def _accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionError):
            loop = asyncio.get_running_loop()
            task = loop.create_task(loop.connect_accepted_socket(self._http, listener.accept()[0]))
            self._accepting.add(task)
            task.add_done_callback(self._accepting.discard)

    def _close(self, server: Server) -> None:
        if server.listener:
            asyncio.get_running_loop().remove_reader(server.listener)
            server.listener.close()
            server.listener = None
            del self._by_address[server.address]

    def _update_firewall(self) -> None:
        servers = self._by_uid.values()
        lost = {s.address for s in servers if s.behaviour.network == "unreachable" or s.node in self._lost_nodes}
        if self._dropped != (lost, self._cut_off):
            self._dropped = lost, self._cut_off
            self._network.drop_packets(lost, everything=self._cut_off)


def _restarts_if_running(pod: Object) -> int | None:
    """The restart count of the container that would listen, or nothing while it does not run."""
    status = pod["status"]
    if status["phase"] != "Running" or "podIP" not in status:
        return None
    for container in status.get("containerStatuses", ()):
        listens = container["name"] in (names.MAIN_CONTAINER, names.ENDPOINT_NAME, names.WEIGHTS)
        if listens and "running" in container.get("state", {}):
            return int(container["restartCount"])
    return None


def _program_and_port(
    pod: Object, router_key: str | None, ray_nodes: Callable[[], int]
) -> tuple[Program | None, int | None]:
    labels = pod["metadata"].get("labels", {})
    if names.ENDPOINT in labels:
        volumes = [volume["name"] for volume in pod["spec"]["volumes"]]
        return Replica(asks_for_keys=CLIENT_KEYS in volumes), ADMIN_PORT

    recorded = record(pod)
    ports = recorded.get("ports", {})
    command = pod["spec"]["containers"][0].get("command", ())
    match labels.get(names.COMPONENT):
        case "ray-head":
            return RayHead(ray_nodes), ports.get("dashboard")
        case "router":
            return Router(recorded.get("admin"), router_key, recorded.get("upstreams", ())), ports.get("http")
        case "engine":
            return Engine(recorded.get("loadMetrics", ())), ports.get("http")
        case names.WEIGHTS if "--resolve-only" in command:
            return Resolver(command), ports.get(names.WEIGHTS)
    return None, None


def _state(server: Server) -> Object:
    """What a test can read through its `ServerHandle`."""
    state: Object = {"engines": {}, "jobs": {}, "table": {}, "adapters": {}}
    match server.program:
        case Engine():
            state["adapters"] = server.program.adapters
        case Router():
            state["engines"] = server.program.engines
        case RayHead():
            state["jobs"] = server.program.jobs
        case Replica():
            state["table"] = server.program.table
    return {"address": server.address, "calls": server.calls, **state}
