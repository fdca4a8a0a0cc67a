"""Sets of a file's bytes, as sorted lists of `(start, end)` that do not touch. The end is not included."""

from collections.abc import Iterable, Iterator, Sequence

Span = tuple[int, int]


def joined(spans: Iterable[Span]) -> list[Span]:
    result: list[Span] = []
    for start, end in sorted(spans):
        if start >= end:
            continue
        if result and start <= result[-1][1]:
            result[-1] = (result[-1][0], max(end, result[-1][1]))
        else:
            result.append((start, end))
    return result


def without(spans: Sequence[Span], removed: Iterable[Span]) -> list[Span]:
    holes = joined(removed)
    result = []
    for start, end in spans:
        for hole_start, hole_end in holes:
            if hole_end <= start or hole_start >= end:
                continue
            if hole_start > start:
                result.append((start, hole_start))
            start = hole_end
        if start < end:
            result.append((start, end))
    return result


def common(first: Sequence[Span], second: Iterable[Span]) -> list[Span]:
    return without(first, without(first, second))


def size(spans: Iterable[Span]) -> int:
    return sum(end - start for start, end in spans)


def pieces(spans: Iterable[Span], most: int) -> Iterator[Span]:
    """Cuts the spans at each multiple of `most`."""
    for start, end in spans:
        while start < end:
            cut = min(end, (start // most + 1) * most)
            yield start, cut
            start = cut
