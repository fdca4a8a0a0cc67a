"""What a simulated engine answers to the operator, in the words of the runtime whose gauges its pod's record names."""

import asyncio
from collections.abc import Sequence

from aiohttp import web

from testbed.cluster.simulated.behaviour import HEALTH_PATHS, Behaviour

TOKEN_COUNTERS = {
    "vllm": ("vllm:prompt_tokens_total", "vllm:generation_tokens_total"),
    "sglang": ('sglang:realtime_tokens_total{mode="prefill_compute"}', 'sglang:realtime_tokens_total{mode="decode"}'),
    "llamacpp": ("llamacpp:prompt_tokens_total", "llamacpp:tokens_predicted_total", "llamacpp:n_decode_total"),
}


class Engine:
    """A runtime's first gauge counts its running requests, and the second its waiting ones."""

    def __init__(self, gauges: Sequence[str]) -> None:
        self._gauges, self._tokens = gauges, 0
        self._counters = TOKEN_COUNTERS.get(gauges[0].partition(":")[0], ()) if gauges else ()
        self.adapters: dict[str, str] = {}  # each with its path

    async def answer(self, request: web.BaseRequest, behaviour: Behaviour) -> web.Response:
        match request.path.removeprefix("/v1"):
            case "/metrics":
                return self._metrics(behaviour)
            case "/completions" | "/generate" | "/health_generate":
                if behaviour.frozen or behaviour.paused:
                    await asyncio.Future()  # It is cancelled when the client gives up.
                return web.json_response({})
            case "/is_paused":
                return web.json_response({"is_paused": behaviour.paused})
            case "/ready":
                return web.Response(status=503 if behaviour.paused else 200)
            case "/weight_info" | "/model_info":
                return web.json_response({"weight_version": behaviour.weight_version})
            case "/models":
                return self._models()
            case "/load_lora_adapter":
                body = await request.json()
                return self._load_adapter(body["lora_name"], body["lora_path"], behaviour)
            case "/unload_lora_adapter":
                body = await request.json()
                return self._unload_adapter(body["lora_name"])
        return web.Response(status=200 if request.path in HEALTH_PATHS else 404)

    def _models(self) -> web.Response:
        adapters = [{"id": name, "root": path, "parent": "base"} for name, path in self.adapters.items()]
        return web.json_response({"data": [{"id": "base", "parent": None}, *adapters]})

    def _load_adapter(self, name: str, path: str, behaviour: Behaviour) -> web.Response:
        for text, error in behaviour.adapter_errors.items():
            if text in path:
                return _refusal(error)
        if name in self.adapters:
            return _refusal("The adapter has already been loaded.")
        self.adapters[name] = path
        return web.Response()

    def _unload_adapter(self, name: str) -> web.Response:
        if name not in self.adapters:
            return _refusal("The adapter cannot be found.")
        del self.adapters[name]
        return web.Response()

    def _metrics(self, behaviour: Behaviour) -> web.Response:
        if not (behaviour.frozen or behaviour.paused):
            self._tokens += behaviour.load
        values = {"process_open_fds": 12}
        if behaviour.gauges:
            values |= dict.fromkeys(self._gauges, 0) | dict.fromkeys(self._counters, self._tokens)
            values |= zip(self._gauges, (behaviour.load, behaviour.waiting), strict=False)
        return web.Response(text="".join(f"{name} {value}.0\n" for name, value in values.items()))


def _refusal(message: str) -> web.Response:
    return web.json_response({"error": {"message": message}}, status=400)
