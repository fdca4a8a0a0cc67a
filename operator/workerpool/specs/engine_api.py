"""How a running engine is asked about its work, its weights and its adapters. controller/clients/engines.py asks."""

from dataclasses import dataclass

from workerpool.api.record import DEFAULT_METRICS_PATH
from workerpool.api.series import Sum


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
    path: str = DEFAULT_METRICS_PATH
    """Where it serves them, in Prometheus' text format."""
    waiting_for_prefill: Sum = ()
    """The part of `waiting` that more engines of this group would not help."""
    accepted: Sum = ()
    """Unanswered requests as the HTTP server counts them, which goes on when the scheduler has stopped."""
    accepted_at: tuple[str, str] | None = None
    """The path and the key of the JSON that has that number, if no metric has it."""
    health_path: str = ""
    """If the scheduler itself answers `path`, so that a hang blocks it: a path that is answered even then."""
    needs_key: bool = False
    """Whether `path` asks for the API key. The engine then also accepts one that the operator generates."""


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
class AdapterRoutes:
    """Both take the JSON fields `lora_name` and, to load, `lora_path`."""

    load: str
    unload: str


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
    adapter_routes: AdapterRoutes | None = None
    """None if it cannot load an adapter while it runs."""
    admin_key: tuple[str, str] | None = None
    """The Secret and its entry with the key for those two routes, if that is not the API key."""
    max_running_is_certain: bool = False
    """Whether it cannot run more than `max_running`. The endpoint then lets no more through, so this is no guess."""

    @property
    def calls_admin_routes(self) -> bool:
        """Whether the operator needs `admin_key`, which an engine may also have only for a trainer's sake."""
        return bool(self.adapter_model)
