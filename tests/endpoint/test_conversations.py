"""Which revision a request is given to, and whether its time is compared."""

import json
import random
import tracemalloc
from types import SimpleNamespace

import pytest

from tests.endpoint.servers import CHAT
from workerpool.endpoint import probes
from workerpool.endpoint.conversations import Conversations
from workerpool.endpoint.releases import JOINING_SECONDS, Release
from workerpool.endpoint.results import WARM_UP_REPLIES
from workerpool.endpoint.usage import Reading

SYSTEM = "Be brief. " * 200


def messages(texts):
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]


def chat(texts, system=SYSTEM):
    return {"messages": [{"role": "system", "content": system}, *messages(texts)]}


def marked_for_caching(texts):
    """Clients of the Messages API turn the last message into a block that they mark."""
    *earlier, last = messages(texts)
    block = {"type": "text", "text": last["content"], "cache_control": {"type": "ephemeral"}}
    return {"system": [{"type": "text", "text": SYSTEM}], "messages": [*earlier, last | {"content": [block]}]}


def with_calls(texts):
    calls = [{"type": "function_call", "arguments": "{}"}, {"type": "function_call_output", "output": "done"}]
    return {"instructions": SYSTEM, "input": [*messages(texts[:1]), *calls * (len(texts) // 2)]}


SHAPES = {
    "chat": chat,
    "marked for caching": marked_for_caching,
    "calls of tools": with_calls,
    "worked examples": lambda texts: chat(["1 + 1", "2", "2 + 2", "4", *texts]),
    "plain prompt": lambda texts: {"prompt": SYSTEM + "".join(text.ljust(600) for text in texts)},
}


def assign(release, body, share=0.25):
    return release.assign("m", CHAT, json.dumps(body).encode(), share)


def replica(name="r"):
    return Release(name, lambda: 0)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_replicas_agree_on_each_conversation_and_give_the_canary_its_share_of_them(shape):
    replicas, revisions = [replica(), replica()], []
    for number in range(1100):
        texts = [f"question {number}", "one", "and?", "two", "and?"]
        turns = [assign(replicas[(number + turn) % 2], shape(texts[: 2 * turn + 1])) for turn in range(3)]
        revisions.append({turn.to_canary for turn in turns})
    learned = revisions[100:]  # Each replica must first see what the conversations share.
    assert {True, False} not in learned
    assert 200 < learned.count({True}) < 300


def test_a_long_shared_beginning_of_plain_prompts_is_found_within_a_few_requests():
    conversations, chance = Conversations("r"), random.Random(0)
    found = []
    for number in range(60):
        prompt = SYSTEM * 4 + str(number).ljust(chance.randint(1500, 3000))
        found.append(conversations.turn_of("m", json.dumps({"prompt": prompt}).encode()).conversation)
    assert len(set(found[20:])) == 40


def test_a_request_that_is_sent_over_and_over_is_split_by_the_share():
    release = replica()
    picks = [assign(release, chat(["Hello"])).to_canary for _ in range(410)]
    assert 99 <= sum(picks[10:]) <= 101


def test_each_release_gives_its_canary_other_conversations():
    picks = [[assign(replica(name), chat([str(number)])).to_canary for number in range(50)] for name in "ab"]
    assert picks[0] != picks[1]


@pytest.mark.parametrize(
    "body",
    [
        b'{"messages": 1, "input": {}, "prompt": null}',
        b'{"messages": [1, [], null]}',
        b'{"messages": [{"role": 5, "content": [[]]}]}',
        b'{"messages": [{"content": "\xff"}]}',
        b'{"input": [%b0]}' % (b"0," * 2_000_000),
        b'{"messages": [%b{}]}' % (b"{}," * 2_000_000),
        b'{"messages": [{"role": "user", "content": [%b{}]}]}' % (b"{}," * 2_000_000),
    ],
    ids=range(7),
)
def test_any_body_is_assigned_without_being_copied(body):
    release = replica()
    tracemalloc.start()
    release.assign("m", CHAT, body, 0.5)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 500_000


@pytest.fixture
def timing():
    """`is_timed` has a warm revision answer a request."""
    timing = SimpleNamespace(now=0.0)
    release = Release("r", lambda: timing.now)
    for tally in [release.stable, release.canary] * WARM_UP_REPLIES:
        tally.replied(-60)

    def timed():
        return sum(sum(tally.results().first_token.values()) for tally in (release.stable, release.canary))

    def is_timed(texts, to_canary, system=SYSTEM):
        before, sample = timed(), assign(release, chat(texts, system), share=float(to_canary)).sample
        sample.sending()
        timing.now += 0.01
        sample.began(streamed=True)
        sample.ended(Reading())
        return timed() > before

    timing.is_timed, timing.release = is_timed, release
    return timing


def test_a_system_prompt_that_only_the_other_revision_may_have_had_is_not_timed(timing):
    assert not timing.is_timed(["first"], to_canary=False)
    assert timing.is_timed(["a"], to_canary=False)
    assert not timing.is_timed(["b"], to_canary=True)
    assert timing.is_timed(["c"], to_canary=True)


def test_a_conversation_from_before_the_release_is_timed_from_its_second_turn_in_it(timing):
    assert not timing.is_timed(["a", "b", "c"], to_canary=True)
    assert timing.is_timed(["a", "b", "c", "d", "e"], to_canary=True)


def test_clients_that_always_send_a_new_history_are_timed_after_a_while(timing):
    assert not any(timing.is_timed([str(number), "b", "c"], to_canary=True) for number in range(50))
    timing.now += JOINING_SECONDS
    assert timing.is_timed(["a", "b", "c"], to_canary=True)


def test_clients_that_always_send_a_new_system_prompt_are_timed_after_a_while(timing):
    assert not any(timing.is_timed(["a"], to_canary=True, system=str(number)) for number in range(50))
    timing.now += JOINING_SECONDS
    assert timing.is_timed(["a"], to_canary=True, system="another")


def test_turns_of_one_size_are_of_one_kind_only_if_as_much_of_them_is_new(timing):
    long, kinds = "word " * 400, []
    for texts in (["a", "b", long, "c", "d"], ["e", "f", long, "g", "h"], ["i", "j", "k", "l", long]):
        timing.is_timed(texts[:3], to_canary=True)
        assert timing.is_timed(texts, to_canary=True)
        kinds.append(len(timing.release.report().canary.kinds))
    assert kinds == [1, 1, 2]


@pytest.mark.parametrize(("age", "pause"), [(20, 1), (300, 15), (7200, 60)])
def test_a_report_is_renewed_less_often_as_the_release_goes_on(timing, age, pause):
    timing.now = age
    timing.release.report()
    timing.release.canary.requests += 1
    counted = []
    for timing.now in (age + pause - 0.5, age + pause):
        counted.append(timing.release.report().canary.requests)
    assert counted == [0, 1]


def test_probes_slow_down_when_there_have_been_enough():
    release = replica()
    release.canary_probes.requests = probes.ENOUGH_PROBES - 1
    at_first = probes.interval_seconds(release)
    release.canary_probes.requests += 1
    assert (at_first, probes.interval_seconds(release)) == (0.5, 5)
