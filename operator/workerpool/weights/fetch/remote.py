"""What a download needs of a hub or a bucket."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from workerpool.api.downloads import Location
from workerpool.weights.failure import DownloadError
from workerpool.weights.fetch.progress import ProgressReporter

CONNECTIONS = 16  # to the source, and as many again to peers
CHUNK_BYTES = 256 * 1024
SOCKET_SECONDS = 30  # A connection that is silent for so long is opened again, before the download counts as stalled.


class File(NamedTuple):
    name: str  # relative to the path's folder
    size: int
    tag: str  # the server's name for its content


class RangesIgnored(Exception):
    """The server has begun to send a whole file, so from now on each file is read in one go."""


class Remote(Protocol):
    takes_ranges: bool

    def list(self, revision: str) -> list[File]:
        """All files under the path's folder, at that revision or, if it is empty, as they are now."""

    def revision(self, chosen: Sequence[File]) -> str:
        """That of the last listing, of which these files are taken."""

    def check_settled(self, chosen: Sequence[File]) -> None:
        """Raises DownloadError if more of the model is arriving. It may wait for some seconds to find out."""

    def check_access(self, file: File) -> None:
        """Both kinds of server may list files that they refuse to send."""

    def read(self, file: File, start: int, end: int) -> Iterator[bytes]:
        """That part of the file. It may end early."""

    def has_sum(self, file: File) -> bool:
        """Whether `matches` will have a checksum to go by."""

    def matches(self, file: File, path: Path, sha256: str, progress: ProgressReporter) -> bool | None:
        """Whether the copy has the server's checksum. None if there is none to go by."""

    def explain(self, error: Exception) -> DownloadError | None:
        """None for an error that may be gone at the next try."""


def prefix(location: Location) -> str:
    """The path's folder, with a slash at its end unless it is the top."""
    folder = location.inside.removesuffix(location.file).rstrip("/")
    return f"{folder}/" if folder else ""
