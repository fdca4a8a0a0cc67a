"""Shares a limit on requests in flight, or on their bytes, so that no model or key can use up another's room.

A request that an engine may have begun is never pushed out. So the last eighth of the limit is reserved instead, in
equal parts for each pair of a model and a key.
"""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from workerpool.endpoint.config import Config
from workerpool.endpoint.errors import Refusal

RESERVED = 1 / 8


class Owner(NamedTuple):
    model: str  # empty until the body has been read
    key: str


class Room:
    def __init__(self, config: Config, limit: int, unit: str) -> None:
        self._config = config
        self._limit = limit
        self._unit = unit
        self._total = 0
        self._taken: Counter[Owner] = Counter()

    @contextlib.contextmanager
    def claim(self, key: str) -> Iterator["Claim"]:
        claim = Claim(self, Owner("", key))
        try:
            yield claim
        finally:
            claim.release()

    def take(self, owner: Owner, amount: int) -> None:
        if self._total + amount > self._limit:
            raise Refusal(503, "overloaded", f"The endpoint already has {self._limit} {self._unit}.")
        if self._takes_from_others(owner, amount):
            message = f"The endpoint has nearly {self._limit} {self._unit}. The rest is kept for other models and keys."
            raise Refusal(503, "overloaded", message)
        self._total += amount
        self._taken[owner] += amount

    def give_back(self, owner: Owner, amount: int) -> None:
        self._total -= amount
        self._taken[owner] -= amount
        if not self._taken[owner]:
            del self._taken[owner]

    def _takes_from_others(self, owner: Owner, amount: int) -> bool:
        reserved = self._limit * RESERVED
        if self._total + amount <= self._limit - reserved:
            return False
        keys = len(self._config.client_keys or ()) or 1
        owners = len(self._config.models) * keys
        return owners > 1 and self._taken[owner] + amount > math.ceil(reserved / owners)


class Claim:
    """What one request has taken of a room."""

    def __init__(self, room: Room, owner: Owner) -> None:
        self._room = room
        self._owner = owner
        self._amount = 0

    def grow(self, amount: int) -> None:
        self._room.take(self._owner, amount)
        self._amount += amount

    def assign(self, model: str) -> None:
        amount = self._amount
        self.release()
        self._owner = Owner(model, self._owner.key)
        self.grow(amount)

    def release(self) -> None:
        self._room.give_back(self._owner, self._amount)
        self._amount = 0
