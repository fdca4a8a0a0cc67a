"""The queue with the real choice of engines. Time is a number that the tests move."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass

import msgspec
import pytest

from workerpool.endpoint.choosing import choice
from workerpool.endpoint.choosing.prefixes import prompt_of
from workerpool.endpoint.choosing.queue import Holdings, Load, Queue, Target, Ticket
from workerpool.endpoint.choosing.shares import STARVING_TURNS

ARRIVALS = itertools.count()


@dataclass
class Clock:
    now: float = 0

    def __call__(self):
        return self.now


def queue_of(*limits, clock=None):
    queue = Queue(clock or Clock())
    queue.set_targets([Target(url, limit) for url, limit in zip("abcdefgh", limits, strict=False)])
    return queue


def text(name, tokens):
    return random.Random(name).randbytes(4 * tokens)


def add(queue, prompt=b"", client="", **fields):
    ticket = Ticket(client, prompt_of(prompt), next(ARRIVALS), **fields)
    queue.add(ticket)
    return ticket


def send(queue, prompt=b"", **fields):
    add(queue, prompt, **fields)
    return queue.next()


def serve(queue):
    placement = queue.next()
    placement.end()
    return placement.ticket


def test_a_request_waits_until_an_engine_has_room_and_a_new_engine_takes_it_at_once():
    queue = queue_of(1)
    assert send(queue).target.url == "a"
    assert (send(queue), len(queue), queue.has_room) == (None, 1, False)
    queue.set_targets([*queue.targets.values(), Target("new", 1)])
    assert (queue.next().target.url, len(queue)) == ("new", 0)


def test_an_engine_that_is_not_usable_gets_only_the_requests_that_name_it():
    queue = queue_of(9, 9)
    queue.targets["a"].usable = False
    assert [send(queue).target.url, send(queue).target.url, send(queue, only="a").target.url] == ["b", "b", "a"]


def test_another_attempt_avoids_the_engines_that_failed_it_while_there_is_another():
    queue, prompt = queue_of(9, 9), text("chat", 50_000)
    send(queue, prompt).end()
    queue.targets["b"].limit = 0
    assert send(queue, prompt, tried={"a"}).target.url == "b"
    assert send(queue, prompt, tried={"a", "b"}).target.url == "a"


@pytest.mark.parametrize("system_tokens", [0, 20, 2000])
@pytest.mark.parametrize("seconds", [0, 1, 100])
def test_the_next_turn_of_a_short_chat_returns_to_its_idle_engine(system_tokens, seconds):
    clock, chance = Clock(), random.Random(seconds)
    queue = queue_of(64, 64, 64, 64, clock=clock)
    chats = {number: text("system", system_tokens) for number in range(12)}
    engines = {}
    for turn, number in itertools.product(range(5), chats):
        chats[number] += text(f"{number} {turn}", chance.randint(20, 200) + system_tokens // 16)
        placement = send(queue, chats[number])
        placement.end()
        clock.now += seconds
        assert engines.setdefault(number, placement.target) is placement.target


@pytest.mark.parametrize(("system_tokens", "chats"), [(100, 16), (1000, 32), (20_000, 144)])
def test_chats_that_share_a_system_prompt_and_run_at_once_spread_over_the_engines(system_tokens, chats):
    queue = queue_of(256, 256, 256, 256)
    for number in range(chats):
        send(queue, text("system", system_tokens) + text(number, 50)).prompt_was_read()
    assert min(target.total.requests for target in queue.targets.values()) >= chats / 8


def test_a_prompt_avoids_an_engine_that_has_much_to_read():
    queue = queue_of(9, 9)
    send(queue, text("long", 50_000))
    assert {send(queue, text(number, 100)).target.url for number in range(4)} == {"b"}


def with_a_full_engine_that_has(prompt):
    clock = Clock()
    queue = queue_of(1, 9, clock=clock)
    return queue, clock, send(queue, prompt)


def test_a_long_prompt_waits_for_the_engine_that_has_it_and_holds_up_nobody():
    queue, _, running = with_a_full_engine_that_has(text("chat", 50_000))
    assert send(queue, text("chat", 50_000), client="first") is None
    assert send(queue, client="first").target.url == "b"
    assert send(queue, client="second").target.url == "b"
    running.end()
    assert queue.next().target.url == "a"


def test_it_waits_only_for_a_time_that_grows_with_its_length():
    queue, clock, _ = with_a_full_engine_that_has(text("chat", 50_000))
    assert send(queue, text("chat", 50_000)) is None
    clock.now = 50_000 / choice.LOSS_TOKENS_PER_SECOND
    assert queue.next().target.url == "b"


@pytest.mark.parametrize("is_listed", [True, False])
def test_it_stops_waiting_when_that_engine_goes(is_listed):
    queue, _, _ = with_a_full_engine_that_has(text("chat", 50_000))
    assert send(queue, text("chat", 50_000)) is None
    if is_listed:
        queue.targets["a"].usable = False
    else:
        queue.set_targets([queue.targets["b"]])
    assert queue.next().target.url == "b"


def test_a_short_prompt_does_not_wait_for_its_engine():
    queue, _, _ = with_a_full_engine_that_has(text("chat", choice.SMALL_LOSS_TOKENS))
    assert send(queue, text("chat", choice.SMALL_LOSS_TOKENS)).target.url == "b"


def test_requests_that_share_nothing_go_in_the_order_of_their_arrival():
    queue = queue_of(1, 0)
    tickets = [add(queue, text(number, 4000 - 100 * number)) for number in range(40)]
    assert [serve(queue) for _ in tickets] == tickets


def test_a_request_that_would_lose_its_cache_is_passed_over_only_so_often():
    queue, _, _ = with_a_full_engine_that_has(text("chat", choice.SMALL_LOSS_TOKENS))
    chat = add(queue, text("chat", 500))
    for _ in range(choice.LOOK_AHEAD):
        assert add(queue) is serve(queue)
    add(queue)
    assert serve(queue) is chat


def test_a_new_conversation_goes_where_least_of_the_cache_is_in_use():
    clock = Clock()
    queue = queue_of(9, 9, clock=clock)
    send(queue, text("ended", 90_000)).end()
    clock.now = 600
    send(queue, text("thinking", 30_000)).end()
    assert send(queue, text("new", 30_000)).target.url == "a"


def test_clients_with_backlogs_get_equal_tokens():
    clock, costs, served = Clock(), {"short": 100, "middle": 700, "long": 1000}, Counter()
    queue = queue_of(1, clock=clock)
    for client, cost in costs.items():
        add(queue, client=client, cost=cost)
    for _ in range(1000):
        ticket = serve(queue)
        served[ticket.client] += ticket.cost
        clock.now += ticket.cost / 10_000
        add(queue, client=ticket.client, cost=ticket.cost)
    assert max(served.values()) < 1.05 * min(served.values())


def test_a_higher_priority_goes_first_whatever_it_has_had():
    queue = queue_of(1)
    queue.shares.priorities = {"ide": "High", "batch": "Low"}
    for client in ("batch", "other", "ide") * 2:
        add(queue, client=client, cost=10**6 if client == "ide" else 1)
    assert [serve(queue).client for _ in range(6)] == ["ide", "ide", "other", "other", "batch", "batch"]


def test_a_low_priority_is_not_starved():
    queue = queue_of(1)
    queue.shares.priorities = {"ide": "High", "batch": "Low"}
    for client in ("batch", "ide") * 100:
        add(queue, client=client, cost=1)
    turns = [serve(queue).client for _ in range(3 * (2 * STARVING_TURNS + 1))]
    assert turns == (["ide"] * 2 * STARVING_TURNS + ["batch"]) * 3


def tell(queues):
    for sender, hearer in itertools.permutations(queues, 2):
        message = msgspec.msgpack.encode(sender.holdings())
        hearer.hear(str(id(sender)), msgspec.msgpack.decode(message, type=Holdings))


def test_room_is_left_for_an_older_request_at_another_replica_until_that_replica_goes():
    first, second = queue_of(1), queue_of(1)
    add(first)
    add(second)
    tell([first, second])
    assert second.next() is None
    second.hear(str(id(first)), None)
    assert second.next()


def test_a_replica_that_does_not_give_way_takes_the_room():
    first, second = queue_of(1), queue_of(1)
    add(first)
    add(second)
    tell([first, second])
    assert second.next(gives_way=False)


def place_all(queues, running):
    """Each replica hears at once what another does."""
    tell(queues)
    while placed := next(((queue, each) for queue in queues if (each := queue.next())), None):
        placer, placement = placed
        running.append(placement)
        for queue in queues:
            if queue is not placer:
                queue.record(placement.event)
        tell(queues)


def view(queue):
    return [(target.total, target.cache.content()) for target in queue.targets.values()]


def check(queues, running):
    counts = Counter(placement.target.url for placement in running)
    assert all(counts[url] == each.total.requests <= each.limit for url, each in queues[0].targets.items())
    assert all(view(queue) == view(queues[0]) for queue in queues)
    assert not (any(map(len, queues)) and queues[0].has_room)


@pytest.mark.parametrize("replicas", [1, 2, 3])
@pytest.mark.parametrize("seed", range(4))
def test_replicas_agree_keep_the_limits_leave_no_room_unused_and_end_with_no_load(replicas, seed):
    chance, clock, running = random.Random(seed), Clock(), []
    limits = [chance.randint(1, 4) for _ in range(3)]
    queues = [queue_of(*limits, clock=clock) for _ in range(replicas)]
    for queue in queues:
        queue.shares.priorities = {"ide": "High", "batch": "Low"}

    for step in itertools.count():
        clock.now += chance.random()
        if step < 100 and chance.random() < 0.8:
            prompt = text(chance.randrange(5), chance.randrange(choice.SMALL_LOSS_TOKENS))
            add(chance.choice(queues), prompt, chance.choice(["ide", "batch", "a", "b"]), cost=len(prompt))
        if running and chance.random() < 0.5:
            chance.choice(running).prompt_was_read()
        if running and chance.random() < 0.6:
            running.pop(chance.randrange(len(running))).end()
        place_all(queues, running)
        check(queues, running)
        if step >= 100 and not running:
            break
    assert all(target.total == target.own == Load() for queue in queues for target in queue.targets.values())


def test_a_placement_that_ends_twice_or_after_a_new_table_is_given_back_once():
    queue = queue_of(9)
    placement = send(queue, text("chat", 100))
    queue.set_targets(list(queue.targets.values()))
    for step in (placement.end, placement.prompt_was_read, placement.end):
        step()
    assert queue.targets["a"].total == Load()
