"""What an engine's `args` ask of weights that come from the cache. The engine sees only a read-only folder."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from workerpool.specs.runtimes.description import Runtime
from workerpool.specs.settings import Settings


def named(runtime: Runtime, settings: Settings, mounts: Sequence[str]) -> tuple[str, ...]:
    """The files and folders under the model's mounts that any flag names, also within a list or in JSON."""
    found: set[str] = set()
    for _, text in texts(runtime, settings):
        found.update(names_under(mounts, text))
    return tuple(sorted(name for name in found if not is_outside(name)))


def is_outside(name: str) -> bool:
    return name.split("/")[0] == ".."


def texts(runtime: Runtime, settings: Settings) -> Iterator[tuple[str, str]]:
    prefix = runtime.weight_flags.file_variables
    for path, layer in settings.container_layers:
        yield from ((f"{path}.args", argument) for argument in layer.args)
    for variable in settings.env:
        if prefix and variable.name.startswith(prefix):
            yield f"{settings.path}.env", variable.value or ""


def names_under(mounts: Sequence[str], text: str) -> Iterator[str]:
    for mount in mounts:
        for written in re.findall(rf"{re.escape(mount)}/+([^\"',:\n]+)", text):
            # What a variable will stand for is not known, so the whole folder that holds it is taken.
            known = written.partition("$(")[0].rpartition("/")[0] if "$(" in written else written.strip()
            if (name := posixpath.normpath(known)) != ".":
                yield name
