"""A model's `path` on a command line, where the kubelet expands `$(VAR)`."""

import re
from collections.abc import Iterator

from workerpool.specs.group import verbatim
from workerpool.specs.settings import Settings

REFERENCE = re.compile(r"(\$\([A-Za-z_]\w*\))")
SHELL_REFERENCE = re.compile(r"\$\{?([A-Za-z_]\w*)\}?")


def argument(path: str, settings: Settings) -> str:
    """A reference to a variable that the container has is left for the kubelet. All else stays text."""
    return "".join(part if _is_set(part, settings) else verbatim(part) for part in REFERENCE.split(path))


def problems(path: str, settings: Settings) -> Iterator[str]:
    if (start := REFERENCE.match(path)) and not _is_set(start[0], settings):
        yield f"{settings.path}.env: the model's path begins with {start[0]}, which is not set here; set it"
    elif (start := SHELL_REFERENCE.match(path)) and _is_set(reference := f"$({start[1]})", settings):
        yield f"{settings.path}: no shell will expand {start[0]} in the model's path; write {reference}"


def _is_set(text: str, settings: Settings) -> bool:
    """What `envFrom` holds cannot be known here, so with it every variable may be set."""
    named = text[2:-1] in settings.variable_names or "envFrom" in settings.main_container
    return named and REFERENCE.fullmatch(text) is not None
