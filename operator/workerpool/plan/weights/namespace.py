"""A node's cache is divided by the UID of a namespace, so no pod that uses it is made before that is known."""

from collections.abc import Iterable
from dataclasses import replace

from workerpool.plan.core.observed.snapshot import Snapshot
from workerpool.plan.core.result import Result
from workerpool.plan.weights.requests import ReadNamespace
from workerpool.specs.group import GroupSpec


def with_namespace(snapshot: Snapshot) -> Snapshot:
    """The same snapshot, in which the options for pods have the namespace if that has been read."""
    namespace = snapshot.report(ReadNamespace())
    if not namespace:
        return snapshot
    options = snapshot.cluster.pod_options
    options = replace(options, downloader=replace(options.downloader, namespace=namespace))
    return replace(snapshot, cluster=replace(snapshot.cluster, pod_options=options))


def read_namespace(groups: Iterable[GroupSpec]) -> Result:
    if any(_uses_nodes(group) for group in groups):
        return Result(requests=[ReadNamespace()])
    return Result()


def awaits_namespace(group: GroupSpec, snapshot: Snapshot) -> bool:
    return _uses_nodes(group) and not snapshot.cluster.pod_options.downloader.namespace


def _uses_nodes(group: GroupSpec) -> bool:
    return bool(group.weights and not group.weights.settings.claim)
