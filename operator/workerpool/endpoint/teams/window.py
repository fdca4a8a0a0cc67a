"""The tokens of one client's last minute. A request counts in the second in which it was let in."""

import math
from collections import Counter

WINDOW_SECONDS = 60


class Window:
    def __init__(self) -> None:
        self.by_second: Counter[int] = Counter()

    def add(self, second: int, tokens: int) -> None:
        self.by_second[second] += tokens

    def total(self, now: float) -> int:
        for second in [second for second in self.by_second if has_passed(second, now)]:
            del self.by_second[second]
        return max(0, self.by_second.total())

    def seconds_until(self, most_tokens: int, now: float) -> int:
        """How long it takes until no more than these are left, if none are added."""
        left = self.total(now)
        until = now
        for second in sorted(self.by_second):
            if left <= most_tokens:
                break
            left -= self.by_second[second]
            until = second + WINDOW_SECONDS
        return math.ceil(until - now)


def has_passed(second: int, now: float) -> bool:
    return now >= second + WINDOW_SECONDS
