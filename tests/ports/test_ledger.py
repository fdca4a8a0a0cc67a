import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workerpool.ports.ledger import NEVER, Hold, Ledger

RANGE = [range(20000, 22000)]


def test_blocks_begin_at_the_base_and_are_reserved_whole():
    ledger = Ledger(RANGE, ())
    assert [ledger.choose(width) for width in (5, 1, 5)] == [21100, 21105, 21106]


def test_a_block_that_one_node_holds_is_free_on_another():
    ledger = Ledger([range(20000, 20005)], [Hold("a", [range(20000, 20005)])])
    assert ledger.choose_for(5, ["a"], 1) is None
    assert ledger.choose_for(5, ["a", "b"], 1) == 20000
    assert ledger.choose_for(5, ["a", "b"], 2) is None


def test_the_block_on_the_fewest_nodes_wins_and_each_pending_pod_counts():
    low, high = [range(20000, 20004)], [range(20004, 20008)]
    holds = [Hold("a", low), Hold(None, high), Hold(None, high)]
    assert Ledger([range(20000, 20008)], holds).choose(4) == 20000


def test_a_freed_block_is_reused_last():
    ledger = Ledger([range(20000, 20012)], (), cursor=20004)
    assert [ledger.choose(4) for _ in range(3)] == [20004, 20008, 20000]


def test_narrow_blocks_leave_room_for_a_wide_one_on_every_node():
    ledger = Ledger(RANGE, ())
    for i in range(1024):
        start = ledger.choose(8)
        ledger.hold(range(start, start + 8), f"node{i % 128}") if i % 64 == 0 else None
        assert start + 8 <= 21550
    assert ledger.choose(450) == 21548  # where the last narrow block ends


def test_however_many_blocks_are_chosen_none_has_a_port_that_trainers_take():
    ledger = Ledger(RANGE, ())
    assert min(ledger.choose(width) for width in [20, 170, 900, 1] * 50) == 21100


def test_the_trainers_ports_are_used_for_a_block_that_has_no_other_place():
    assert Ledger(RANGE, ()).choose(901) == 20000
    ledger = Ledger(RANGE, [Hold("full", [range(21100, 21995)])])
    assert ledger.choose_for(8, ["full", "empty"], 1) >= 21100
    assert ledger.choose_for(5, ["full"], 1) == 21995
    assert ledger.choose_for(8, ["full"], 1) == 20000


@pytest.mark.parametrize(("width", "start"), [(3, 20000), (4, 21000), (5, None)])
def test_no_block_spans_the_gap_between_ranges(width, start):
    assert Ledger([range(20000, 20003), range(21000, 21004)], ()).choose(width) == start


def test_shunned_ports_are_taken_only_if_they_must_be_and_forbidden_ones_never():
    tight, first = [range(20000, 20002)], range(20000, 20001)
    assert Ledger(tight, ()).choose(1, shun=[(first, 9)]) == 20001
    assert Ledger(tight, ()).choose(2, shun=[(first, 9)]) == 20000
    assert Ledger(tight, ()).choose(2, shun=[(first, NEVER)]) is None


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("abcd"), st.integers(95, 135), st.integers(1, 9))), st.integers(1, 12))
def test_both_choices_agree_with_a_search_of_every_block(held, width):
    def holders(start):
        return len({node for node, first, count in held if first < start + width and start < first + count})

    def ledger():
        return Ledger([range(100, 130)], [Hold(node, [range(first, first + count)]) for node, first, count in held])

    least = min(map(holders, range(100, 131 - width)))
    assert holders(ledger().choose(width, crowd=30)) == least
    start = ledger().choose_for(width, "abcd", 1)
    assert holders(start) == least if least < 4 else start is None
