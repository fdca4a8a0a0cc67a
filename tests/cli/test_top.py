import pytest

from workerpool.cli import top, top_figures

IDE, BATCH, ENGINE = 'model="m",key="ide"', 'model="m",key="batch"', 'model="m",engine="e-0"'


def reading(at, *lines, started=1):
    text = "".join(f"workerpool_endpoint_{line}\n" for line in lines)
    return top_figures.reading(f"process_start_time_seconds {started}\n{text}", at)


def first_tokens(*counts):
    bounds = zip(("1.0", "5.0", "+Inf"), counts, strict=True)
    return [f'time_to_first_token_seconds_bucket{{{IDE},le="{bound}"}} {count}' for bound, count in bounds]


def shown(report):
    return [" ".join(line.split()) for line in top.text({"namespace": "ns", "name": "p", **report}).splitlines()]


def test_the_replicas_gauges_and_rates_are_added_up_by_model_engine_and_client():
    earlier = {"a": reading(0, f'requests_total{{{IDE},code="200"}} 100'), "b": reading(5)}
    a = [f'requests_total{{{IDE},code="200"}} 120', f"requests_in_flight{{{IDE}}} 2"]
    a += [f'tokens_total{{{IDE},type="prompt",estimated="{marked}"}} 500' for marked in ("true", "false")]
    a += [f'tokens_total{{{IDE},type="cached",estimated="false"}} 750', 'requests_total{model="",key="",code="401"} 10']
    a += [f"engine_requests{{{ENGINE}}} 2", f"engine_limit{{{ENGINE}}} 8", f"engine_up{{{ENGINE}}} 1"]
    b = [f'requests_total{{{BATCH},code="429"}} 15', f'requests_total{{{BATCH},code="503"}} 5']
    b += [f"requests_in_flight{{{BATCH}}} 9", f"requests_queued{{{BATCH}}} 6", "replicas_found 1", "replicas_heard 0"]
    b += [f"engine_requests{{{ENGINE}}} 3", f"engine_limit{{{ENGINE}}} 6", f"engine_up{{{ENGINE}}} 0"]

    assert shown(top.report([earlier, {"a": reading(10, *a), "b": reading(10, *b)}])) == [
        "ns/p: 2 of 2 replicas, over 10 s",
        "b does not hear 1 of the other replicas",
        "",
        "MODEL IN FLIGHT QUEUED HELD REQ/S 429/S 5XX/S IN/S OUT/S CACHED WAIT P95 TTFT P50 TTFT P95",
        "m 11 6 0 6.0 3.0 1.0 100 0 75% - - -",
        "",
        "ENGINE MODEL STATE IN FLIGHT LIMIT IN/S OUT/S CACHED TTFT P50 TTFT P95",
        "e-0 m partly up 5 8 0 0 - - -",
        "",
        "CLIENT IN FLIGHT QUEUED HELD REQ/S 429/S 5XX/S IN/S OUT/S CACHED WAIT P95 TTFT P50 TTFT P95",
        "(no key) 0 0 0 1.0 0 0 0 0 - - - -",
        "batch 9 6 0 4.0 3.0 1.0 0 0 - - - -",
        "ide 2 0 0 2.0 0 0 100 0 75% - - -",
    ]


@pytest.mark.parametrize(
    ("counts", "median", "p95"),
    [((50, 50, 50), None, None), ((60, 60, 60), 0.5, 0.95), ((50, 60, 60), 3, 4.8), ((50, 50, 60), 5, 5)],
)
def test_times_are_of_the_requests_since_the_earlier_reading(counts, median, p95):
    rounds = [{"a": reading(0, *first_tokens(50, 50, 50))}, {"a": reading(2, *first_tokens(*counts))}]
    [model] = top.report(rounds)["models"]
    assert (model["firstTokenP50Seconds"], model["firstTokenP95Seconds"]) == pytest.approx((median, p95))


def test_a_replica_that_is_silent_new_or_restarted_is_unknown_and_not_idle():
    busy = f"requests_in_flight{{{IDE}}} 4"
    earlier = {name: reading(0, busy) for name in ("gone", "restarted", "silent")}
    later = {"new": reading(2, busy), "restarted": reading(2, busy, started=2), "silent": "no answer"}
    assert shown(top.report([earlier, later])) == [
        "ns/p: 0 of 3 replicas, over 0 s",
        "new is unknown, and is in no figure: it has answered only once so far",
        "restarted is unknown, and is in no figure: it has answered only once so far",
        "silent is unknown, and is in no figure: no answer",
    ]
