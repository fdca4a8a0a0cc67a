"""An engine provider for Miles that follows a WorkerPool's engines as they restart, come and go. See docs/rl.md.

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


class Provider(BaseWorkerProvider):
    @staticmethod
    def add_arguments(parser):
        parser.add_argument("--workerpool-engines", required=True, help="the ConfigMap <pool>-engines")
        parser.add_argument("--workerpool-model", required=True, help="the pool's model that is being trained")

    def __init__(self, args, *, capability):
        self._args = args
        self._engines = {}  # by Miles' name for the cell
        self._gpu_offsets = defaultdict(lambda: len(self._gpu_offsets))  # Miles only sorts outside engines by it.

    async def init(self):
        self._source = FromApiServer(self._args.workerpool_engines)
        self._engines = self._cells(await asyncio.to_thread(self._source.engines))

    def expected_num_cells(self, *, group_id):
        return len(self._engines)

    async def get_addrs(self, worker_name):
        return _addrs(self._engines[cell_id_of_worker(worker_name)])

    def get_worker_infos(self, *, cell_ids):
        engines = [self._engines[cell_id] for cell_id in cell_ids]
        return [[WorkerInfo(name=_worker(e), generation=0, self_addrs=_addrs(e), gpu_ids=[])] for e in engines]

    async def watch_cells(self, reconcile):
        loop, stopped = asyncio.get_running_loop(), threading.Event()

        async def report(engines):
            for cell_id in self._engines.keys() - engines.keys():
                await reconcile(cell_id, None)
                del self._engines[cell_id]
            for cell_id, engine in engines.items():
                self._engines[cell_id] = engine
                await reconcile(cell_id, self._info(cell_id, engine))

        def follow():
            for engines in self._source.watch():
                if stopped.is_set():
                    return
                if error := asyncio.run_coroutine_threadsafe(report(self._cells(engines)), loop).exception():
                    logging.error("Miles did not take a change of engines; the next repeats it", exc_info=error)

        async def stop():
            stopped.set()

        await report(dict(self._engines))
        threading.Thread(target=follow, daemon=True).start()
        return stop

    def _cells(self, engines):
        ours = (e for e in engines if e.model == self._args.workerpool_model and e.takes_weights)
        return {compute_cell_id(pool_id=e.group, cell_index=e.cell): e for e in ours}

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
