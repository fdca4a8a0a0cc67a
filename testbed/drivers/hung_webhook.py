"""An admission webhook that does not answer."""

import contextlib
import threading
from collections.abc import Iterator

from testbed.cluster.base import Cluster
from testbed.cluster.client import Object
from testbed.drivers.pod_webhook import pod_webhook


@contextlib.contextmanager
def hung_webhook(cluster: Cluster, group: str) -> Iterator[list[str]]:
    """Holds the creation of this group's pods until the block ends. Yields the names of the pods asked about."""
    held, released = list[str](), threading.Event()

    def hold(request: Object) -> None:
        if not request["dryRun"]:
            held.append(request["name"])
            released.wait()

    with pod_webhook(cluster, group, hold):
        try:
            yield held
        finally:
            released.set()
