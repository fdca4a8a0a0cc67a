"""What is asked of an engine that takes adapters, and of its `weights` containers."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from workerpool.plan.core.observed.snapshot import Problem, Request, Worker
from workerpool.specs.engine_api import EngineApi
from workerpool.specs.group import SecretRef


@dataclass(frozen=True)
class WantedAdapter:
    loaded_as: str
    path: str
    revision: str  # empty for a path in the container, and until a remote one has been resolved


@dataclass(frozen=True)
class AdapterState:
    loaded: frozenset[str] | None  # none while the engine has not said
    errors: Mapping[str, Problem] = field(default_factory=dict)  # by the name that it is loaded as
    resolved: Mapping[str, str] = field(default_factory=dict)  # revisions, by path


@dataclass(frozen=True)
class SyncAdapters(Request[AdapterState]):
    """Has a cell's `weights` containers download these adapters, and its engine load them."""

    incarnation: str
    token: SecretRef
    api: EngineApi | None = field(default=None, compare=False)
    workers: tuple[Worker, ...] = field(default=(), compare=False)
    ready: bool = field(default=False, compare=False)
    wanted: tuple[WantedAdapter, ...] = field(default=(), compare=False)
    unload_others: bool = field(default=False, compare=False)
