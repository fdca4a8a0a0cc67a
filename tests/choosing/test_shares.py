import pytest

from workerpool.endpoint.choosing.fading import Fading
from workerpool.endpoint.choosing.shares import Shares


def test_a_sum_halves_in_its_half_life_and_never_falls_below_zero():
    fading = Fading(10)
    assert fading.at(0) == 0
    fading.add(8, 0)
    assert fading.at(20) == 2
    fading.add(-5, 20)
    assert fading.at(20) == 0


def test_a_steady_rate_is_found():
    fading = Fading(2)
    for tick in range(2000):
        fading.add(1, tick / 50)
    assert fading.per_second(40) == pytest.approx(50, rel=0.01)


def test_catching_up_takes_the_higher_count_of_each_client():
    shares = Shares()
    shares.charge("a", 100, 0)
    shares.charge("b", 100, 0)
    shares.catch_up({"a": 50, "b": 300, "c": 10}, 0)
    assert shares.served(0) == {"a": 100, "b": 300, "c": 10}
