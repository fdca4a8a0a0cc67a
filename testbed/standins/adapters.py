"""The LoRA adapters of a stand-in engine. It reads an adapter's folder as far as it can without tensors."""

import contextlib
import json
import threading
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from testbed.standins.scheduler import knob
from testbed.standins.web import Json


class Adapters:
    def __init__(self, max_rank: int) -> None:
        self._max_rank = max_rank
        self.loaded: dict[str, Json] = {}
        self.paths: dict[str, str] = {}  # of every adapter that has ever been loaded
        self._requests = Counter[str]()
        self._change = threading.Condition()

    def load(self, name: str, path: str) -> None:
        """Raises FileNotFoundError without a configuration, and ValueError for an adapter that cannot be used."""
        time.sleep(knob("ADAPTER_SECONDS"))
        config = json.loads(Path(path, "adapter_config.json").read_text())
        if missing := {"r", "lora_alpha", "target_modules"} - config.keys():
            raise ValueError(f"Missing required configuration fields: {missing}")
        if config["r"] > self._max_rank:
            raise ValueError(f"LoRA rank {config['r']} is greater than max_lora_rank {self._max_rank}.")
        if not Path(path, "adapter_model.safetensors").exists():
            raise ValueError(f"{path} doesn't contain tensors")
        self.loaded = self.loaded | {name: {"name": name, "path": path, "revision": config.get("revision")}}
        self.paths[name] = path

    def unload(self, name: str, wait: bool) -> None:
        with self._change:
            self.loaded = {other: adapter for other, adapter in self.loaded.items() if other != name}
            self._change.wait_for(lambda: not (wait and self._requests[name]))

    @contextlib.contextmanager
    def using(self, name: str) -> Iterator[None]:
        with self._change:
            self._requests[name] += 1
        try:
            yield
        finally:
            with self._change:
                self._requests[name] -= 1
                self._change.notify_all()
