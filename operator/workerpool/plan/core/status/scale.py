"""The count and the selector that the `scale` subresource shows to an HPA."""

from workerpool.api import names
from workerpool.plan.core.desired import Desired
from workerpool.plan.core.observed.cells import Cells, staying


def replicas(desired: Desired, cells: Cells) -> int:
    """How many whole multiples exist of every group that `spec.replicas` multiplies."""
    if desired.stopped:
        return 0

    multiples = []
    for name, per_replica in _cells_per_replica(desired).items():
        multiples.append(len(staying(cells, name)) // per_replica)
    return min(multiples, default=desired.blueprint.spec.replicas)


def selector(desired: Desired) -> str:
    """Matches one leader for each of the pool's replicas, since an HPA multiplies by the number of pods that match."""
    groups = desired.blueprint.groups
    engines = [group.name for group in groups.values() if group.policy.is_engine]
    candidates = engines or list(groups)
    name, per_replica = next(iter(_cells_per_replica(desired).items()), (None, 1))

    terms = [f"{names.POOL}={desired.blueprint.pool.name}"]
    if name and candidates != [name]:
        terms.append(f"{names.GROUP_NAME}={name}")
    elif engines:
        terms.append(f"{names.COMPONENT}=engine")

    if name and per_replica > 1:
        first_cells = range(0, max(1, groups[name].cells), per_replica)
        listed = ",".join(str(index) for index in first_cells)
        terms.append(f"{names.CELL} in ({listed})")

    terms.append(f"{names.WORKER}=0")
    return ",".join(terms)


def _cells_per_replica(desired: Desired) -> dict[str, int]:
    """The groups that `spec.replicas` multiplies, engines first, each with its own `replicas`."""
    counts = {}
    for group in desired.blueprint.groups.values():
        if group.track != "stable" or not group.scales_with_pool:
            continue
        per_replica = getattr(group.settings.group, "replicas", 1)
        if per_replica:
            counts[group.name] = per_replica
    return counts
