"""Reads an engine's metrics. The operator and the endpoint both do, and must agree on what they say."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

SAMPLE = re.compile(r"([\w:]+)(\{.*\})? +(\S+)(?: +\d+)? *")
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


@dataclass(frozen=True)
class Series:
    """The sum of a metric's series, or of those whose labels hold this text."""

    metric: str
    labels: str = ""
    parts: tuple[str, ...] | None = None
    """If its series overlap, the labels that tell separate parts of the engine. Each part's largest value counts."""
    overcounts_by: int = 0
    """What to take off a gauge that still counts the request whose end had it written."""


Sum = tuple[Series, ...]


def series(*metrics: str) -> Sum:
    return tuple(Series(metric) for metric in metrics)


class Samples:
    """Some metrics of one reading. An engine has a thousand lines there, and only the wanted ones are parsed."""

    def __init__(self, text: str, wanted: Iterable[Series]) -> None:
        """Raises ValueError if a wanted line is not in Prometheus' format."""
        beginnings = tuple({each.metric + following for each in wanted for following in "{ "})
        self._by_metric: dict[str, list[tuple[str, float]]] = {}
        for line in text.split("\n"):
            if line.startswith(beginnings):
                metric, labels, value = _sample(line)
                self._by_metric.setdefault(metric, []).append((labels, value))

    def has(self, wanted: Iterable[Series]) -> bool:
        return any(each.metric in self._by_metric for each in wanted)

    def total(self, wanted: Iterable[Series]) -> float:
        total = 0.0
        for each in wanted:
            total += max(self._value(each) - each.overcounts_by, 0)
        return total

    def _value(self, wanted: Series) -> float:
        found = [sample for sample in self._by_metric.get(wanted.metric, ()) if wanted.labels in sample[0]]
        if wanted.parts is None:
            return sum(value for _, value in found)

        largest: dict[tuple[str | None, ...], float] = {}
        for labels, value in found:
            part = tuple(map(dict(LABEL.findall(labels)).get, wanted.parts))
            largest[part] = max(value, largest.get(part, value))
        return sum(largest.values())


def _sample(line: str) -> tuple[str, str, float]:
    try:
        if (match := SAMPLE.fullmatch(line)) and math.isfinite(value := float(match[3])):
            return match[1], match[2] or "", value
    except ValueError:
        pass
    raise ValueError(f"its metrics are not in Prometheus' format: {line[:100]!r}")
