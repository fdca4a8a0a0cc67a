"""Usage and limits, with real llama.cpp behind two replicas. The operator is killed before the first request.

The model is the untrained one, for which each byte is a token and no answer ends by itself. So the test knows what each
request takes, apart from what the engine had cached.
"""

import http.client
import itertools
import json
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from testbed.artifacts import model
from testbed.drivers.teams import MODEL, PATIENCE, SharedPool, key_of
from testbed.waiting import wait_for

TEAMS = ("alice", "bob", "carol")
MAX_REQUESTS, TOKENS_PER_MINUTE = 10, 20_000
CLIENTS = [
    *({"name": name} for name in TEAMS),
    {"name": "few", "maxRequests": MAX_REQUESTS},
    {"name": "thrifty", "tokensPerMinute": TOKENS_PER_MINUTE},
]
CHAT, COMPLETIONS, MESSAGES, RESPONSES = PATHS = [
    f"/v1/{name}" for name in ("chat/completions", "completions", "messages", "responses")
]
CONTEXT_TOKENS = 4096
# What is wrong with a request, and the status that it must get. The engine refuses the last two.
FLAWS = {"key": 401, "model": 404, "json": 400, "field": 400, "length": 400}


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str


class Case(NamedTuple):
    client: str
    path: str
    text: str
    tokens: int
    stream: bool = False
    include_usage: bool | None = None
    flaw: str | None = None

    def body(self):
        text = self.text * CONTEXT_TOKENS if self.flaw == "length" else self.text
        prompt = {"messages": [{"role": "user", "content": text}], "max_tokens": self.tokens}
        if self.path == COMPLETIONS:
            prompt = {"prompt": text, "max_tokens": self.tokens}
        if self.path == RESPONSES:
            prompt = {"input": text, "max_output_tokens": self.tokens}

        body = {"model": "other" if self.flaw == "model" else MODEL, "stream": self.stream, "temperature": 0, **prompt}
        if self.include_usage is not None:
            body["stream_options"] = {"include_usage": self.include_usage}
        if self.flaw == "field":
            body |= {name: [{"role": "user", "content": 1}] for name in body.keys() & {"messages", "prompt", "input"}}
        return json.dumps(body)[:-1] if self.flaw == "json" else json.dumps(body)

    def send(self, url):
        key = key_of("nobody" if self.flaw == "key" else self.client)
        connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=PATIENCE)
        try:
            connection.request("POST", self.path, self.body(), {"Authorization": f"Bearer {key}"})
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())
        finally:
            connection.close()


@pytest.fixture(scope="module")
def pool(real_cluster):
    with real_cluster.scope():
        shared = SharedPool(real_cluster, model.untrained(), CLIENTS, CONTEXT_TOKENS)
        shared.operator.kill()
        yield shared


def mixed_case(chance):
    path, stream = chance.choice(PATHS), chance.random() < 0.6
    beginning = f"topic {chance.randrange(12)} " * 12
    text = beginning + "".join(chance.choices("abcdefgh ", k=chance.randrange(80))) + "."
    include_usage = chance.choice((None, False, True)) if stream and path in (CHAT, COMPLETIONS) else None
    flaw = chance.choice(list(FLAWS)) if chance.random() < 0.15 else None
    return Case(chance.choice(TEAMS), path, text, chance.randint(1, 24), stream, include_usage, flaw)


def send_all(pool, cases, at_once):
    """To the replicas in turn."""
    with ThreadPoolExecutor(at_once) as threads:
        return list(threads.map(Case.send, cases, itertools.cycle(pool.replica_urls)))


def counted(pool, kind, **labels):
    return sum(pool.metrics("tokens_total", type=kind, **labels))


def engines_totals(pool):
    """The prompt tokens that they have computed, which leaves out the cached ones, and those they have written."""
    return Counter(
        computed=sum(pool.engine_metrics("prompt_tokens_total")),
        completion=sum(pool.engine_metrics("tokens_predicted_total")),
    )


def until_idle(pool):
    wait_for(lambda: sum(pool.metrics("requests_in_flight")) == 0, "the requests to end", PATIENCE)


def has_usage_event(reply):
    events = [json.loads(line.removeprefix("data:")) for line in reply.text.splitlines() if line.startswith("data: {")]
    return any(not event["choices"] for event in events)


def assert_is_as_asked(case, reply):
    assert reply.status == FLAWS.get(case.flaw, 200), (case, reply.text)
    if case.path == CHAT and case.stream and not case.flaw:
        assert has_usage_event(reply) == bool(case.include_usage), (case, reply.text)
        assert ('"usage"' in reply.text) == bool(case.include_usage), (case, reply.text)
    if case.path == COMPLETIONS and case.stream and not case.flaw:  # llama.cpp puts the usage beside the last text.
        assert not has_usage_event(reply), (case, reply.text)


def checked_counts(pool, client, cases, template_tokens):
    good = [case for case in cases if case.client == client and not case.flaw]
    found = {kind: counted(pool, kind, key=client) for kind in ("prompt", "cached", "completion")}
    assert found["prompt"] == sum(len(case.text) + template_tokens * (case.path != COMPLETIONS) for case in good)
    assert found["completion"] == sum(case.tokens for case in good)
    return found


def test_the_counted_tokens_equal_the_engines_own_over_a_thousand_mixed_requests(pool):
    one_byte = pool.ask_engine(CHAT, {"messages": [{"role": "user", "content": "a"}], "max_tokens": 1})
    template_tokens = one_byte["usage"]["prompt_tokens"] - 1
    before = engines_totals(pool)
    chance = random.Random(0)
    cases = [mixed_case(chance) for _ in range(1000)]

    replies = send_all(pool, cases, at_once=24)
    until_idle(pool)

    for case, reply in zip(cases, replies, strict=True):
        assert_is_as_asked(case, reply)

    totals = Counter()
    for client in TEAMS:
        totals.update(checked_counts(pool, client, cases, template_tokens))

    by_engines = engines_totals(pool) - before
    print(f"{Counter(reply.status for reply in replies)}; the endpoint counted {totals}, the engines {by_engines}")
    assert totals["prompt"] - totals["cached"] == by_engines["computed"]
    assert totals["completion"] == by_engines["completion"]
    assert totals["cached"] > 0
    assert sum(pool.metrics("tokens_total", estimated="true")) == 0
    assert all(pool.metrics("tokens_total", key="alice")) and all(pool.engine_metrics("tokens_predicted_total"))


def test_max_requests_holds_over_both_replicas(pool):
    """Each round is a burst of four times the limit, of requests that outlast it."""
    burst = 4 * MAX_REQUESTS
    start = threading.Barrier(burst)

    def send(url):
        start.wait(PATIENCE)
        return Case("few", COMPLETIONS, "Go on.", 1500).send(url), time.monotonic()

    admitted = []
    for _ in range(3):
        with ThreadPoolExecutor(burst) as threads:
            ended = list(threads.map(send, itertools.islice(itertools.cycle(pool.replica_urls), burst)))
        until_idle(pool)

        answered = [at for reply, at in ended if reply.status == 200]
        refused = [(reply, at) for reply, at in ended if reply.status != 200]
        assert {(reply.status, int(reply.headers["Retry-After"]) > 0) for reply, _ in refused} == {(429, True)}
        assert max(at for _, at in refused) < min(answered), "a request ended before the burst had been judged"
        admitted.append(len(answered))

    print(f"admitted {admitted} of {burst} at once, with a limit of {MAX_REQUESTS}")
    assert admitted == pytest.approx([MAX_REQUESTS] * len(admitted), rel=0.1)


def test_tokens_per_minute_holds_over_both_replicas(pool):
    """The tokens are those that the engines have computed, and the cached ones."""
    chance = random.Random(1)
    cases = [mixed_case(chance)._replace(client="thrifty", flaw=None) for _ in range(400)]
    before, began = engines_totals(pool), time.monotonic()

    replies = send_all(pool, cases, at_once=16)
    assert time.monotonic() - began < 59, "the requests did not fit into one minute"
    until_idle(pool)

    used = (engines_totals(pool) - before).total() + counted(pool, "cached", key="thrifty")
    print(f"{Counter(reply.status for reply in replies)}; {used} tokens, with a limit of {TOKENS_PER_MINUTE}")
    assert {reply.status for reply in replies} == {200, 429}
    assert used == pytest.approx(TOKENS_PER_MINUTE, rel=0.1)
    assert all(pool.metrics("requests_total", key="thrifty", code="200"))

    time.sleep(int(replies[-1].headers["Retry-After"]))  # That this is long enough is what is tested.
    assert cases[-1].send(pool.replica_urls[0]).status == 200
