"""A stand-in for `python3 -m sglang.launch_server`, after SGLang 1.0. Its knobs are in `engine.py`.

On SIGTERM the leader fails /health, goes on serving, and exits once it is idle. A follower has no handler, so as PID 1
it leaves only with its leader. Prefill and decode each hold a request until they have met in its `bootstrap_room`,
and decode then waits for the prompt to be computed.

With `--enable-lora` it has /load_lora_adapter and /unload_lora_adapter, and a request names an adapter as
`base:adapter`. For trainers it has /generate, /model_info and TRAINER_ROUTES. An update from disk changes WHO's `path`.
ADMIN_ROUTES want `--admin-api-key` or SGLANG_ADMIN_API_KEY as a bearer token, and are refused if it has neither.
"""

import argparse
import contextlib
import json
import os
import signal
import socket
import sys
import threading
import time
from collections import Counter, defaultdict

from testbed.standins import cell, engine, web
from testbed.standins.web import Json, Reply, Request

ATTENTION_DP_OFFSETS = (1, 2, 4, 5, 6, 13)
SCHEDULER_METRICS = {
    "num_running_reqs": "running",
    "num_queue_reqs": "waiting",
    "num_prefill_bootstrap_queue_reqs": "meeting",
    "num_decode_transfer_queue_reqs": "transferring",
    **{f"num_{queue}_queue_reqs": "none" for queue in ("grammar", "prefill_inflight", "decode_prealloc")},
    "num_used_tokens": "cached",
    'realtime_tokens_total mode="prefill_compute"': "computed",
    'realtime_tokens_total mode="decode"': "generated",
    "prompt_tokens_total": "ended_prompt",
    "generation_tokens_total": "ended_generated",
}
TRAINER_ROUTES = (
    *("/pause_generation", "/continue_generation", "/release_memory_occupation", "/resume_memory_occupation"),
    *("/update_weight_version", "/flush_cache"),
    *(f"/update_weights_from_{source}" for source in ("disk", "tensor", "distributed")),
)
ADMIN_ROUTES = {*TRAINER_ROUTES, "/load_lora_adapter", "/unload_lora_adapter"} - {"/flush_cache"}
PROTOCOL = engine.Protocol(
    error=lambda code, kind, text, _: {"object": "error", "message": text, "type": kind, "param": None, "code": code},
    finishes_chat_apart=True,
    metrics_format="0.0.4",
)


def parse() -> argparse.Namespace:
    """The defaults are the real ones, so that a flag that is left out collides as it would there."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--model-path", required=True)
    parser.add_argument("--served-model-name")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--dist-init-addr", required=True)
    parser.add_argument("--disaggregation-mode", choices=["prefill", "decode"])
    parser.add_argument("--moe-a2a-backend")
    for flag, default in {
        "--port": 30000,
        "--nccl-port": 0,
        "--nnodes": 1,
        "--node-rank": 0,
        "--tp-size": 1,
        "--context-length": engine.CONTEXT_TOKENS,
        "--attn-dp-size": 1,
        "--max-running-requests": 2048,
        "--max-lora-rank": 0,
        "--disaggregation-bootstrap-port": 8998,
        "--engine-info-bootstrap-port": 6789,
    }.items():
        parser.add_argument(flag, type=int, default=default)
    parser.add_argument("--admin-api-key", default=os.environ.get("SGLANG_ADMIN_API_KEY"))
    parser.add_argument("--weight-version", default="default")
    parser.add_argument("--enable-lora", action="store_true")
    parser.add_argument("--enable-metrics", action="store_true")
    parser.add_argument("--enable-dp-attention", action="store_true")
    parser.add_argument(
        "--remote-instance-weight-loader-start-seed-via-transfer-engine", dest="seeds_weights", action="store_true"
    )
    return parser.parse_known_args()[0]


def hold_ports(args: argparse.Namespace, dist: int) -> list[socket.socket]:
    derived = [dist + offset for offset in ATTENTION_DP_OFFSETS if args.attn_dp_size > 1 or args.enable_dp_attention]
    if args.node_rank:
        for port in [dist, *derived] if derived else []:
            web.listen(port).close()  # A follower only checks that they are free on its own node.
        return [web.listen(args.nccl_port)]
    store = [int(os.environ.get("SGLANG_TCP_STORE_PORT", 29600))] if args.moe_a2a_backend == "nixl" else []
    info = [args.engine_info_bootstrap_port] if args.seeds_weights else []
    return [web.listen(port) for port in (args.nccl_port, *derived, *store, *info)]


class Room:
    def __init__(self) -> None:
        self.meeting, self.prefilled = threading.Barrier(2), threading.Event()


class Server:
    def __init__(self, args: argparse.Namespace, ranks: list[int]) -> None:
        self.args = args
        address = f"{os.environ.get('SGLANG_HOST_IP')}:{args.port}"
        role = args.disaggregation_mode or "regular"
        name = args.served_model_name or args.model_path
        limits = engine.Limits(args.context_length, args.max_running_requests, args.max_lora_rank)
        self.engine = engine.Engine(name, args.model_path, address, role, ranks, limits, PROTOCOL)
        self.engine.who["weight_version"] = args.weight_version
        self.stopping = threading.Event()
        self._rooms = defaultdict[str, Room](Room)
        self._calls = Counter[str]()
        self._unhealthy = False
        self._lock, self._adapter_lock = threading.Lock(), threading.Lock()

    def answer(self, request: Request) -> Reply:
        if request.path in ADMIN_ROUTES:
            if not self.args.admin_api_key:
                return Reply(403, {"error": "This endpoint requires admin API key."})
            if request.headers.get("authorization") != f"Bearer {self.args.admin_api_key}":
                return Reply(401, {"error": "Unauthorized"})

        self._calls[request.path] += 1
        match request.path:
            case "/v1/chat/completions" | "/v1/completions":
                return self._complete(request)
            case "/generate":
                return self._generate(request)
            case "/health" | "/health_generate" | "/ready":
                return Reply(200 if self._passes(request) else 503)
            case "/metrics" if self.args.enable_metrics:
                return self._metrics()
            case "/server_info":
                self.engine.scheduler.wait_while_frozen()
                return self._info()
            case "/model_info":
                return self._info()
            case "/load_lora_adapter" | "/unload_lora_adapter":
                error = self._change_adapter(request)
                return Reply(400 if error else 200, {"success": not error, "error_message": error})
            case "/v1/models":
                return self.engine.models()
        return self._answer_trainer(request) if request.path in TRAINER_ROUTES else self.engine.control(request)

    def answer_bootstrap(self, request: Request) -> Reply:
        with contextlib.suppress(TimeoutError):
            if self._meet(request.path.removeprefix("/")).prefilled.wait(engine.TRANSFER_SECONDS):
                return Reply(body=self.engine.who)
        return web.NOT_FOUND

    def _info(self) -> Reply:
        info = {
            "model_path": self.engine.who["path"],
            "served_model_name": self.engine.name,
            "tp_size": self.args.tp_size,
            "dp_size": self.args.attn_dp_size,
            "is_generation": True,
            "weight_version": self.engine.who["weight_version"],
        }
        return Reply(body=info)

    def _passes(self, request: Request) -> bool:
        if request.path == "/health_generate":
            deadline = time.monotonic() + float(os.environ.get("SGLANG_HEALTH_CHECK_TIMEOUT", 20))
            while (
                stopped := self.engine.scheduler.is_stopped("frozen", "paused", "asleep")
            ) and time.monotonic() < deadline:
                time.sleep(0.2)
            self._unhealthy = stopped
        if request.path == "/ready" and self.engine.scheduler.is_stopped("paused"):
            return False
        return not (self.stopping.is_set() or (self._unhealthy and request.path != "/health"))

    def _metrics(self) -> Reply:
        counts = self.engine.scheduler.counts()
        values = {series: counts[count] for series, count in SCHEDULER_METRICS.items()}
        for metric, by_path in (("http_requests_total", self._calls), ("http_requests_active", self.engine.open)):
            values |= {f'{metric} endpoint="{path}"': count for path, count in by_path.copy().items()}
        return self.engine.metrics({f"sglang:{series}": value for series, value in values.items()})

    def _complete(self, request: Request) -> Reply:
        model = str(web.field(request, "model") or "").removeprefix(self.engine.name)
        adapters, name = self.engine.adapters, model.partition(":")[2]
        if name not in adapters.loaded and name in adapters.paths:  # A request brings back one that was unloaded.
            with self._adapter_lock:
                try:
                    adapters.load(name, adapters.paths[name])
                except (FileNotFoundError, ValueError) as failure:
                    return self.engine.error(400, f"Failed to implicitly load LoRA adapter {name}: {failure}")
        if not (adapter := adapters.loaded.get(name)) and name:
            return self.engine.error(400, f"Got LoRA adapter that has never been loaded: {name}")
        return self.engine.complete(request, self._transfer, adapter)

    def _generate(self, request: Request) -> Reply:
        """SGLang's own API, without streams."""
        body = request.json()
        wanted = (body.get("sampling_params") or {}).get("max_new_tokens")
        body |= {"prompt": body.get("text") or body.get("input_ids"), "max_tokens": wanted, "stream": False}
        reply = self.engine.complete(request._replace(body=json.dumps(body).encode()), self._transfer)
        if not isinstance(reply.body, dict) or reply.status != 200:
            return reply
        (choice,), report = reply.body["choices"], reply.body["standin"]
        about = {
            "finish_reason": {"type": choice["finish_reason"]},
            "weight_version": report["engine"]["weight_version"],
        }
        return reply._replace(
            body={"text": choice["text"], "meta_info": reply.body["usage"] | about, "standin": report}
        )

    def _change_adapter(self, request: Request) -> str:
        """Returns the error, if any. An unload waits for the adapter's requests, and holds up other changes."""
        adapters, name = self.engine.adapters, web.field(request, "lora_name")
        if not self.args.enable_lora:
            return "LoRA is not enabled. Please set `--enable-lora` to enable LoRA."
        with self._adapter_lock:
            self.engine.scheduler.wait_while_frozen()
            if request.path == "/unload_lora_adapter":
                if name not in adapters.loaded:
                    return f"LoRA with name {name} does not exist."
                adapters.unload(name, wait=True)
            elif name in adapters.loaded:
                return f"Failed to load LoRA adapter {name} because it is already loaded"
            else:
                try:
                    adapters.load(name, web.field(request, "lora_path"))
                except (FileNotFoundError, ValueError) as failure:
                    return str(failure)
        return ""

    def _answer_trainer(self, request: Request) -> Reply:
        scheduler = self.engine.scheduler
        scheduler.wait_while_frozen()
        match request.path:
            case "/pause_generation":
                scheduler.stop("paused", abort=web.field(request, "mode") in (None, "abort"))
            case "/continue_generation":
                scheduler.go_on("paused")
            case "/release_memory_occupation":
                scheduler.stop("asleep")
            case "/resume_memory_occupation" if "kv_cache" in (web.field(request, "tags") or ["kv_cache"]):
                scheduler.go_on("asleep")
            case "/update_weights_from_disk":
                self.engine.who["path"] = web.field(request, "model_path")
        version = web.field(request, "weight_version") or web.field(request, "new_version")
        self.engine.who["weight_version"] = version or self.engine.who["weight_version"]
        return Reply(body={"success": True})

    def _transfer(self, body: Json, afterwards: contextlib.ExitStack) -> Json:
        if self.args.disaggregation_mode == "decode":
            address = f"{body['bootstrap_host']}:{body['bootstrap_port']}"
            with self.engine.scheduler.counting("transferring"):
                return engine.ask_prefill(f"http://{address}/{body['bootstrap_room']}")
        if self.args.disaggregation_mode == "prefill":
            with self.engine.scheduler.counting("meeting"):
                afterwards.callback(self._meet(str(body["bootstrap_room"])).prefilled.set)
        return {}

    def _meet(self, name: str) -> Room:
        with self._lock:
            room = self._rooms[name]
        try:
            room.meeting.wait(engine.MEETING_SECONDS)
        except threading.BrokenBarrierError:
            raise TimeoutError(f"nobody else came to room {name}") from None
        finally:
            self._rooms.pop(name, None)
        return room


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    args = parse()
    leader_host, _, dist = args.dist_init_addr.rpartition(":")
    held = hold_ports(args, int(dist))
    shape = f"{args.model_path}/{args.disaggregation_mode}/tp{args.tp_size}/{args.nnodes}"
    if args.node_rank:
        follower = cell.Follower(leader_host, int(dist), args.node_rank, shape)
        engine.load_weights()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        web.serve(web.listen(args.port, args.host), lambda r: Reply() if r.path == "/health" else web.NOT_FOUND)
        follower.work()
        return
    held.append(web.listen(int(dist)))
    leader = cell.Leader(held[-1], args.nnodes, shape)
    engine.load_weights()
    server = Server(args, leader.ranks)
    if args.disaggregation_mode == "prefill":
        web.serve(web.listen(args.disaggregation_bootstrap_port, args.host), server.answer_bootstrap)
    signal.signal(signal.SIGTERM, lambda *_: server.stopping.set())
    web.serve(web.listen(args.port, args.host), server.answer)
    print(f"stand-in for SGLang: serving as {server.engine.who}", flush=True)
    while not server.stopping.wait(0.5):  # A signal that reaches another thread does not end a wait without a timeout.
        pass
    server.engine.wait_until_idle()
    leader.dismiss()
