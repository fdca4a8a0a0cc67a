"""Brings one engine's adapters to those that the plan wants."""

import asyncio
import contextlib
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from workerpool.api import names
from workerpool.api.downloads import Download, Source, is_remote
from workerpool.controller.clients import weights
from workerpool.controller.clients.calls import CallFailed
from workerpool.controller.clients.engines import EngineClient
from workerpool.controller.handlers.base import Handler, PoolAccess
from workerpool.kube.backoff import Backoff
from workerpool.plan.adapters import reasons as adapter_reasons
from workerpool.plan.adapters.requests import AdapterState, SyncAdapters, WantedAdapter
from workerpool.plan.core import reasons
from workerpool.plan.core.observed.snapshot import Problem
from workerpool.specs.weights import ADAPTERS_MOUNT

OURS = re.compile(r".*-wp[0-9a-f]{8}")
BUSY_PAUSE_SECONDS = 0.3
SETTLED_PAUSE_SECONDS = 3
UNLOAD_SECONDS = 2  # SGLang answers only after the adapter's last request, and unloads it whether or not we wait.


@dataclass(frozen=True)
class RefusedAdapter:
    """An adapter that the engine would not load."""

    problem: Problem
    backoff: Backoff
    retry_at: float


@dataclass
class AdapterRound:
    """What one round has found. Adapters go by the name that they are loaded as."""

    on_disk: set[str] = field(default_factory=set)  # those that every worker of the cell can read
    loaded: frozenset[str] | None = None  # none if the engine has not said
    errors: dict[str, Problem] = field(default_factory=dict)
    resolved: dict[str, str] = field(default_factory=dict)  # revisions, by path


class SyncAdaptersHandler(Handler[SyncAdapters]):
    handles = SyncAdapters

    def __init__(self, access: PoolAccess) -> None:
        super().__init__(access)
        self._on_engine: dict[str, WantedAdapter] = {}  # The engine may read these from disk again at any time.
        self._refused: dict[str, RefusedAdapter] = {}
        self._silences: dict[str, Backoff] = {}  # of the `weights` containers by URL, and of the engine
        self._engine_has_answered = False

    async def run(self, request: SyncAdapters) -> AdapterState:
        wanted = {adapter.loaded_as: adapter for adapter in request.wanted}
        for name in self._refused.keys() - wanted.keys():
            del self._refused[name]

        found = AdapterRound()
        await self._download(request, self._on_engine | wanted, found)
        if request.ready and request.api:
            engine = await self.access.engine(request.workers[0], request.api)
            await self._sync_engine(engine, wanted, request.unload_others, found)
        for name, refused in self._refused.items():
            found.errors[name] = refused.problem

        missing = wanted.keys() - (found.loaded or frozenset())
        errors = {name: problem for name, problem in found.errors.items() if name in missing}
        settled = found.loaded is not None and missing <= errors.keys()
        if settled or not request.ready:
            self.pause = SETTLED_PAUSE_SECONDS
        else:
            self.pause = BUSY_PAUSE_SECONDS
        return AdapterState(found.loaded, errors, found.resolved)

    async def _download(
        self, request: SyncAdapters, adapters: Mapping[str, WantedAdapter], found: AdapterRound
    ) -> None:
        """Has each worker's `weights` container hold these adapters, and notes how far they are."""
        remote = {}
        for name, adapter in adapters.items():
            if is_remote(adapter.path):
                remote[name] = _source(adapter)
            else:
                found.on_disk.add(name)
        sources = list(dict.fromkeys(remote.values()))
        token = await self.access.secrets.if_present(request.token)

        async def ask(url: str) -> dict[Source, Download]:
            try:
                downloads = await weights.downloads(self.access.context.http, url, token, sources)
            except CallFailed as failure:
                if failure.status == 401:
                    self.access.secrets.forget()
                if request.ready and (problem := self._lasting(url, failure)):
                    found.errors.update(dict.fromkeys(remote, problem))
                return {}
            self._silences.pop(url, None)
            return {download.source: download for download in downloads}

        answers = await asyncio.gather(*(ask(worker.url(names.WEIGHTS) or "") for worker in request.workers))
        for name, source in remote.items():
            _note_downloads(name, source, [answer.get(source) for answer in answers], found)

    async def _sync_engine(
        self, engine: EngineClient, wanted: dict[str, WantedAdapter], unload_others: bool, found: AdapterRound
    ) -> None:
        loadable = {name: adapter for name, adapter in wanted.items() if name in found.on_disk}
        try:
            loaded = await self._load(engine, loadable)
        except CallFailed as failure:
            if problem := self._engine_problem(failure):
                found.errors.update(dict.fromkeys(wanted, problem))
            return

        found.loaded = loaded
        if unload_others:
            await self._unload(engine, loaded.difference(wanted))
        known = self._on_engine | wanted
        self._on_engine = {name: adapter for name, adapter in known.items() if name in loaded}
        self._engine_has_answered = True

    def _engine_problem(self, failure: CallFailed) -> Problem | None:
        problem = None
        if not self._engine_has_answered:
            problem = self._lasting("engine", failure)
        if failure.status in (401, 403):
            self.access.secrets.forget()
            advice = "if a Secret with its key has been replaced, restart it"
            return Problem(adapter_reasons.ADAPTER_FAILED, f"refuses the operator ({failure.status}); {advice}")
        return problem

    def _lasting(self, whom: str, failure: CallFailed) -> Problem | None:
        """A cell that waits for its adapters must not wait unnoticed for an answer that does not come."""
        silence = self._silences.setdefault(whom, Backoff())
        silence.after()
        if not silence.worth_reporting:
            return None
        cause = failure.as_unknown("when asked about its adapters").cause
        advice = "check its logs, and that no firewall or NetworkPolicy keeps the operator from its ports"
        return Problem(reasons.UNREACHABLE, f"{cause}; {advice}")

    async def _load(self, engine: EngineClient, adapters: Mapping[str, WantedAdapter]) -> frozenset[str]:
        """Returns what the engine has afterwards."""
        loaded = await engine.adapters()
        for name in sorted(adapters.keys() - loaded):
            refused = self._refused.get(name)
            if refused and time.monotonic() < refused.retry_at:
                continue
            try:
                await engine.load_adapter(name, _path_in_container(adapters[name]))
            except CallFailed as failure:
                if failure.cause != "refused" or failure.status in (401, 403):
                    raise
                self._note_refusal(name, failure)
            else:
                self._refused.pop(name, None)
                loaded |= {name}
        return loaded

    def _note_refusal(self, name: str, failure: CallFailed) -> None:
        backoff = Backoff(first_delay=5)
        if name in self._refused:
            backoff = self._refused[name].backoff
        advice = "correct its path, or maxAdapterRank"
        problem = Problem(adapter_reasons.ADAPTER_FAILED, f"refuses it: {failure.detail.rstrip('.')}; {advice}")
        self._refused[name] = RefusedAdapter(problem, backoff, retry_at=time.monotonic() + backoff.after())

    async def _unload(self, engine: EngineClient, unwanted: frozenset[str]) -> None:
        """Leaves alone what someone else has loaded."""
        for name in filter(OURS.fullmatch, unwanted):
            with contextlib.suppress(CallFailed, TimeoutError):  # The next round finds it again.
                await asyncio.wait_for(engine.unload_adapter(name), UNLOAD_SECONDS)


def _note_downloads(name: str, source: Source, downloads: list[Download | None], found: AdapterRound) -> None:
    """`downloads` has one adapter's download at each worker, or None for a worker that has not told of it."""
    if all(download and download.state == "Ready" for download in downloads):
        found.on_disk.add(name)
    for download in filter(None, downloads):
        if download.state == "Failed":
            found.errors[name] = Problem(download.reason, f"cannot get {source.path}: {download.message}")
        elif download.revision and not source.revision:
            found.resolved[source.path] = download.revision


def _source(adapter: WantedAdapter) -> Source:
    return Source(adapter.path, "adapter", adapter.revision)


def _path_in_container(adapter: WantedAdapter) -> str:
    if is_remote(adapter.path):
        return f"{ADAPTERS_MOUNT}/{_source(adapter).entry}"
    return adapter.path
