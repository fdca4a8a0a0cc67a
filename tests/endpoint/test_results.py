import math
from types import SimpleNamespace

import pytest

from tests.endpoint.error_events import FAILED, FIRST, WHOLE
from workerpool.api.endpoint_table import BUCKETS_PER_DOUBLING
from workerpool.endpoint import results
from workerpool.endpoint.results import Sample, Tally
from workerpool.endpoint.usage import Reading

CHAT, EVENT = "/v1/chat/completions", b"data: {}\n\n"


@pytest.fixture
def clock():
    return SimpleNamespace(now=100.0)


@pytest.fixture
def tally(clock):
    return Tally(lambda: clock.now)


def reading_of(data):
    reading = Reading()
    reading.add(data)
    return reading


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
    sample.ended(reading_of(b"".join(chunk for _, chunk in chunks)))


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
def test_a_replys_times(clock, tally, chunks, options, first_token, between_tokens):
    for _ in range(results.WARM_UP_REPLIES):
        serve(clock, tally, [(5, EVENT), (5, EVENT)])
    serve(clock, tally, chunks, **options)
    counted = tally.results()
    assert (counted.requests, counted.errors) == (results.WARM_UP_REPLIES + 1, 0)
    assert (counted.first_token, counted.between_tokens) == (histogram(first_token), histogram(between_tokens))


def test_the_first_seconds_are_left_out_however_many_requests_they_hold(clock, tally):
    clock.now += 600  # The canary takes this long to start.
    for _ in range(20):
        serve(clock, tally, [(0.125, EVENT)])
    assert (tally.requests, sum(tally.results().first_token.values())) == (20, 3)


@pytest.mark.parametrize(("silence", "errors"), [(1, 0), (results.GIVEN_UP_SECONDS, 1)])
def test_a_stream_that_its_client_leaves_is_an_error_only_if_it_had_stalled(clock, tally, silence, errors):
    sample = Sample(tally, CHAT)
    sample.sending()
    sample.began(streamed=True)
    sample.saw(EVENT)
    clock.now += silence
    sample.ended(reading_of(EVENT))
    assert (tally.requests, tally.errors) == (1, errors)


@pytest.mark.parametrize(("waited", "counted"), [(1, 0), (results.GIVEN_UP_SECONDS, 1)])
def test_a_client_that_gives_up_on_a_long_silence_counts_as_an_error(clock, tally, waited, counted):
    sample = Sample(tally, CHAT)
    sample.sending()
    clock.now += waited
    sample.abandoned()
    assert (tally.requests, tally.errors) == (counted, counted)


def test_errors_that_come_together_are_one_burst_and_a_long_outage_is_several(clock, tally):
    counted = []
    for _ in range(2 * results.BURST_SECONDS + 1):
        Sample(tally, CHAT).failed()
        counted.append(tally.results().bursts)
        clock.now += 1
    assert counted == [1] * results.BURST_SECONDS + [2] * results.BURST_SECONDS + [3]
    assert tally.results().errors == len(counted)


@pytest.mark.parametrize("case", FAILED | WHOLE)
@pytest.mark.parametrize("size", [1, 7, 4096])
def test_an_error_is_found_wherever_the_chunks_are_cut(case, size):
    path, ending = (FAILED | WHOLE)[case]
    reading = reading_of(FIRST[path])
    for start in range(0, len(ending), size):
        reading.add(ending[start : start + size])
    reading.end()
    assert reading.failed == (case in FAILED)


def test_a_stream_that_its_client_leaves_lacks_its_last_event_and_has_not_failed():
    assert not any(reading_of(first).failed for first in FIRST.values())
