"""How a running engine is asked about its work, its weights and its adapters. controller/clients/engines.py asks."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EngineApi:
    max_running: int
    """The most requests that the engine runs at once, by its flags or by default."""
    adapter_model: str = ""
    """What a request's `model` is for an adapter, as a format with `base` and `adapter`. Empty while LoRA is off."""
