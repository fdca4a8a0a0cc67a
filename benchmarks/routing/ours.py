"""The endpoint's own queue and limits, told only what an endpoint can know."""

import random
from dataclasses import dataclass, field
from functools import partial

import msgspec

from benchmarks.routing.engine import Engine
from benchmarks.routing.fleet import ENGINES, Call, Fleet
from workerpool.endpoint.choosing.limit import FEW_WAITING, Reading, first_limit, next_limit
from workerpool.endpoint.choosing.queue import Holdings, Placed, Placement, Queue, Target, Ticket
from workerpool.endpoint.engines.queues import GIVE_WAY_SECONDS
from workerpool.endpoint.engines.watch import CHECK_SECONDS, ROUND_SECONDS

NEWS_SECONDS = 0.005


@dataclass(eq=False)
class Replica:
    name: str
    queue: Queue
    untold: list[Placed] = field(default_factory=list)
    has_news: bool = False
    giving_way: object | None = None  # stands for the timer that runs


class Ours:
    def __init__(self, fleet: Fleet, replicas: int = 1) -> None:
        self._fleet = fleet
        self._chance = random.Random(0)
        self._calls: dict[Ticket, Call] = {}
        self._placed: dict[Call, tuple[Replica, Placement]] = {}
        self._replicas = [Replica(str(number), Queue(lambda: fleet.now)) for number in range(replicas)]
        self._first_limit = first_limit(fleet.workload.model.max_running, None)
        for replica in self._replicas:
            replica.queue.set_targets([Target(str(index), self._first_limit) for index in range(ENGINES)])
        fleet.after(ROUND_SECONDS, self._keep_limits)

    def arrive(self, call: Call) -> None:
        replica = self._chance.choice(self._replicas)
        ticket = Ticket("", call.request.prompt, call.arrived)
        self._calls[ticket] = call
        replica.queue.add(ticket)
        self._changed(replica)

    def begin(self, call: Call) -> None:
        replica, placement = self._placed[call]
        placement.prompt_was_read()
        self._changed(replica)

    def end(self, call: Call) -> None:
        replica, placement = self._placed.pop(call)
        placement.end()
        self._changed(replica)

    def _changed(self, replica: Replica) -> None:
        self._place(replica)
        self._tell_soon(replica)

    def _place(self, replica: Replica, gives_way: bool = True) -> None:
        while placement := replica.queue.next(gives_way):
            replica.giving_way = None
            call = self._calls.pop(placement.ticket)
            self._placed[call] = replica, placement
            self._fleet.send(call, int(placement.target.url))
            if len(self._replicas) > 1:
                replica.untold.append(placement.event)
                self._tell_soon(replica)

        if not gives_way or not len(replica.queue) or not replica.queue.has_room:
            replica.giving_way = None
        elif not replica.giving_way:
            replica.giving_way = object()
            self._fleet.after(GIVE_WAY_SECONDS, partial(self._stop_giving_way, replica, replica.giving_way))

    def _stop_giving_way(self, replica: Replica, timer: object) -> None:
        if replica.giving_way is timer:
            self._place(replica, gives_way=False)

    def _tell_soon(self, replica: Replica) -> None:
        if len(self._replicas) > 1 and not replica.has_news:
            replica.has_news = True
            self._fleet.after(NEWS_SECONDS, partial(self._tell, replica))

    def _tell(self, sender: Replica) -> None:
        holdings = msgspec.msgpack.decode(msgspec.msgpack.encode(sender.queue.holdings()), type=Holdings)
        events, sender.untold, sender.has_news = sender.untold, [], False
        for replica in self._replicas:
            if replica is sender:
                continue
            for event in events:
                replica.queue.record(event)
            replica.queue.hear(sender.name, holdings)
            self._place(replica)

    def _keep_limits(self) -> None:
        """As in the endpoint, one replica reads the gauges for all."""
        fleet = self._fleet
        for engine, target in zip(fleet.engines, self._replicas[0].queue.targets.values(), strict=True):
            limit = self._next_limit(engine, target)
            if limit != target.limit:
                for replica in self._replicas:
                    replica.queue.targets[target.url].limit = limit
        for replica in self._replicas:
            self._place(replica)
        fleet.after(ROUND_SECONDS, self._keep_limits)

    def _next_limit(self, engine: Engine, target: Target) -> int:
        now, requests = self._fleet.now, target.total.requests
        if target.room and requests <= FEW_WAITING:
            return max(target.limit, self._first_limit)
        if target.room and now % CHECK_SECONDS:
            return target.limit
        readings = [Reading(engine.running, len(engine.waiting), engine.model.max_running)]
        return next_limit(target.limit, requests, target.arrivals.per_second(now), readings, has_router=False)
