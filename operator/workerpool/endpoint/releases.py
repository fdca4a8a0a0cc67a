"""The releases that the table has canaries for: which requests go to the canary, and each revision's results."""

import math
import random
from collections import defaultdict

from workerpool.api.endpoint_table import Comparison, Table
from workerpool.endpoint.results import Tally


class Split:
    """Picks one request in every 1 / share, so the share is exact to one request.

    Which one is left to chance. A fixed rhythm could fall in with a client's, and give the canary only long prompts.
    """

    def __init__(self) -> None:
        self._owed, self._next = 0.0, random.random()

    def picks(self, share: float) -> bool:
        self._owed += share
        if not share or self._owed <= self._next:
            return False
        self._next = math.floor(self._next) + 1 + random.random()
        return True


class Release:
    def __init__(self) -> None:
        self.stable, self.canary = Tally(), Tally()
        self.stable_probes, self.canary_probes = Tally(), Tally()
        self.splits: defaultdict[str, Split] = defaultdict(Split)  # by served name


class Releases:
    def __init__(self) -> None:
        self._releases: dict[str, Release] = {}

    def follow(self, table: Table) -> None:
        names = {route.canary.release for route in table.routes.values() if route.canary}
        self._releases = {name: self._releases.get(name) or Release() for name in names}

    def __getitem__(self, name: str) -> Release:
        return self._releases[name]

    def report(self) -> dict[str, Comparison]:
        return {
            name: Comparison(
                stable=release.stable.results(),
                canary=release.canary.results(),
                stable_probes=release.stable_probes.results(),
                canary_probes=release.canary_probes.results(),
            )
            for name, release in self._releases.items()
        }
