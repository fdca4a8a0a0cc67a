"""The other pools' jobs, as their statuses describe them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workerpool.api.status import Placement, seconds

WITHOUT_ROOM = ("Waiting", "Requesting")
TAKING_ROOM = ("Claiming", "Placing")


@dataclass(frozen=True)
class Rivals:
    own: Placement
    others: Mapping[str, Placement]  # by the UID of their pools

    @property
    def competing(self) -> dict[str, Placement]:
        """Those that ask for a device that this job does too. Jobs without devices compete with each other."""
        devices = set(self.own.devices)
        found = {}
        for uid, other in self.others.items():
            if devices.intersection(other.devices) or not (devices or other.devices):
                found[uid] = other
        return found

    @property
    def giving_way(self) -> list[str]:
        """The UIDs of those that delete their pods as soon as this job claims room."""
        return [uid for uid, other in self.competing.items() if other.state in WITHOUT_ROOM]

    @property
    def claimants(self) -> dict[str, Placement]:
        """Those whose claims bind this job. A claim that is only announced yields to a job that has waited longer."""
        if self.own.state == "Placing":  # Both were counted when the later one began, if on other nodes than they got.
            return {}
        binding = {}
        for uid, other in self.others.items():
            if other.state != "Claiming" or _seniority(other) < _seniority(self.own):
                binding[uid] = other
        return binding

    @property
    def holders(self) -> list[Placement]:
        return [other for other in self.competing.values() if other.claims]

    def one_has_waited_longer(self) -> bool:
        return any(_seniority(other) < _seniority(self.own) for other in self._in(WITHOUT_ROOM))

    def taking_room(self, after: float) -> list[Placement]:
        """Those that began to after this time. One that has been at it for longer is not waited for."""
        return [other for other in self._in(TAKING_ROOM) if seconds(other.since) > after]

    def requesting(self) -> list[Placement]:
        """Those that ask for nodes, and began to before this job did."""
        found = self._in(["Requesting"])
        if self.own.state != "Requesting":
            return found
        return [other for other in found if (other.since, other.pool) < (self.own.since, self.own.pool)]

    def wanting_a_turn(self, now: float) -> list[Placement]:
        return [other for other in self._in(["Waiting"]) if not other.not_before or now >= seconds(other.not_before)]

    def ahead_in_line(self, now: float) -> list[Placement]:
        return [other for other in self.wanting_a_turn(now) if _place_in_line(other) < _place_in_line(self.own)]

    def _in(self, states: Sequence[str]) -> list[Placement]:
        return [other for other in self.competing.values() if other.state in states]


def _seniority(placement: Placement) -> tuple[str, str]:
    return placement.wait_start_time or placement.since, placement.pool


def _place_in_line(placement: Placement) -> tuple[str, str]:
    """A job that has had a turn at asking for nodes goes to the end."""
    return placement.not_before or placement.wait_start_time or placement.since, placement.pool
