"""Why a download failed, in the words of the pool's `Stalled` condition."""

import errno
import os
import re

NOT_FOUND = "WeightsNotFound"
GATED = "WeightsGated"
UNAUTHORIZED = "WeightsUnauthorized"
DISK_FULL = "WeightsDiskFull"
CHANGED = "WeightsChanged"
INCOMPLETE = "WeightsIncomplete"
DOWNLOAD_FAILED = "WeightsDownloadFailed"

SECRET = "the Secret that weights.secret names"
MORE_DISK = "free some space, or set weights.claim to a larger volume"
FINISH_UPLOAD = "finish the upload, which is then found by itself, or correct path"
CHECK_NETWORK = f"check that pods can reach it, or set a mirror or a proxy in {SECRET}"
MAX_QUOTED = 300
_SECRET_VARIABLE = re.compile(r"TOKEN|SECRET|PASSWORD|KEY")
_USER_OR_QUERY = re.compile(r"(?<=://)[^/\s]*@|\?[^\s'\"]+")


class DownloadError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason, self.message = reason, message


def explain(error: Exception) -> DownloadError:
    """For any error that no client's own code has explained."""
    if isinstance(error, DownloadError):
        return error
    number = error.errno if isinstance(error, OSError) else None
    if number in (errno.ENOSPC, errno.EDQUOT):
        return DownloadError(DISK_FULL, f"the cache's disk is full; {MORE_DISK}")
    if number == errno.ENOENT:
        fix = f"delete this pod if the cache was removed under it, or correct the paths in {SECRET}"
        return DownloadError(DOWNLOAD_FAILED, f"a file is missing ({quote(error)}); {fix}")
    if number in (errno.EACCES, errno.EPERM, errno.EROFS):
        fix = "make the volume writable for that user, such as with securityContext.fsGroup in podTemplate"
        return DownloadError(DOWNLOAD_FAILED, f"user {os.geteuid()} cannot write to the cache ({quote(error)}); {fix}")
    return DownloadError(DOWNLOAD_FAILED, f"the download failed ({quote(error)}); {CHECK_NETWORK}")


def quote(error: BaseException) -> str:
    """A library's words without credentials, which it may repeat from a header, a proxy's address or a signed URL."""
    text = f"{type(error).__name__}: {error}"
    for name, value in os.environ.items():
        if _SECRET_VARIABLE.search(name.upper()):
            for word in value.split():
                text = text.replace(word, "***") if len(word) >= 4 else text
    return " ".join(_USER_OR_QUERY.sub("", text).split())[:MAX_QUOTED]


def amount(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} TiB"
