"""How a running engine is asked about its work, its weights and its adapters. controller/clients/engines.py asks."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Series:
    """The sum of a metric's series at /metrics, or of those whose labels hold this text."""

    metric: str
    labels: str = ""
    parts: tuple[str, ...] | None = None
    """If its series overlap, the labels that tell separate parts of the engine. Each part's largest value counts."""


Sum = tuple[Series, ...]


def series(*metrics: str) -> Sum:
    return tuple(Series(metric) for metric in metrics)


@dataclass(frozen=True)
class Metrics:
    """A series that an engine leaves out counts as 0, since releases differ and some appear only with a request."""

    running: Sum
    waiting: Sum
    unfinished: Sum
    """Every request that the scheduler has, whatever it waits for."""
    progress: Sum
    """One of them changes with every step of work, and none does without it."""
    prompt_tokens: Sum
    generated_tokens: Sum
    waiting_for_prefill: Sum = ()
    """The part of `waiting` that more engines of this group would not help."""
    accepted: Sum = ()
    """Unanswered requests as the HTTP server counts them, which goes on when the scheduler has stopped."""
    accepted_path: str = ""
    """Where it gives that number as `server_load`, if not at /metrics."""
    from_scheduler: bool = False
    """Whether the scheduler itself answers /metrics, so that a hang blocks it."""
    needs_key: bool = False
    """Whether /metrics asks for the API key. The engine then also accepts one that the operator generates."""


@dataclass(frozen=True)
class Probe:
    """A request for one token."""

    path: str
    body: str = ""
    """JSON to POST. Without it the request is a GET."""
    names_model: bool = False


@dataclass(frozen=True)
class Pausing:
    """How to tell that a trainer has paused the engine or put it to sleep."""

    path: str
    key: str = ""
    """The key of the answer that says so. Without one, the status 503 does."""
    optional: bool = False
    """Whether an engine that lacks the path cannot be paused at all."""
    stopped: Sum = ()
    """Above 0 while it sleeps, or while a trainer's call occupies it."""
    pauses: Sum = ()
    """Counts the calls that pause it. Before the first, a 503 has another cause."""
    sleeps: Sum = ()
    """Counts the calls that put it to sleep, if it has no way to say whether it has been woken since."""
    scheduler_path: str = ""
    """For such an engine, a path that its scheduler answers asleep or awake, but not when it hangs."""


@dataclass(frozen=True)
class WeightVersion:
    path: str
    """Its answer has the key `weight_version`."""
    initial: str = "default"


@dataclass(frozen=True)
class EngineApi:
    max_running: int
    """The most requests that the engine runs at once, by its flags or by default."""
    metrics: Metrics
    probe: Probe
    pausing: Pausing | None = None
    """None if it cannot be paused."""
    weight_version: WeightVersion | None = None
    """None if it cannot be given other weights."""
    adapter_model: str = ""
    """What a request's `model` is for an adapter, as a format with `base` and `adapter`. Empty while LoRA is off."""
    adapter_routes: str = ""
    """What stands before `/load_lora_adapter` and `/unload_lora_adapter`."""
    admin_key: tuple[str, str] | None = None
    """The Secret and its entry with the key for those two routes, if that is not the API key."""
