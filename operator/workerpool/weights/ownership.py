"""Gives a namespace its own folder in a node's cache, which no other user of the node can enter.

The folder is named by the namespace's UID. Earlier releases named it by the namespace's name, and their pods may still
mount that path. So such a folder is never moved: the one for the UID is then a link to it.
"""

import contextlib
import logging
import stat
from pathlib import Path

from workerpool.api.downloads import BY_UID, Namespace
from workerpool.weights.cache import STATE, entries

log = logging.getLogger(__name__)


def claim_folder(cache: Path, name: str, namespace: Namespace) -> None:
    """Pods may do this at the same time. The first to make the link or the folder decides."""
    own = cache / namespace.folder
    own.parent.mkdir(exist_ok=True)
    if own.is_symlink() and not own.exists():  # Someone has removed what it led to.
        own.unlink(missing_ok=True)

    mode = _private_mode(cache)
    with contextlib.suppress(FileExistsError):
        if not own.exists() and _may_take_over(cache, name, namespace):
            own.symlink_to(Path("..", name))
            log.info("The entries in %s now belong to the namespace with the UID %s", cache / name, namespace.uid)
        else:
            own.mkdir(mode)

    # Also those of namespaces that start no pod here any more. The kubelet mounts an entry past these folders.
    for folder in {own, *(cache / entry.namespace for entry in entries(cache))}:
        with contextlib.suppress(PermissionError):  # It is another user's.
            folder.chmod(mode)


def _may_take_over(cache: Path, name: str, namespace: Namespace) -> bool:
    """Only if all of it is younger than the namespace, and so cannot be left from an earlier one of that name."""
    named = cache / name
    if namespace.created is None or not (named / STATE).is_dir():
        return False
    if any(link.resolve() == named.resolve() for link in (cache / BY_UID).iterdir() if link.name != namespace.uid):
        return False

    # An entry's state was last changed by its download, or else when it was made. Using it changes only a lock.
    for folder in (named, named / STATE, *named.glob(f"{STATE}/*/*")):
        with contextlib.suppress(FileNotFoundError):  # It has been evicted meanwhile.
            if folder.stat().st_mtime < namespace.created:
                return False
    return True


def _private_mode(cache: Path) -> int:
    """A group that may write to the cache's own folder, as for containers that are not root, stays let in."""
    if cache.stat().st_mode & stat.S_IWGRP:
        return 0o770 | cache.stat().st_mode & stat.S_ISGID
    return 0o700
