"""The limits of a client and of engines, at replicas that are joined in one process."""

import asyncio
import itertools
import random

import msgspec
import pytest

from testbed.drivers.replica import table
from workerpool.api.endpoint_table import Client, Engine, EngineGroup, Service
from workerpool.endpoint.choosing.prefixes import Prompt
from workerpool.endpoint.choosing.queue import Ticket
from workerpool.endpoint.engines import queues
from workerpool.endpoint.engines.queues import Queues
from workerpool.endpoint.engines.stored import StoredResponses
from workerpool.endpoint.errors import Refusal
from workerpool.endpoint.replicas import others as others_module
from workerpool.endpoint.replicas.agreement import Agreement
from workerpool.endpoint.replicas.news import Mail, News, Outbox
from workerpool.endpoint.replicas.others import Others
from workerpool.endpoint.teams.budgets import Budgets
from workerpool.endpoint.teams.window import Window


class Joined:
    def __init__(self):
        self.outbox = Outbox()
        self.others = Others(self.outbox)
        self.budgets = Budgets(self.others, self.outbox)
        self.queues = Queues(self.outbox, self.others)
        self.agreement = Agreement(self.others, self.queues, self.budgets, StoredResponses(None, None, None))


async def carry(sender, listener, mail, chance):
    while True:
        await mail.is_due.wait()
        mail.is_due.clear()
        events, mail.events = mail.events, []
        message = msgspec.msgpack.encode(sender.agreement.news_for(listener.others.own_name, events))
        for _ in range(chance.randrange(20)):
            await asyncio.sleep(0)
        listener.agreement.hear(sender.others.own_name, msgspec.msgpack.decode(message, type=News))


def join(count, chance):
    replicas = [Joined() for _ in range(count)]
    carriers = []
    for sender, listener in itertools.permutations(replicas, 2):
        sender.outbox.mails.add(mail := Mail())
        listener.others.hear(sender.others.own_name, 0, 0)
        carriers.append(asyncio.create_task(carry(sender, listener, mail, chance)))
    return replicas, carriers


async def admitted_of_a_burst(count, limits, chance):
    replicas, _carriers = join(count, chance)

    async def apply():
        for _ in range(chance.randrange(60)):
            await asyncio.sleep(0)
        try:
            return bool(await chance.choice(replicas).budgets.admit("batch", limits, 100, 1))
        except Refusal:
            return False

    return sum(await asyncio.gather(*(apply() for _ in range(60))))


@pytest.mark.parametrize("replicas", [1, 2, 8])
@pytest.mark.parametrize(
    "limits", [Client(max_requests=10), Client(tokens_per_minute=1050)], ids=["requests", "tokens"]
)
def test_a_burst_at_all_replicas_together_fills_a_limit_exactly(monkeypatch, replicas, limits):
    monkeypatch.setattr(others_module, "ANSWER_SECONDS", 60)
    for seed in range(5):
        assert asyncio.run(admitted_of_a_burst(replicas, limits, random.Random(seed))) == 10


@pytest.mark.parametrize("count", [1, 2, 8])
def test_a_burst_at_all_replicas_together_does_not_overfill_idle_engines(monkeypatch, count):
    monkeypatch.setattr(others_module, "ANSWER_SECONDS", 60)
    monkeypatch.setattr(queues, "GIVE_WAY_SECONDS", 60)
    engines = EngineGroup(engines=(Engine(name="a", url="a"), Engine(name="b", url="b")), max_running=8)
    listed = table({}, services={"url": Service(model="m", groups=(engines,))})

    async def placed():
        replicas, _carriers = join(count, random.Random(count))
        waiting = []
        for replica in replicas:
            replica.queues.follow(listed)
            tickets = [Ticket("batch", Prompt(10), arrived) for arrived in range(20)]
            waiting += [asyncio.create_task(replica.queues.services["url"].take(ticket)) for ticket in tickets]
        for _ in range(500):
            await asyncio.sleep(0)
        return sum(task.done() for task in waiting)

    assert asyncio.run(placed()) == 16


def test_after_the_time_that_a_window_names_there_is_room_and_a_second_earlier_there_is_none():
    chance = random.Random(0)
    for _ in range(200):
        window, now = Window(), 1000 + chance.random()
        for _ in range(chance.randrange(1, 30)):
            window.add(chance.randint(900, 1000), chance.randint(1, 500))
        most = chance.randrange(3000)
        seconds = window.seconds_until(most, now)
        assert not seconds or window.total(now + seconds - 1) > most
        assert window.total(now + seconds) <= most
