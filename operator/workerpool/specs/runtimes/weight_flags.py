"""What a runtime's flags say about the weights."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from workerpool.api.downloads import Layout
from workerpool.specs.settings import Settings

READ_ONLY = "it writes to the model's folder, which is read-only; remove it"


@dataclass(frozen=True)
class WeightFlags:
    layout: Callable[[str, Settings], Layout] = lambda _path, _settings: "usual"
    """The copy of the weights that it reads, given the model's path as the engine sees it."""
    files: Sequence[str] = ()
    """The flags whose values name files, folders or repositories."""
    file_variables: str | None = None
    """The beginning of the names of variables that stand for flags."""
    revisions: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The flags that it ignores for a folder, each with the flags that would give it another repository to apply to."""
    refused: Mapping[str, str] = field(default_factory=dict)
    """What cannot work with cached weights, as `--flag`, `--flag=value` or `--flag=` for no value, with the advice."""
    adapters: str = ""
    """The flag for adapters that it loads when it starts."""
    adapter_name: str = "name"
    """The key of an adapter's name, where that flag's value is JSON."""
    adapter_model: str = "{adapter}"
    """What a request's `model` is for one of them, as a format with `base` and `adapter`."""
