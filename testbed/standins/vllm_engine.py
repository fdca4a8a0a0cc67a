"""A stand-in for `vllm serve`, after vLLM 0.32. Its knobs are in `engine.py`.

On SIGTERM the leader keeps /health at 200, answers new requests with 500, and gives those in flight
`--shutdown-timeout` seconds. Then it cuts them: a stream gets an error event and `[DONE]`. A headless follower exits
at once, which ends its leader. Decode reaches prefill at the address in the request's `kv_transfer_params`.

With `--enable-lora` and VLLM_ALLOW_RUNTIME_LORA_UPDATING it has /v1/load_lora_adapter and /v1/unload_lora_adapter.
With VLLM_SERVER_DEV_MODE it has /pause, /resume, /is_paused, /sleep, /wake_up, /is_sleeping, /update_weight_version,
/finish_weight_update and /weight_info.
"""

import argparse
import contextlib
import json
import os
import signal
import socket
import sys
import threading

from testbed.standins import cell, engine, web
from testbed.standins.web import Json, Reply, Request

KV_CACHE_TOKENS = 1_000_000
ADAPTER_ROUTES = ("/v1/load_lora_adapter", "/v1/unload_lora_adapter")
TRAINER_ROUTES = (
    *("/pause", "/resume", "/is_paused", "/sleep", "/wake_up", "/is_sleeping"),
    *("/update_weight_version", "/finish_weight_update", "/weight_info"),
)
ROLES = {"kv_producer": "prefill", "kv_consumer": "decode"}
PROTOCOL = engine.Protocol(
    error=lambda code, kind, text, field: {"error": {"message": text, "type": kind, "param": field, "code": code}},
    finishes_chat_apart=False,
    metrics_format="1.0.0",
)


def parse() -> argparse.Namespace:
    """The defaults are the real ones, so that a flag that is left out collides as it would there."""
    parser = argparse.ArgumentParser(prog="vllm")
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("model")
    parser.add_argument("--served-model-name")
    parser.add_argument("--host", default="0.0.0.0")
    parser.add_argument("--master-addr", default="127.0.0.1")
    for spellings, default in {
        "--port": 8000,
        "--master-port": 29501,
        "--data-parallel-rpc-port": 29550,
        "--nnodes": 1,
        "--node-rank": 0,
        "--tensor-parallel-size -tp": 1,
        "--data-parallel-size -dp": 1,
        "--shutdown-timeout": 0,
        "--max-num-seqs": 256,
        "--max-lora-rank": 16,
        "--max-model-len": engine.CONTEXT_TOKENS,
    }.items():
        parser.add_argument(*spellings.split(), type=int, default=default)
    parser.add_argument("--enable-lora", action="store_true")
    parser.add_argument("--enable-server-load-tracking", action="store_true")
    parser.add_argument("--headless", action="store_true")
    parser.add_argument("--disable-log-stats", action="store_true")
    parser.add_argument("--kv-transfer-config", type=json.loads, default={})
    return parser.parse_known_args()[0]


def scan_from(port: int) -> socket.socket:
    try:
        return web.listen(port)
    except OSError:
        return scan_from(port + 1)


def side_channel_ports(args: argparse.Namespace) -> list[int]:
    """NIXL's base plus the index of each data-parallel rank that begins on this node."""
    if args.kv_transfer_config.get("kv_connector") != "NixlConnector":
        return []
    base, size = int(os.environ.get("VLLM_NIXL_SIDE_CHANNEL_PORT", 5600)), args.data_parallel_size
    return [base + index for index in range(size) if index * args.nnodes // size == args.node_rank]


class Server:
    def __init__(self, args: argparse.Namespace, ranks: list[int]) -> None:
        self.args = args
        self.role = ROLES.get(args.kv_transfer_config.get("kv_role"), "regular")
        address = f"{os.environ.get('WORKERPOOL_HOST')}:{args.port}"
        name = args.served_model_name or args.model
        limits = engine.Limits(args.max_model_len, args.max_num_seqs, args.max_lora_rank)
        self.engine = engine.Engine(name, args.model, address, self.role, ranks, limits, PROTOCOL)
        self.stopping = threading.Event()

    def answer(self, request: Request) -> Reply:
        if request.path in engine.COMPLETIONS:
            return self._complete(request)
        if request.path == "/metrics" and not self.args.disable_log_stats:
            return self._metrics()
        if request.path == "/load":
            return Reply(body={"server_load": self.engine.open.total() if self.args.enable_server_load_tracking else 0})
        if request.path == "/v1/models":
            return self.engine.models()
        if request.path in ADAPTER_ROUTES and os.environ.get("VLLM_ALLOW_RUNTIME_LORA_UPDATING") == "1":
            return self._change_adapter(request)
        if request.path in TRAINER_ROUTES and os.environ.get("VLLM_SERVER_DEV_MODE") == "1":
            return Reply(body=self._answer_trainer(request))
        return Reply() if request.path == "/health" else self.engine.control(request)

    def answer_peer(self, request: Request) -> Reply:
        """Mooncake's bootstrap server, which the router asks at /query, or NIXL's side channel."""
        if request.path == "/query":
            return Reply(body={"0": {"engine_id": self.engine.who["address"], "worker_addr": {}}})
        return Reply(body=self.engine.who)

    def _metrics(self) -> Reply:
        counts, asleep = self.engine.scheduler.counts(), self.engine.scheduler.is_stopped("asleep")
        values = {
            "num_requests_running": counts["running"],
            "num_requests_waiting": counts["waiting"] + counts["transferring"],
            'num_requests_waiting_by_reason reason="capacity"': counts["waiting"],
            'num_requests_waiting_by_reason reason="deferred"': counts["transferring"],
            "prompt_tokens_total": counts["prompt"],
            "generation_tokens_total": counts["generated"],
            "kv_cache_usage_perc": counts["cached"] / KV_CACHE_TOKENS,
            'engine_sleep_state sleep_state="awake"': not asleep,
            'engine_sleep_state sleep_state="weights_offloaded"': asleep,
        }
        return self.engine.metrics({f'vllm:{series} engine="0"': value for series, value in values.items()})

    def _change_adapter(self, request: Request) -> Reply:
        adapters, name, path = self.engine.adapters, web.field(request, "lora_name"), web.field(request, "lora_path")
        if request.path == "/v1/unload_lora_adapter":
            if name not in adapters.loaded:
                return self.engine.error(404, f"The lora adapter '{name}' cannot be found.")
            adapters.unload(name, wait=False)
            return Reply(body=b"Success")
        if name in (*adapters.loaded, self.engine.name):
            return self.engine.error(
                400, f"The lora adapter '{name}' has already been loaded.", kind="InvalidUserInput"
            )
        if not self.args.enable_lora:
            return self.engine.error(500, "LoRA is not enabled. Use --enable-lora to enable LoRA.")
        self.engine.scheduler.wait_while_frozen()
        try:
            adapters.load(name, path)
        except FileNotFoundError:
            return self.engine.error(404, f"Loading lora {name} failed: No adapter found for <path>")
        except ValueError as failure:
            return self.engine.error(500, f"Call to add_lora method failed: {failure}")
        return Reply(body=b"Success")

    def _answer_trainer(self, request: Request) -> Json:
        scheduler = self.engine.scheduler
        scheduler.wait_while_frozen()
        match request.path, request.query.get("mode", "abort"):
            case "/pause" | "/sleep", mode:
                if mode == "wait":
                    self.engine.wait_until_idle()
                scheduler.stop("paused" if request.path == "/pause" else "asleep", abort=mode == "abort")
            case "/resume", _:
                scheduler.go_on("paused")
            case "/wake_up", _:
                scheduler.go_on("paused", "asleep")
            case "/update_weight_version" | "/finish_weight_update", _:
                version = web.field(request, "new_version") or web.field(request, "weight_version")
                self.engine.who["weight_version"] = version or self.engine.who["weight_version"]
        stopped = scheduler.is_stopped("paused", "asleep")
        return {"is_paused": stopped, "is_sleeping": stopped, "weight_version": self.engine.who["weight_version"]}

    def _complete(self, request: Request) -> Reply:
        adapter = self.engine.adapters.loaded.get(web.field(request, "model"))
        if self.stopping.is_set():
            return self.engine.error(500, "cannot schedule new futures after shutdown")
        with contextlib.suppress(ValueError):  # The engine answers a body that is not JSON.
            body = request.json()
            if body.get("stream_options") and not body.get("stream"):
                return self.engine.error(400, "The request has stream_options, but no stream.", "stream_options")
            if body.get("model") not in (None, self.engine.name) and not adapter:
                return self.engine.error(404, f"The model `{body['model']}` does not exist.", "model")
        extra = {}
        if self.role == "prefill" and (ports := side_channel_ports(self.args)):
            host = os.environ.get("VLLM_NIXL_SIDE_CHANNEL_HOST", "localhost")
            extra["kv_transfer_params"] = {"do_remote_prefill": True, "remote_host": host, "remote_port": ports[-1]}
        return self.engine.complete(request, self._transfer, adapter, extra)

    def _transfer(self, body: Json, _: contextlib.ExitStack) -> Json:
        if self.role != "decode" or not (remote := body.get("kv_transfer_params")):
            return {}
        url = remote.get("remote_bootstrap_addr") or f"http://{remote['remote_host']}:{remote['remote_port']}"
        with self.engine.scheduler.counting("transferring"):
            return engine.ask_prefill(f"{url}/who")


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    args = parse()
    if args.headless != (args.node_rank > 0):
        sys.exit("stand-in: followers, and only they, run --headless")
    window = os.environ.get("VLLM_PORT")
    held = [scan_from(int(window)) for _ in range(1 + args.tensor_parallel_size)] if window else []
    peers = [web.listen(port) for port in side_channel_ports(args)]
    shape = f"{args.model}/tp{args.tensor_parallel_size}/dp{args.data_parallel_size}/{args.nnodes}"
    if args.headless:
        follower = cell.Follower(args.master_addr, args.master_port, args.node_rank, shape)
        engine.load_weights()
        follower.work()
        return
    http = web.listen(args.port, args.host)
    if args.data_parallel_size > 1:
        held.append(web.listen(args.data_parallel_rpc_port))
    leader = None
    if args.nnodes > 1:
        held.append(web.listen(args.master_port))
        leader = cell.Leader(held[-1], args.nnodes, shape)

    engine.load_weights()
    server = Server(args, leader.ranks if leader else [0])
    if args.kv_transfer_config.get("kv_connector") == "MooncakeConnector" and server.role != "decode":
        peers.append(web.listen(int(os.environ.get("VLLM_MOONCAKE_BOOTSTRAP_PORT", 8998))))
    for listener in peers:
        web.serve(listener, server.answer_peer)
    signal.signal(signal.SIGTERM, lambda *_: server.stopping.set())
    web.serve(http, server.answer)
    print(f"stand-in for vLLM: serving as {server.engine.who}", flush=True)
    while not server.stopping.wait(0.5):  # A signal that reaches another thread does not end a wait without a timeout.
        pass
    server.engine.wait_until_idle(args.shutdown_timeout)
    server.engine.shut_down()
    server.engine.wait_until_idle(1)
    if leader:
        leader.dismiss()
