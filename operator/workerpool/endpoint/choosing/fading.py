"""A sum in which the past counts less and less."""

import math


class Fading:
    __slots__ = ("_half_life", "_since", "_value")

    def __init__(self, half_life: float) -> None:
        self._half_life = half_life
        self._value = 0.0
        self._since = -math.inf

    def at(self, now: float) -> float:
        return self._value * math.exp2((self._since - now) / self._half_life)

    def per_second(self, now: float) -> float:
        return self.at(now) * math.log(2) / self._half_life

    def add(self, amount: float, now: float) -> None:
        self._value = max(0.0, self.at(now) + amount)
        self._since = now
