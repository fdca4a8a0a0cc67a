"""How much of the cache's disk a download must leave free."""

import os
import shutil
from pathlib import Path

SPARE_BYTES = 2**20  # for folders, locks and records
# By default the kubelet evicts pods when less than 10% of its own disk is free, or 15% of the images'.
FREE_SHARE = 0.2
# In a pod, the first is mounted from the kubelet's directory, and the second lies with the images.
ON_THE_NODES_DISKS = ("/etc/hosts", "/")
IN_A_POD = "KUBERNETES_SERVICE_HOST"  # The kubelet sets it in every container.


def to_leave_free(cache: Path) -> int:
    if _is_dedicated(cache):
        return SPARE_BYTES
    return max(int(shutil.disk_usage(cache).total * FREE_SHARE), SPARE_BYTES)


def _is_dedicated(cache: Path) -> bool:
    """Whether it is known to be no disk that the kubelet watches. A claim may be a directory on one."""
    if IN_A_POD not in os.environ:
        return False
    try:
        return not any(_on_one_disk(cache, Path(path)) for path in ON_THE_NODES_DISKS)
    except OSError:
        return False


def _on_one_disk(first: Path, second: Path) -> bool:
    """An overlay has a device number of its own, but reports the size of the disk beneath it."""
    same_device = first.stat().st_dev == second.stat().st_dev
    return same_device or shutil.disk_usage(first).total == shutil.disk_usage(second).total
