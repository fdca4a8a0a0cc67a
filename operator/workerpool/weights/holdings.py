"""All that one pod holds in the cache: its model, its adapters and its compile cache."""

import logging
import threading
import time
from pathlib import Path
from typing import BinaryIO, NoReturn

from workerpool.api.downloads import ADAPTERS, COMPILED, MODELS, Download, Peers, Source
from workerpool.weights import cache, eviction, ownership
from workerpool.weights.attempt import POLL_SECONDS, CacheSettings
from workerpool.weights.failure import explain
from workerpool.weights.holder import TOUCH_SECONDS, Holder, touch
from workerpool.weights.peers import lists
from workerpool.weights.peers.compiled import CompileCopy

LOOK_SECONDS = 0.5
PREPARE_AGAIN_SECONDS = 5
log = logging.getLogger(__name__)


class HeldSources:
    def __init__(
        self,
        settings: CacheSettings,
        model: Source | None,
        compiled: str | None,
        resolve_only: bool,
        engine_revision: str | None,
    ) -> None:
        """With `engine_revision`, the compile cache is filled from a peer."""
        self._engine_revision = engine_revision
        self._copy: CompileCopy | None = None  # until it is over
        self.compile_entry: cache.CacheEntry | None = None
        self._settings, self._source, self._compiled, self._resolve_only = settings, model, compiled, resolve_only
        self._cache = Path(settings.cache)
        self._prepared = False
        self._unprepared: list[Download] = [Download(model, "Resolving", model.revision)] if model else []
        self._model: Holder | None = None
        self._adapters: dict[Source, Holder] = {}
        self._changing = threading.Lock()
        self._compile_lock: BinaryIO | None = None

    def ready(self) -> bool:
        return self._has_weights() and not self._copy

    def model_entry(self) -> cache.CacheEntry | None:
        return self._model.entry if self._model else None

    def set_peers(self, peers: Peers) -> None:
        if self._model:
            self._model.set_peers(peers.weights)
        if copy := self._copy:
            lists.write(copy.peers_file, peers.compiled)

    def downloads(self) -> list[Download]:
        model = [self._model.with_rate()] if self._model else self._unprepared
        return [*model, *(holder.download for holder in self._adapters.values())]

    def set_adapters(self, sources: list[Source]) -> None:
        with self._changing:
            before = self._adapters
            self._adapters = wanted = {
                source: before.get(source) or Holder(self._settings, ADAPTERS, source, resolve_only=not source.revision)
                for source in dict.fromkeys(sources)
            }
            for source in before.keys() - wanted.keys():
                before[source].release()
        deadline = time.monotonic() + LOOK_SECONDS
        for holder in wanted.values():
            holder.looked.wait(deadline - time.monotonic())

    def start(self) -> bool:
        """False if the cache cannot be written yet."""
        try:
            if not self._resolve_only:
                self._prepare()
        except OSError as error:
            failure = explain(error)
            log.error("%s: %s", failure.reason, failure.message)
            if source := self._source:
                self._unprepared = [Download(source, "Failed", reason=failure.reason, message=failure.message)]
            return False
        if self._source:
            self._model = Holder(self._settings, MODELS, self._source, resolve_only=self._resolve_only)
            self._model.looked.wait(LOOK_SECONDS)
        self._prepared = True
        return True

    def keep(self) -> NoReturn:
        while not self._prepared:
            time.sleep(PREPARE_AGAIN_SECONDS)
            self.start()
        if self._copy:  # After the weights, when it is likeliest that some engine is ready.
            while not self._has_weights():
                time.sleep(POLL_SECONDS)
            self._copy.run()
            self._copy = None
        trimmed = False
        while True:
            if self._compile_lock:
                touch(self._compile_lock)
            # Not before the model is held, or this could evict it.
            if self._compile_lock and not trimmed and self.ready():
                trimmed = True
                self._trim()
            time.sleep(TOUCH_SECONDS)

    def _has_weights(self) -> bool:
        return self._prepared and (not self._model or self._model.download.state in ("Ready", "Resolved"))

    def _trim(self) -> None:
        try:
            eviction.trim(self._cache, self._settings.max_bytes)
        except OSError as error:
            log.warning("Could not bring the cache within its limit: %s", error)

    def _prepare(self) -> None:
        self._cache.mkdir(parents=True, exist_ok=True)
        cache.share_like(self._cache)
        if self._settings.namespace:
            ownership.claim_folder(self._cache, self._settings.namespace_name, self._settings.namespace)
        if self._compiled:
            entry = cache.CacheEntry(self._cache, self._settings.folder, COMPILED, self._compiled)
            self._compile_lock = self._compile_lock or eviction.hold(entry)
            cache.create_open_folder(entry.folder)
            cache.write_label(entry, self._settings.namespace_name, self._source.path if self._source else "")
            self.compile_entry = entry
            if self._engine_revision:
                copy = CompileCopy(self._settings, entry, self._engine_revision)
                self._copy = copy if copy.is_needed() else None
        (self._cache / self._settings.folder / ADAPTERS).mkdir(parents=True, exist_ok=True)
