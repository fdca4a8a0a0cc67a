"""Reads the user's `args` as argparse will, which takes any unambiguous prefix for the whole flag."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, takewhile

from workerpool.specs.group import Managed
from workerpool.specs.settings import Settings


@dataclass(frozen=True)
class Flag:
    path: str  # of the `args` that hold it
    name: str
    values: tuple[str, ...]  # all that stands before the next flag

    @property
    def value(self) -> str:
        return self.values[0] if self.values else ""

    def means(self, *spellings: str) -> bool:
        abbreviates = self.name.startswith("--") and len(self.name) > len("--x")
        return any(self.name == whole or (abbreviates and whole.startswith(self.name)) for whole in spellings)


def given(settings: Settings) -> Iterator[Flag]:
    for path, layer in settings.container_layers:
        for at, argument in enumerate(layer.args):
            name, equals, joined = argument.partition("=")
            if name.startswith("-"):
                following = takewhile(lambda word: not word.startswith("-"), islice(layer.args, at + 1, None))
                yield Flag(f"{path}.args", name.replace("_", "-"), (joined,) if equals else tuple(following))


def last(settings: Settings, *spellings: str) -> Flag | None:
    """The occurrence that counts."""
    return next((flag for flag in reversed(list(given(settings))) if flag.means(*spellings)), None)


def value(settings: Settings, name: str, default: str) -> str:
    flag = last(settings, name)
    return flag.value if flag else default


def unless_given(settings: Settings, name: str, *values: object) -> list[object]:
    """A flag of ours that the user may overrule."""
    return [] if last(settings, name) else [name, *values]


def abbreviations(settings: Settings, managed: Managed) -> Iterator[str]:
    """Problems with managed flags in disguise. Whole spellings are refused for every group, and by the CRD."""
    for flag in given(settings):
        whole = next((name for name in managed.flags if flag.means(name)), None)
        if whole and flag.name not in managed.flags:
            yield f"{flag.path}: {flag.name} is short for {whole}, which is set by the operator; {managed.flags[whole]}"
