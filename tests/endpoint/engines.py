"""Engines that do what each test tells them to, and a replica that chooses among them."""

import contextlib
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

from testbed.drivers.replica import Replica, table
from testbed.waiting import wait_for
from tests.endpoint.servers import KEY, Exchange, Router, ask
from workerpool.api.endpoint_table import Engine, EngineGroup, Gauges, Route, Service
from workerpool.api.series import series

SERVICE = "http://127.0.0.1:1"
KEYS = {"alice": KEY, "bob": "sk-bob-1\r\n sk-bob-2\n", "carol": "sk-carol"}
BOB, CAROL = "sk-bob-1", "sk-carol"
GAUGES = Gauges(path="/metrics", running=series("running"), waiting=series("waiting"))
versions = itertools.count(2)


class EngineExchange(Exchange):
    def do_GET(self):
        """What the endpoint asks by itself is answered from `pages`, and is not among the `requests`."""
        page = self.server.pages.get(self.path.partition("?")[0])
        self.server.asked.append(self.path)
        with contextlib.suppress(ConnectionError):
            self.answer(*((404, b"{}") if page is None else (200, page() if callable(page) else page)))


class ScriptedEngine(Router):
    def __init__(self, port=None):
        self.pages, self.asked = {"/health": b"", "/metrics": b"running 0\nwaiting 0\n"}, []
        super().__init__(port)
        self.RequestHandlerClass = EngineExchange
        self.default = lambda exchange: exchange.answer(body=json.dumps({"engine": self.url}).encode())
        self._turns = threading.Semaphore(0)

    def hold(self):
        """From now on a request is answered only after a call of `finish`."""
        answer = self.default
        self.default = lambda exchange: (self._turns.acquire(timeout=120), answer(exchange))

    def finish(self, count=1):
        self._turns.release(count)

    def bodies(self):
        return [json.loads(request.body) for request in self.requests]

    def listed(self, **fields):
        return Engine(**{"name": f"engine-{self.server_port}", "url": self.url, **fields})


class Scene(contextlib.ExitStack):
    """One test's engines and clients."""

    def __init__(self, *replicas):
        super().__init__()
        self.replicas, self.replica = list(replicas), replicas[0]
        self._threads = self.enter_context(ThreadPoolExecutor(200))
        # Another address for each test, so that none inherits a queue.
        self.service = f"http://127.0.0.{2 + next(versions) % 250}:1"

    def engines(self, count=1, port=None):
        engines = [self.enter_context(ScriptedEngine(port)) for _ in range(count)]
        for engine in engines:
            self.callback(engine.finish, 1000)
        return engines

    def serve(self, engines, route=None, group=None, has_router=False, **fields):
        """The model `m` has these engines, each a ScriptedEngine or an entry of the table."""
        listed = tuple(each if isinstance(each, Engine) else each.listed() for each in engines)
        groups = (EngineGroup(engines=listed, gauges=GAUGES, **(group or {})),)
        self.table = table(
            {"m": Route(model="m", url=self.service, **(route or {})), "other": SERVICE},
            next(versions),
            services={self.service: Service(model="m", has_router=has_router, groups=groups)},
            replicas_at=tuple(each.admin_url.removeprefix("http://") for each in self.replicas),
            **fields,
        )
        return [replica.push(self.table) for replica in reversed(self.replicas)]

    def later(self, body=None, replica=None, **options):
        return self._threads.submit(ask, replica or self.replica, body, **options)

    def until_queued(self, count):
        wait_for(lambda: sum(each.metric("requests_queued") for each in self.replicas) == count, "requests to wait", 60)

    def engine_of(self, body, replica=None, **options):
        return json.loads(ask(replica or self.replica, body, **options).data)["engine"]

    def until_all_hear_each_other(self):
        others = len(self.replicas) - 1
        wait_for(lambda: all(each.metric("replicas_heard") == others for each in self.replicas), "the links", 60)


def start(folder):
    return Replica(folder, table({}), KEYS, "--connect-seconds=60", "--answer-seconds=60")


def chat(*texts, **fields):
    return {"model": "m", "messages": [{"role": "user", "content": text} for text in texts], **fields}


def essay(topic, words=400):
    return " ".join(f"{topic}{number}" for number in range(words))


def until_sent(engines, count):
    wait_for(lambda: sum(len(engine.requests) for engine in engines) == count, f"{count} requests at the engines", 60)
