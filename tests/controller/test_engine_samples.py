"""Reading an engine's /metrics."""

import pytest

from tests.specs.launches import blueprint
from workerpool.api.series import Samples, Series

TEXT = """# TYPE waiting gauge
waiting{engine="0",model_name="a } b"} 2.0
waiting{engine="1",model_name="a } b"} 3e+00 1798352148000
waiting_by_reason{reason="deferred"} 7.0
bare 4
unwanted this is not read
"""


@pytest.mark.parametrize(
    ("wanted", "total"),
    [(Series("waiting"), 5), (Series("waiting", 'engine="1"'), 3), (Series("bare"), 4), (Series("absent"), 0)],
)
def test_a_metric_is_the_sum_of_its_matching_series(wanted, total):
    samples = Samples(TEXT, [wanted])
    assert (samples.total([wanted]), samples.has([wanted])) == (total, bool(total))


def sglang_gauge(metric, *series):
    return "".join(f"sglang:{metric}{{{labels}}} {value}\n" for labels, value in series)


PRIORITIES = [('priority=""', 5), ('priority="0"', 3), ('priority="7"', 2)]
TWO_RANKS = [(f'dp_rank="{rank}",{labels}', value) for rank in (0, 1) for labels, value in PRIORITIES]


@pytest.mark.parametrize(
    ("series", "running", "waiting"),
    [
        (PRIORITIES, 5, 5),
        (TWO_RANKS, 10, 10),
        ([('tp_rank="0"', 5), ('tp_rank="1"', 5)], 5, 5),
        ([('pp_rank="0"', 5), ('pp_rank="1"', 5)], 10, 5),
    ],
    ids=["priorities", "data parallel", "metrics for all schedulers", "stages with one queue and a batch each"],
)
def test_sglang_requests_are_counted_once(series, running, waiting):
    text = sglang_gauge("num_running_reqs", *series) + sglang_gauge("num_queue_reqs", *series)
    metrics = blueprint("sglang").groups["m-e"].program.engine_api.metrics
    sums = metrics.running, metrics.waiting, metrics.unfinished
    assert [Samples(text, wanted).total(wanted) for wanted in sums] == [running, waiting, running + waiting]


@pytest.mark.parametrize("line", ["bare many", "bare NaN", "bare +Inf", "bare{open 1", "bare "])
def test_a_value_that_is_no_number_is_unknown_and_not_zero(line):
    with pytest.raises(ValueError, match="not in Prometheus' format"):
        Samples(line, [Series("bare")])


@pytest.mark.parametrize(
    ("runtime", "args", "limit"),
    [
        ("vllm", [], 256),
        ("vllm", ["--max-num-seqs=8", "-dp", "2"], 16),
        ("vllm", ["--max-num-seqs", "$(LIMIT)"], 256),
        ("sglang", ["--max-running-requests", "8"], 8),
        ("llamacpp", ["-np", "2"], 2),
    ],
)
def test_an_engines_limit_comes_from_its_flags(runtime, args, limit):
    assert blueprint(runtime, args=args).groups["m-e"].program.engine_api.max_running == limit
