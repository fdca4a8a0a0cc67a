import copy

import pytest

from workerpool.api.status import PoolStatus, timestamp
from workerpool.controller.status_reader import read_status

NOW, THEN = 2e9, timestamp(1e9)
JOB = {"runId": "a", "state": "Succeeded", "attempt": 1, "submissionId": "p-1", "startTime": THEN, "endTime": THEN}
STORED = {
    "observedGeneration": 2,
    "conditions": [{"type": "Ready", "status": "True", "reason": "Serving", "lastTransitionTime": THEN}],
    "groups": [{"name": "w", "lastFailure": {"worker": "w", "reason": "r", "message": "m", "time": THEN}}],
    "allocations": [{"worker": "w", "node": "n", "start": 20000, "count": 2, "ports": {"time": 20000}}],
    "reservations": [{"worker": "v", "start": 20002, "count": 2}],
    "retries": [{"group": "w", "cell": 0, "cellId": "c", "revision": "r", "notBefore": THEN}],
    "quarantine": [{"node": "n", "port": 20004, "until": THEN}],
    "job": JOB,
}


def paths(value, above=()):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield (*above, key)
        if isinstance(item, dict | list):
            yield from paths(item, (*above, key))


def with_value(path, value):
    stored = holder = copy.deepcopy(STORED)
    for step in path[:-1]:
        holder = holder[step]
    holder[path[-1]] = value
    return stored


def test_a_sound_status_is_read_as_it_is_and_unknown_fields_are_no_damage():
    assert read_status(STORED | {"later": 1}, NOW) == (PoolStatus.model_validate(STORED), False)


@pytest.mark.parametrize("junk", ["?", {"a": []}, [[]], 1.5, None])
def test_junk_in_any_field_leaves_every_other_section_as_it_was(junk):
    sound = PoolStatus.model_validate(STORED).model_dump()
    for path in paths(STORED):
        read = read_status(with_value(path, junk), NOW)[0].model_dump()
        assert {key for key in sound if read[key] != sound[key]} <= {path[0]}, path


def test_a_bad_field_costs_its_entry_nothing_else():
    status, damaged = read_status(with_value(("allocations", 0, "node"), ["n"]), NOW)
    assert damaged
    assert (status.allocations[0].node, status.allocations[0].start, status.allocations[0].count) == (None, 20000, 2)


@pytest.mark.parametrize("bad", ["soon", "", "2024-13-01T00:00:00Z"])
def test_a_time_that_cannot_be_read_becomes_the_present(bad):
    assert read_status(with_value(("retries", 0, "notBefore"), bad), NOW)[0].retries[0].not_before == timestamp(NOW)
    assert read_status(with_value(("job", "endTime"), bad), NOW)[0].job.end_time == timestamp(NOW)


def test_a_time_that_the_crd_would_refuse_keeps_its_moment():
    status, damaged = read_status(with_value(("job", "endTime"), "2001-09-09 03:46:40+0200"), NOW)
    assert (status.job.end_time, damaged) == (THEN, True)


@pytest.mark.parametrize(
    ("change", "state"),
    [({}, "Failed"), ({"endTime": None}, "Running"), ({"attempt": 0, "submissionId": None}, "Waiting")],
)
def test_a_job_in_an_unknown_state_waits_to_start_only_if_it_never_began(change, state):
    job = read_status({"job": JOB | {"state": "Paused"} | change}, NOW)[0].job
    assert (job.state, job.run_id) == (state, "a")
