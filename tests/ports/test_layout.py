from workerpool.ports import layout
from workerpool.specs.group import PortSpec

PORTS = [
    PortSpec("store", scope="leader"),
    PortSpec("http"),
    PortSpec("mesh", 3, "cell"),
    PortSpec("pin", 2, pinned=7000, offset_by_cell=True),
]


def test_a_followers_block_is_the_leaders_cut_short():
    leader, follower = (layout.block(PORTS, 2, worker, 20000) for worker in (0, 1))
    assert (leader.count, leader.ports) == (5, {"http": 20000, "mesh": 20001, "pin": 7004, "store": 20004})
    assert (follower.count, follower.ports) == (4, {"http": 20000, "mesh": 20001, "pin": 7004})


def test_on_the_pod_network_ports_are_fixed_and_step_over_pins():
    block = layout.block([PortSpec("a", 2), PortSpec("b", pinned=8001)], 0, 0, None)
    assert (block.start, block.count, block.ports) == (None, 0, {"a": 8002, "b": 8001})
