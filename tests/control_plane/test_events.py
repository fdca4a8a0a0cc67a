from testbed.drivers.pools import Pool, workers
from testbed.waiting import wait_for


def test_an_event_that_repeats_is_counted_and_one_that_has_expired_is_posted_anew(sim):
    sim.add_nodes(1)
    sim.operator()
    pool = Pool(sim, workers=[workers()])
    pool.settled()

    def scale_to(*sizes):
        for size in sizes:
            pool.apply(workers=[workers(replicas=size)])
            pool.settled()

    def finished(message):
        return [event for event in sim.list("events", fields="reason=ScalingFinished") if event["message"] == message]

    def counts(message):
        return [event["count"] for event in finished(message)]

    scale_to(2, 1, 2)
    wait_for(lambda: counts("w has 2 cells") == [2], "the repeat to be counted")
    [repeated] = finished("w has 2 cells")
    assert repeated["lastTimestamp"] > repeated["firstTimestamp"]

    [expired] = finished("w has 1 cell")
    sim.delete("events", expired["metadata"]["name"])
    scale_to(1)
    wait_for(lambda: counts("w has 1 cell") == [1], "a new event")
