"""Whose turn it is while engines are full: by priority, and then whoever has lately been served least."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from functools import partial

from workerpool.endpoint.choosing.fading import Fading

# A newcomer with a backlog has the engines to itself for this long before it is level with the others.
HALF_LIFE_SECONDS = 15
COMPLETION_WEIGHT = 2  # A token costs an engine more to write than to read.
# A client goes first once it has been passed over this many times for each client that waits.
STARVING_TURNS = 8
PRIORITIES = {"High": 1, "Normal": 2, "Low": 3}
STARVING = 0


def cost(prompt_tokens: float, completion_tokens: float) -> float:
    return prompt_tokens + COMPLETION_WEIGHT * completion_tokens


class Shares:
    """Of one model's engines. Every replica is told of every turn, so all come to the same order."""

    def __init__(self) -> None:
        self.priorities: Mapping[str, str] = {}
        self._served: defaultdict[str, Fading] = defaultdict(partial(Fading, HALF_LIFE_SECONDS))
        self._passed_over: Counter[str] = Counter()

    def rank(self, client: str, clients_waiting: int, now: float) -> tuple[int, float]:
        """The lowest goes first."""
        served = self._served[client].at(now)
        if self._passed_over[client] >= STARVING_TURNS * clients_waiting:
            return STARVING, served
        return PRIORITIES[self.priorities.get(client, "Normal")], served

    def took_turn(self, client: str, waiting: Collection[str]) -> None:
        self._passed_over = Counter({other: self._passed_over[other] + 1 for other in waiting if other != client})

    def charge(self, client: str, amount: float, now: float) -> None:
        self._served[client].add(amount, now)

    def served(self, now: float) -> dict[str, float]:
        return {client: served.at(now) for client, served in self._served.items()}

    def catch_up(self, served: Mapping[str, float], now: float) -> None:
        """Takes over what another replica has counted, where that is more."""
        for client, amount in served.items():
            self.charge(client, max(0, amount - self._served[client].at(now)), now)
