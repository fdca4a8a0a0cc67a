"""What is asked of an engine that may hang."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from workerpool.plan.core.observed.snapshot import Request, Worker
from workerpool.specs.engine_api import EngineApi


@dataclass(frozen=True)
class WatchProgress(Request[Mapping[str, bool | None]]):
    """Reports the incarnations that have had work and made no progress for so long, and whether each is paused."""

    group: str
    api: EngineApi
    seconds: int
    leaders: tuple[Worker, ...] = field(compare=False)


@dataclass(frozen=True)
class ProbeResult:
    hung: bool
    log_end: str = ""


@dataclass(frozen=True)
class ProbeEngine(Request[ProbeResult]):
    """Asks an engine for one token. It hangs only if that fails while its counters can be read and stand still."""

    incarnation: str
    api: EngineApi
    seconds: int
    under_job: bool  # If so, an engine that cannot say whether it is paused does not count as hung.
    leader: Worker = field(compare=False)
