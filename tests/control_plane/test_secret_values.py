"""A crash message with a Secret's value, as a kubelet would report it."""

import json

from testbed.drivers.pools import Pool, workers
from testbed.waiting import wait_for
from tests.control_plane.test_stalls import crashed, report


def test_a_secrets_value_reaches_neither_the_status_nor_an_event_nor_the_operators_log(sim):
    sim.add_nodes(1)
    sim.kubectl("create", "secret", "generic", "mine", "--from-literal=key=correct-horse")
    operator = sim.operator("--log-level=debug")
    key = {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "mine", "key": "key"}}}
    with sim.hold_starts():
        pool = Pool(sim, workers=[workers(env=[key])])
        wait_for(lambda: pool.pods()["pool-w-0-0"]["spec"]["nodeName"], "the pod to be bound")
        report(sim, "pool-w-0-0", containerStatuses=crashed(reason="Error", message="ValueError: key correct-horse"))
        assert "Secret mine, but it mentions ValueError" in pool.stalled("CrashLoop")
        wait_for(lambda: pool.events("CrashLoop"), "the event")

        for told in (json.dumps(pool.get()), json.dumps(sim.list("events")), operator.log()):
            assert "mentions ValueError" in told
            assert "horse" not in told
