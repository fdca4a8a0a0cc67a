"""What simulated routers, Ray heads, endpoints and look-ups of weights answer to the operator. They do no more."""

import uuid
from collections.abc import Callable, Sequence
from urllib.parse import unquote

import msgspec
from aiohttp import web

from testbed.cluster.client import Object
from testbed.cluster.simulated.behaviour import HEALTH_PATHS, Behaviour
from testbed.cluster.simulated.engine import Engine
from workerpool.api.downloads import STATE_PATH, Download, Source
from workerpool.api.endpoint_table import PUSH_PATH, TRAFFIC_PATH, Receipt, Traffic


class Router:
    """`protocol` is that of the pod's record. A router with a key answers 401 to an admin call without it."""

    def __init__(self, protocol: str | None, key: str | None, engines: Sequence[str]) -> None:
        self._protocol, self._key = protocol, key
        self.engines: dict[str, Object] = {url: _entry({"url": url}) for url in engines}

    async def answer(self, request: web.BaseRequest, behaviour: Behaviour) -> web.Response:
        if request.path in HEALTH_PATHS:
            return web.Response()
        if self._key and request.headers.get("Authorization") != f"Bearer {self._key}":
            return web.json_response({"error": "invalid key"}, status=401)
        if behaviour.refuse and request.method != "GET":
            return web.json_response({"error": "refused for a test"}, status=behaviour.refuse)
        return self._miles_admin(request) if self._protocol == "miles" else await self._workers_admin(request)

    def _miles_admin(self, request: web.BaseRequest) -> web.Response:
        match request.method, request.path, request.query.get("url"):
            case "GET", "/list_workers", _:
                return web.json_response({"urls": list(self.engines)})
            case "POST", "/add_worker", str(url):
                self.engines[url] = _entry({"url": url})
            case "POST", "/remove_worker", str(url):
                self.engines.pop(url, None)
            case _:
                return web.Response(status=404)
        return web.json_response({"status": "success"})

    async def _workers_admin(self, request: web.BaseRequest) -> web.Response:
        """sglang-router removes an engine by the id that it gave it, and vllm-router by its URL."""
        match request.method, request.rel_url.raw_path.split("/")[1:]:
            case "GET", ["workers"]:
                return web.json_response({"workers": list(self.engines.values()), "total": len(self.engines)})
            case "POST", ["workers"]:
                body = await request.json()
                self.engines.setdefault(body["url"], _entry(body))
            case "DELETE", ["workers", name]:
                field = "id" if self._protocol == "sglang" else "url"
                url = next((url for url, entry in self.engines.items() if entry[field] == unquote(name)), None)
                if url is None:
                    return web.json_response({"error": "no such worker"}, status=404)
                del self.engines[url]
            case _:
                return web.Response(status=404)
        return web.json_response({"status": "accepted"}, status=202 if self._protocol == "sglang" else 200)


class RayHead:
    """It asks for no token, and each Ray pod of its pool joins it as soon as that pod runs."""

    def __init__(self, running_nodes: Callable[[], int]) -> None:
        self._running_nodes = running_nodes
        self.jobs: dict[str, Object] = {}

    async def answer(self, request: web.BaseRequest, behaviour: Behaviour) -> web.Response:
        match request.method, request.path.strip("/").split("/"):
            case "GET", ["api", "version"]:
                return web.json_response({"version": "4", "ray_version": "2.61.0"})
            case "GET", ["api", "v0", "nodes"]:
                nodes = [{"state": "ALIVE"}] * (self._running_nodes() + behaviour.lost_nodes)
                return web.json_response({"data": {"result": {"result": nodes}}})
            case "POST", ["api", "jobs"]:
                job = await request.json()
                if self.jobs.setdefault(job["submission_id"], job) is not job:
                    return web.Response(
                        status=500, text=f"Job with submission_id {job['submission_id']} already exists."
                    )
                return web.json_response({"submission_id": job["submission_id"]})
            case "GET", ["api", "jobs", name] if name in self.jobs:
                job = {"type": "SUBMISSION", "status": behaviour.job, "message": "The job is simulated."}
                return web.json_response(job | self.jobs[name])
            case "POST", ["api", "jobs", name, "stop"] if name in self.jobs:
                self.jobs[name]["status"] = "STOPPED"
                return web.json_response({"stopped": True})
        return web.Response(status=404)


class Replica:
    """A replica of an endpoint. It asks for no token, and reads neither its ConfigMap nor its Secrets."""

    def __init__(self, asks_for_keys: bool) -> None:
        self._asks_for_keys = asks_for_keys
        self.table: Object = {}

    async def answer(self, request: web.BaseRequest, behaviour: Behaviour) -> web.Response:
        if request.path == TRAFFIC_PATH:
            return web.json_response(text=Traffic.model_validate(behaviour.traffic).model_dump_json(by_alias=True))
        if (request.method, request.path) != ("PUT", PUSH_PATH):
            return web.Response(status=404)
        self.table = await request.json()
        receipt = Receipt(version=self.table["version"], keys=behaviour.keys if self._asks_for_keys else None)
        return web.json_response(text=receipt.model_dump_json())


class Resolver:
    """A pod that looks up the revision of a model's path. It asks for no token, and calls no hub or bucket."""

    def __init__(self, command: Sequence[str]) -> None:
        flags = dict(word.removeprefix("--").split("=", 1) for word in command if "=" in word)
        self._source = msgspec.convert({"path": flags["path"], "files": flags["files"]}, Source)

    async def answer(self, request: web.BaseRequest, behaviour: Behaviour) -> web.Response:
        if request.path != STATE_PATH:
            return web.Response(status=404)

        download = Download(self._source, "Resolving")
        if behaviour.revision:
            download = Download(self._source, "Resolved", behaviour.revision)
        return web.json_response(body=msgspec.json.encode([download]))


Program = Engine | Router | RayHead | Replica | Resolver


def _entry(body: Object) -> Object:
    return {"id": str(uuid.uuid4()), "worker_type": "regular", "is_healthy": True, **body}
