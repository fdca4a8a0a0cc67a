"""How long to wait before trying again. Every retry in the operator takes its delay from here."""

import time
from dataclasses import dataclass

from workerpool.kube.client import ApiError

LONGEST_DELAY_SECONDS = 30
REPORT_AFTER_SECONDS = 10


@dataclass
class Backoff:
    """Counts the failures in a row of one thing, and doubles the delay with each."""

    first_delay: float = 0.1
    failures: int = 0
    failing_since: float = 0

    def after(self, error: BaseException | None = None) -> float:
        """Counts a failure and returns the seconds to wait, which are never fewer than a `Retry-After` asked for."""
        if not self.failures:
            self.failing_since = time.monotonic()
        delay: float = min(self.first_delay * 2 ** min(self.failures, 20), LONGEST_DELAY_SECONDS)
        self.failures += 1
        if isinstance(error, ApiError):
            return max(delay, error.retry_after)
        return delay

    def reset(self) -> None:
        self.failures = 0

    @property
    def worth_reporting(self) -> bool:
        """A brief failure stays out of status, where `Stalled` would fail a GitOps sync."""
        return bool(self.failures) and time.monotonic() - self.failing_since >= REPORT_AFTER_SECONDS
