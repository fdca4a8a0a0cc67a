"""Every pool heeds a quarantine, and a pool's author can write any message as its preflight's."""

import pytest

from tests.plan.world import World


@pytest.mark.parametrize(("network", "holds_it"), [("Host", True), ("Pod", False)])
def test_a_preflight_is_believed_only_about_the_host_ports_of_its_own_pod(network, holds_it):
    world = World()
    world.apply(workers=[{"name": "w", "image": "i", "network": network, "ports": [{"name": "http"}]}])
    world.settle()
    own = world.workers()[0].record.ports["http"]
    said = {"exitCode": 1, "message": f"ports in use: 22,{own},{own},{own + 1},20500,99999"}
    failed = {"name": "preflight", "lastState": {"terminated": said}}
    world.pods["p-w-0-0"]["status"] = {"phase": "Pending", "initContainerStatuses": [failed]}
    world.changed(world.pods["p-w-0-0"])
    world.run(3)
    assert [entry.port for entry in world.status().quarantine] == ([own] if holds_it else [])
    assert ("PortInUse" in world.events) == holds_it
