"""The hub or the bucket, as a download that can do without it sees it."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from workerpool.weights.failure import DOWNLOAD_FAILED, DownloadError, quote
from workerpool.weights.fetch.arrival import Arrival, Verdict
from workerpool.weights.fetch.progress import ProgressReporter
from workerpool.weights.fetch.remote import File, RangesIgnored, Remote
from workerpool.weights.fetch.swarm import Swarm
from workerpool.weights.spans import Span

TRIES = 3  # in a row, during which no connection brings a byte
log = logging.getLogger(__name__)


class SourceReader:
    def __init__(self, remote: Remote, list_files: Callable[[], list[File]]) -> None:
        self.remote = remote
        self._asking = ThreadPoolExecutor(1)
        self._listed = self._asking.submit(list_files)
        self._has_sum: dict[File, Future[bool]] = {}
        self._chunks = 0

    @property
    def has_answered(self) -> bool:
        return self._listed.done() and not self._listed.exception()

    def listing(self, swarm: Swarm) -> list[File]:
        """The source's own or, if it fails or is silent, the copy that a peer has."""
        while True:
            swarm.neighbours()  # They are asked meanwhile.
            wait([self._listed], swarm.patience)
            if self.has_answered:
                return self._listed.result()

            failed = self._listed.done()
            files = swarm.listing()
            if files:
                cause = self._listed.exception() if failed else None
                log.warning("Going on without the source: %s", quote(cause) if cause else "it is silent")
                return files
            if failed:
                return self._listed.result()

    def may_lack_sum(self, file: File) -> bool:
        """It does not wait for the source, and is true until that has said otherwise."""
        if not self.has_answered:
            return True
        if file not in self._has_sum:
            self._has_sum[file] = self._asking.submit(self.remote.has_sum, file)
        answer = self._has_sum[file]
        return not answer.done() or bool(answer.exception()) or not answer.result()

    def copy(self, file: File, span: Span, write: Callable[[int, bytes], bool], wanted: Callable[[], bool]) -> None:
        """Goes on until the span is complete, or `write` or `wanted` says that no more is wanted."""
        self._require(file)
        position, end = span
        fruitless = 0
        while position < end and wanted():
            chunks_before, began_at = self._chunks, position
            try:
                for chunk in self.remote.read(file, position, end):
                    chunk = chunk[: end - position]
                    self._chunks += bool(chunk)
                    if not write(position, chunk):
                        return
                    position += len(chunk)
                if position == began_at:
                    raise EOFError(f"the server sent nothing of {file.name} from byte {position}")
            except RangesIgnored:
                return
            except Exception as error:
                fruitless = 0 if self._chunks > chunks_before else fruitless + 1
                if fruitless == TRIES or self._lasts(error):
                    raise
                if position == began_at:
                    time.sleep(max(fruitless, 1))
                    fruitless = 0 if self._chunks > chunks_before else fruitless

    def verdict(self, arrival: Arrival, progress: ProgressReporter) -> Verdict:
        file, sha256 = arrival.file, arrival.digest.hexdigest()
        if sha256 == arrival.accepted_before:
            return "right"
        had_answered = self.has_answered
        try:
            matches = self.remote.matches(file, arrival.path, sha256, progress)
        except Exception:
            if not arrival.unproven:
                raise
            matches = None  # The bucket cannot be asked, but a peer has asked it.

        if matches is None and not had_answered and not arrival.unproven and file.size:
            self._require(file)  # Only the source can say that it has no sum for what it has sent.
            return self.verdict(arrival, progress)
        if matches is None:
            return "no sum"
        return "right" if matches else "wrong"

    def _require(self, file: File) -> None:
        """Waits for the source's own listing, and raises what kept that from coming."""
        if file not in self._listed.result():
            cause = f"another node and the source disagree about {file.name}"
            raise DownloadError(DOWNLOAD_FAILED, f"{cause}; the next attempt goes by the source")

    def _lasts(self, error: Exception) -> bool:
        """Whether asking again at once cannot help."""
        if isinstance(error, DownloadError) or self.remote.explain(error):
            return True
        return isinstance(error, OSError) and bool(error.errno)
