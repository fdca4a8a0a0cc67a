"""Which weight version a model's engines should have. A version is any text that the trainer chooses."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

INITIAL = ""  # the version of the weights that an engine starts with


class Versions(NamedTuple):
    """Each is None while it is unknown."""

    latest: str | None = None
    previous: str | None = None  # An update reaches one engine after another, so for a moment some still have this.


def follow(known: Versions, reported: Sequence[str]) -> Versions:
    """`reported` are the versions of the engines that serve."""
    new = [version for version in reported if version not in known]
    if not new:
        return known
    newest = _newest(new)
    if newest == INITIAL and known.latest is not None:
        return known
    return Versions(newest, known.latest)


def without_peers(known: Versions, reported: Sequence[str]) -> Versions:
    """When no engine serves, those that wait set the version, unless theirs is known to be an earlier one."""
    return follow(known, [version for version in reported if not _is_before(version, known.latest)])


def _newest(versions: Sequence[str]) -> str:
    trained = [version for version in versions if version != INITIAL]
    if not trained:
        return INITIAL
    if all(version.isdecimal() for version in trained):
        return max(trained, key=_as_number)
    [(commonest, _)] = Counter(trained).most_common(1)
    return commonest


def _is_before(version: str, other: str | None) -> bool:
    if version == INITIAL:
        return True
    if not other or not (version.isdecimal() and other.isdecimal()):
        return False
    return _as_number(version) < _as_number(other)


def _as_number(digits: str) -> tuple[int, str]:
    """Sorts as `int` would, which refuses very long text."""
    significant = digits.lstrip("0")
    return len(significant), significant
