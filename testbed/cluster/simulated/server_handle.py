"""A test's handle on the router, engine, Ray head or endpoint of one simulated pod."""

import dataclasses
import json
import urllib.request
from typing import Any

from testbed.cluster.client import Object
from testbed.cluster.simulated.behaviour import Behaviour


def control(url: str, **changes: object) -> Object:
    """Call the stand-in kubelet, which has made the changes by the time that it answers."""
    with urllib.request.urlopen(url, json.dumps(changes).encode(), timeout=30) as response:
        answer: Object = json.load(response)
    return answer


class ServerHandle:
    """It stays with one pod, by UID. Its calls raise OSError once that pod's container has stopped."""

    def __init__(self, control_url: str) -> None:
        self._control_url = control_url
        self.url = "http://{}:{}".format(*control(control_url)["address"])

    def set(self, **behaviour: Any) -> None:
        """Change the given fields of `Behaviour`."""
        dataclasses.replace(Behaviour(), **behaviour)  # A misspelt field raises here, in the test.
        control(self._control_url, **behaviour)

    def engines(self) -> frozenset[str]:
        """The URLs that a router lists. They can be read even while it is unreachable."""
        return frozenset(control(self._control_url)["engines"])

    def adapters(self) -> dict[str, str]:
        """The adapters that an engine has, each with its path."""
        return dict(control(self._control_url)["adapters"])

    def jobs(self) -> list[str]:
        """The names of the jobs that a Ray head has been sent."""
        return list(control(self._control_url)["jobs"])

    def table(self) -> Object:
        """The last routing table that a replica of an endpoint was sent."""
        return dict(control(self._control_url)["table"])

    def calls(self) -> int:
        """How many requests the pod has had."""
        return int(control(self._control_url)["calls"])
