import math
from types import SimpleNamespace

import pytest

from workerpool.api.endpoint_table import BUCKETS_PER_DOUBLING
from workerpool.endpoint import results
from workerpool.endpoint.results import Sample, Tally

CHAT, EVENT = "/v1/chat/completions", b"data: {}\n\n"


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr(results, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def serve(clock, tally, chunks, path=CHAT, streamed=True, held=0):
    """Each chunk comes with the seconds before it."""
    sample = Sample(tally, path)
    sample.sending()
    clock.now += held
    sample.sending()
    for number, (pause, chunk) in enumerate(chunks):
        clock.now += pause
        if not number:
            sample.began(streamed)
        sample.saw(chunk)
    sample.ended(b"".join(chunk for _, chunk in chunks))


def used(tokens):
    return b'{"usage": {"prompt_tokens": 9, "completion_tokens": %d}}' % tokens


def histogram(seconds):
    return {round(BUCKETS_PER_DOUBLING * math.log2(seconds)): 1} if seconds else {}


@pytest.mark.parametrize(
    ("chunks", "options", "first_token", "between_tokens"),
    [
        ([(1, EVENT), (0.25, EVENT), (0.25, EVENT)], {}, 1, 0.25),
        ([(1, EVENT), (0.25, EVENT), (0.25, EVENT)], {"held": 60}, 1, 0.25),
        ([(1, EVENT), (1, EVENT * 4)], {}, 1, 0.25),
        ([(1, EVENT), (1, b"data: %b\n\n" % used(9))], {}, 1, 0.125),
        ([(1, EVENT * 3)], {}, 1, None),
        ([(8, used(16))], {"streamed": False}, None, 0.5),
        ([(80, used(160))], {"streamed": False}, None, 0.5),
        ([(2, used(1))], {"streamed": False}, 2, None),
        ([(2, b"{}")], {"streamed": False}, None, None),
        ([(2, b"{}")], {"streamed": False, "path": "/v1/embeddings"}, 2, None),
    ],
)
def test_a_replys_times(clock, chunks, options, first_token, between_tokens):
    tally = Tally()
    for _ in range(results.WARM_UP_REPLIES):
        serve(clock, tally, [(5, EVENT), (5, EVENT)])
    serve(clock, tally, chunks, **options)
    counted = tally.results()
    assert (counted.requests, counted.errors) == (results.WARM_UP_REPLIES + 1, 0)
    assert (counted.first_token, counted.between_tokens) == (histogram(first_token), histogram(between_tokens))


def test_the_first_seconds_are_left_out_however_many_requests_they_hold(clock):
    tally = Tally()
    clock.now += 600  # The canary takes this long to start.
    for _ in range(20):
        serve(clock, tally, [(0.125, EVENT)])
    assert (tally.requests, tally.first_token.total()) == (20, 3)


@pytest.mark.parametrize(("silence", "errors"), [(1, 0), (results.GIVEN_UP_SECONDS, 1)])
def test_a_stream_that_its_client_leaves_is_an_error_only_if_it_had_stalled(clock, silence, errors):
    sample = Sample(tally := Tally(), CHAT)
    sample.sending()
    sample.began(streamed=True)
    sample.saw(EVENT)
    clock.now += silence
    sample.ended(EVENT)
    assert (tally.requests, tally.errors) == (1, errors)


@pytest.mark.parametrize(("waited", "counted"), [(1, 0), (results.GIVEN_UP_SECONDS, 1)])
def test_a_client_that_gives_up_on_a_long_silence_counts_as_an_error(clock, waited, counted):
    sample = Sample(tally := Tally(), CHAT)
    sample.sending()
    clock.now += waited
    sample.abandoned()
    assert (tally.requests, tally.errors) == (counted, counted)
