"""Two replicas that tell each other what they do."""

import urllib.error
import urllib.request

import pytest

from testbed.waiting import wait_for
from tests.endpoint.engines import BOB, CAROL, Scene, chat, essay, start, until_sent
from tests.endpoint.servers import ask
from workerpool.api.endpoint_table import Client
from workerpool.endpoint.replicas import links

CLIENTS = {"bob": Client(max_requests=2), "carol": Client(tokens_per_minute=1000)}


def test_replicas_share_caches_room_and_limits_with_one_that_starts_later_and_go_on_without_one(tmp_path_factory):
    first, second = replicas = [start(tmp_path_factory.mktemp("replica")) for _ in range(2)]
    with Scene(first) as scene:
        for replica in replicas:
            scene.callback(replica.kill)
        engines = scene.engines(3)
        scene.serve(engines, group={"max_running": 1}, clients=CLIENTS)
        placed = {topic: scene.engine_of(chat(essay(topic))) for topic in "abc"}
        assert len(set(placed.values())) == 3

        scene.replicas.append(second)
        scene.serve(engines, group={"max_running": 1}, clients=CLIENTS)
        scene.until_all_hear_each_other()
        wait_for(lambda: second.metric("engine_cache_tokens") == first.metric("engine_cache_tokens"), "the caches", 60)
        assert {topic: scene.engine_of(chat(essay(topic), "more"), second) for topic in "cba"} == placed

        for engine in engines:
            engine.scripts = [lambda exchange: exchange.answer(body=b'{"usage": {"prompt_tokens": 2000}}')]
        assert ask(first, key=CAROL).status == 200
        for engine in engines:
            engine.scripts = []
            engine.requests.clear()
            engine.hold()
        for key in (BOB, BOB, "sk-alices-key"):
            scene.later(replica=first, key=key)
        until_sent(engines, 3)
        wait_for(lambda: second.metric("engine_room") == 0, "the news that the engines are full", 60)
        assert [ask(second, key=key).status for key in (BOB, CAROL)] == [429, 429]
        waiting = scene.later(replica=second)
        scene.until_queued(1)

        first.kill()
        until_sent(engines, 4)
        for engine in engines:
            engine.finish(10)
        assert [waiting.result().status, ask(second, key=BOB).status] == [200, 200]
    assert "Traceback" not in first.log() + second.log()


def test_a_stranger_is_told_no_news(choosing_replica):
    url = f"{choosing_replica.admin_url}{links.PATH}?name=x&nonce=y&port=1"
    for headers in ({}, {links.PROOF_HEADER: "0" * 64}):
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=30)
