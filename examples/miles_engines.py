"""An engine provider for Miles that follows a WorkerPool's engines as they come and go. See docs/trainers.md.

Put this file and the operator's `engine_list.py` on Miles' PYTHONPATH.
"""

import asyncio
import logging
import threading
from collections import defaultdict

from engine_list import FromApiServer
from miles.utils.workers.naming import cell_id_of_worker, compute_cell_id, compute_worker_name
from miles.utils.workers.worker_info import WorkerInfo
from miles.utils.workers.worker_provider.base import BaseWorkerProvider, CellInfo
from miles.utils.workers.worker_spec import HostAndPort

MILES_MODEL = "default"  # what Miles calls its one model
RETRY_SECONDS = 5


class Provider(BaseWorkerProvider):
    @staticmethod
    def add_arguments(parser):
        parser.add_argument("--workerpool-engines", required=True, help="the ConfigMap <pool>-engines")
        parser.add_argument("--workerpool-model", required=True, help="the pool's model that is being trained")

    def __init__(self, args, *, capability):
        self._args = args
        self._listed = []  # the latest engine list
        self._stopped = set()  # incarnations that are on their way out, although the list may still have them
        self._engines = {}  # those that Miles knows of, by its name for the cell
        self._changed = asyncio.Event()
        self._gpu_offsets = defaultdict(lambda: len(self._gpu_offsets))  # Miles only sorts outside engines by it.

    async def init(self):
        self._source = FromApiServer(self._args.workerpool_engines)
        self._listed = await asyncio.to_thread(self._source.engines)
        self._engines = self._usable()

    def expected_num_cells(self, *, group_id):
        return len(self._engines)

    async def get_addrs(self, worker_name):
        return _addrs(self._engines[cell_id_of_worker(worker_name)])

    def get_worker_infos(self, *, cell_ids):
        engines = [self._engines[cell_id] for cell_id in cell_ids]
        return [[WorkerInfo(name=_worker(e), generation=0, self_addrs=_addrs(e), gpu_ids=[])] for e in engines]

    async def stop_cells(self, *, cell_ids, expected_workers_hashes=None):
        """Miles has the engines of a failed update replaced, since they may hold half of it or hang in NCCL."""
        engines = []
        for cell_id in cell_ids:
            engine = self._engines.get(cell_id)
            if not engine:
                continue
            if expected_workers_hashes is None or expected_workers_hashes.get(cell_id) == engine.incarnation:
                engines.append(engine)

        # Miles holds the lock that `reconcile` takes, so it is told of this only afterwards.
        self._stopped.update(engine.incarnation for engine in engines)
        self._changed.set()
        await asyncio.gather(*(asyncio.to_thread(self._source.replace, engine) for engine in engines))

    async def watch_cells(self, reconcile):
        loop, ended = asyncio.get_running_loop(), threading.Event()

        def follow():
            for engines in self._source.watch():
                if ended.is_set():
                    return
                self._listed = engines
                loop.call_soon_threadsafe(self._changed.set)

        await self._report(reconcile)
        threading.Thread(target=follow, daemon=True).start()
        reporter = asyncio.create_task(self._report_changes(reconcile))

        async def stop():
            ended.set()
            reporter.cancel()

        return stop

    async def _report_changes(self, reconcile):
        while await self._changed.wait():
            self._changed.clear()
            try:
                await self._report(reconcile)
            except Exception:
                logging.exception("Miles did not take a change of engines, which will be repeated")
                await asyncio.sleep(RETRY_SECONDS)
                self._changed.set()

    async def _report(self, reconcile):
        usable = self._usable()
        for cell_id in self._engines.keys() - usable.keys():
            await reconcile(cell_id, None)
            del self._engines[cell_id]
        for cell_id, engine in usable.items():
            self._engines[cell_id] = engine
            await reconcile(cell_id, self._info(cell_id, engine))

    def _usable(self):
        ours = [e for e in self._listed if e.model == self._args.workerpool_model]
        usable = [e for e in ours if e.takes_weights and e.incarnation not in self._stopped]
        return {compute_cell_id(pool_id=e.group, cell_index=e.cell): e for e in usable}

    def _info(self, cell_id, engine):
        return CellInfo(
            cell_id=cell_id,
            pool_id=engine.group,
            alive=True,
            worker_names=[_worker(engine)],
            # When this changes, Miles takes the engine out of its router until the next update has reached it.
            workers_hash=engine.incarnation,
            meta={
                "model_id": MILES_MODEL,
                "worker_type": engine.role,
                "num_gpus_per_engine": engine.gpus,
                "gpu_offset": self._gpu_offsets[cell_id],
                "sglang_api_key": self._args.sglang_api_key,
                "needs_offload": False,
                "update_weights": True,
            },
        )


def _worker(engine):
    return compute_worker_name(pool_id=engine.group, cell_index=engine.cell)


def _addrs(engine):
    host, _, port = engine.address.rpartition(":")
    ports = {"primary": int(port), "disaggregation_bootstrap": engine.bootstrap_port}
    return {name: HostAndPort(host=host, port=number) for name, number in ports.items() if number}
