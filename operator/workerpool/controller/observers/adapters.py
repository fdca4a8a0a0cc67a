"""Brings one engine's adapters to those that the plan wants."""

import asyncio
import contextlib
import re
import time
from collections.abc import Mapping

from workerpool.api import names
from workerpool.api.downloads import Download, Source, is_remote
from workerpool.controller.clients import weights
from workerpool.controller.clients.calls import CallFailed
from workerpool.controller.clients.engines import EngineClient
from workerpool.controller.observers.base import Observer, PoolAccess
from workerpool.kube.backoff import Backoff
from workerpool.plan.adapters.requests import AdapterState, SyncAdapters, WantedAdapter
from workerpool.plan.core.observed.snapshot import Problem
from workerpool.specs.weights import ADAPTERS_MOUNT

OURS = re.compile(r".*-wp[0-9a-f]{8}")
BUSY_PAUSE_SECONDS, SETTLED_PAUSE_SECONDS = 0.3, 3
UNLOAD_SECONDS = 2  # SGLang answers only after the adapter's last request, and unloads it whether or not we wait.


def _source(adapter: WantedAdapter) -> Source:
    return Source(adapter.path, "adapter", adapter.revision)


class AdapterSync(Observer):
    def __init__(self, access: PoolAccess) -> None:
        super().__init__(access)
        self._on_engine: dict[str, WantedAdapter] = {}  # The engine may read these from disk again at any time.
        self._refusals: dict[str, tuple[Problem, Backoff, float]] = {}  # each with the time of its next try
        self._silences: dict[str, Backoff] = {}  # of the `weights` containers by URL, and of the engine
        self._engine_has_answered = False

    async def run(self, request: SyncAdapters) -> AdapterState:
        wanted = {adapter.loaded_as: adapter for adapter in request.wanted}
        self._refusals = {name: refusal for name, refusal in self._refusals.items() if name in wanted}
        on_disk, errors, resolved = await self._download(request, self._on_engine | wanted)
        loaded = None
        if request.ready and request.api:
            engine = await self.access.engine(request.workers[0], request.api)
            try:
                loaded = await self._load(engine, {name: wanted[name] for name in wanted if name in on_disk})
                if request.unload_others:
                    await self._unload(engine, [name for name in loaded - wanted.keys() if OURS.fullmatch(name)])
                self._on_engine = {name: each for name, each in (self._on_engine | wanted).items() if name in loaded}
                self._engine_has_answered = True
            except CallFailed as failure:
                if not self._engine_has_answered and (problem := self._lasting("engine", failure)):
                    errors |= dict.fromkeys(wanted, problem)
                if failure.status in (401, 403):
                    self.access.secrets.forget()
                    advice = "if a Secret with its key has been replaced, restart it"
                    errors |= dict.fromkeys(
                        wanted, Problem("AdapterFailed", f"refuses the operator ({failure.status}); {advice}")
                    )
        errors |= {name: problem for name, (problem, _, _) in self._refusals.items()}
        errors = {name: problem for name, problem in errors.items() if name in wanted and name not in (loaded or ())}
        settled = loaded is not None and wanted.keys() <= loaded | errors.keys()
        self.pause = SETTLED_PAUSE_SECONDS if settled or not request.ready else BUSY_PAUSE_SECONDS
        return AdapterState(loaded, errors, resolved)

    async def _download(
        self, request: SyncAdapters, adapters: Mapping[str, WantedAdapter]
    ) -> tuple[set[str], dict[str, Problem], dict[str, str]]:
        """Returns the adapters that every worker of the cell can read, why others failed, and paths' revisions."""
        remote = {name: _source(adapter) for name, adapter in adapters.items() if is_remote(adapter.path)}
        token, sources = await self.access.secrets.if_present(request.token), list(dict.fromkeys(remote.values()))

        async def ask(url: str) -> dict[Source, Download]:
            try:
                found = await weights.downloads(self.access.context.http, url, token, sources)
            except CallFailed as failure:
                if failure.status == 401:
                    self.access.secrets.forget()
                if request.ready and (problem := self._lasting(url, failure)):
                    errors.update(dict.fromkeys(remote, problem))
                return {}
            self._silences.pop(url, None)
            return {each.source: each for each in found}

        errors: dict[str, Problem] = {}
        answers = await asyncio.gather(*(ask(worker.url(names.WEIGHTS) or "") for worker in request.workers))
        on_disk, resolved = set(adapters.keys() - remote.keys()), {}
        for name, source in remote.items():
            found = [answer[source] for answer in answers if source in answer]
            if len(found) == len(answers) and all(each.state == "Ready" for each in found):
                on_disk.add(name)
            for each in found:
                if each.state == "Failed":
                    errors[name] = Problem(each.reason, f"cannot get {source.path}: {each.message}")
                elif each.revision and not source.revision:
                    resolved[source.path] = each.revision
        return on_disk, errors, resolved

    def _lasting(self, whom: str, failure: CallFailed) -> Problem | None:
        """A cell that waits for its adapters must not wait unnoticed for an answer that does not come."""
        silence = self._silences.setdefault(whom, Backoff())
        silence.after()
        cause = failure.as_unknown("when asked about its adapters").cause
        advice = "check its logs, and that no firewall or NetworkPolicy keeps the operator from its ports"
        return Problem("Unreachable", f"{cause}; {advice}") if silence.worth_reporting else None

    async def _load(self, engine: EngineClient, adapters: Mapping[str, WantedAdapter]) -> frozenset[str]:
        """Returns what the engine has afterwards."""
        loaded = await engine.adapters()
        for name in sorted(adapters.keys() - loaded):
            _, backoff, due = self._refusals.get(name, (None, Backoff(first_delay=5), 0))
            if time.monotonic() < due:
                continue
            adapter = adapters[name]
            try:
                await engine.load_adapter(
                    name, f"{ADAPTERS_MOUNT}/{_source(adapter).entry}" if is_remote(adapter.path) else adapter.path
                )
            except CallFailed as failure:
                if failure.cause != "refused" or failure.status in (401, 403):
                    raise
                advice = "correct its path, or maxAdapterRank"
                problem = Problem("AdapterFailed", f"refuses it: {failure.detail.rstrip('.')}; {advice}")
                self._refusals[name] = problem, backoff, time.monotonic() + backoff.after()
            else:
                self._refusals.pop(name, None)
                loaded |= {name}
        return loaded

    async def _unload(self, engine: EngineClient, loaded: list[str]) -> None:
        for name in loaded:
            with contextlib.suppress(CallFailed, TimeoutError):  # The next round finds it again.
                await asyncio.wait_for(engine.unload_adapter(name), UNLOAD_SECONDS)
