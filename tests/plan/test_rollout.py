import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workerpool.plan.core.rollout.budget import Budget, CellState, limits_in_step, roll

SLOTS = {
    "N": CellState(True, True, True),  # new and available
    "n": CellState(True),  # new and starting
    "s": CellState(True, broken=True, stuck=True),  # new and without a node
    "O": CellState(False, True, True),  # old and available
    "D": CellState(False, True, True, draining=True),
    "o": CellState(False),  # old and not ready
    "x": CellState(False, broken=True),
}


@pytest.mark.parametrize(
    ("cells", "budget", "create", "retire"),
    [
        ("", Budget(2), [0, 1], []),
        ("N.N", Budget(3), [1], []),
        ("NNN", Budget(1), [], [1, 2]),
        ("OOO", Budget(3), [], [2]),
        ("OOO", Budget(3, unavailable=2), [], [2, 1]),
        ("DOO", Budget(3), [], [0]),  # a drain that has begun goes on
        ("DOn", Budget(3), [], []),  # unless the budget is needed elsewhere
        ("OOn", Budget(3), [], []),
        ("OON", Budget(3), [], [1]),
        ("OON", Budget(3, max_updated=1), [], []),
        ("xOO", Budget(3), [], [0]),  # broken cells go first, and use the budget up
        ("oOn", Budget(3), [], []),  # a lapse is no reason to spread an unproven revision
        ("xOn", Budget(3), [], [0]),
        ("OO", Budget(2, 1, 0), [2], []),
        ("OON", Budget(2, 1, 0), [], [1]),
        ("NnN", Budget(2, 1, 0), [], []),
        ("NNN", Budget(2, 1, 0), [], [2]),
        ("NsN", Budget(2, 1, 0), [], [2]),  # the extra cell may hold the GPUs that the other needs
        ("sO", Budget(1, 1, 0), [], []),  # but an old one is not given up for a new one that never ran
        ("NsO", Budget(2, 1, 0), [], [2]),  # unless the revision has run elsewhere
        ("OsO", Budget(2, 1, 1, max_updated=1), [], [2]),
        ("nNN", Budget(1), [], [2]),  # a scale-down keeps the last cell that serves
        ("sNN", Budget(1), [], [1, 2]),
        ("ON", Budget(0, 1, 0), [], [1, 0]),
    ],
)
def test_one_step(cells, budget, create, retire):
    assert roll({i: SLOTS[letter] for i, letter in enumerate(cells) if letter != "."}, budget) == (create, retire)


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(1, 9), st.integers(0, 3), st.integers(0, 3), st.randoms(use_true_random=True))
def test_any_rollout_keeps_to_its_budget_and_ends(size, surge, unavailable, random):
    budget, slots = Budget(size, surge, unavailable or int(not surge)), dict.fromkeys(range(size), SLOTS["O"])
    for _ in range(50 * size):
        create, retire = roll(slots, budget)
        slots = {i: SLOTS["N"] if slot.current and random.random() < 0.5 else slot for i, slot in slots.items()}
        slots = {i: slot for i, slot in slots.items() if i not in retire} | dict.fromkeys(create, SLOTS["n"])
        assert len(slots) <= size + surge
        assert sum(slot.available for slot in slots.values()) >= size - budget.unavailable
    assert slots == dict.fromkeys(range(size), SLOTS["N"])


@pytest.mark.parametrize(
    ("prefill", "decode", "allowed"), [(0, 0, (2, 1)), (2, 0, (2, 1)), (1, 1, (2, 1)), (2, 1, (4, 2))]
)
def test_four_prefills_and_two_decodes_go_in_two_steps(prefill, decode, allowed):
    assert tuple(limits_in_step({"p": (prefill, 4), "d": (decode, 2)}).values()) == allowed
