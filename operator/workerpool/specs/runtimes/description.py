"""What the operator has to know about a runtime."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from workerpool.api.downloads import Files
from workerpool.api.endpoint_table import Wording
from workerpool.api.model import Engine, Model
from workerpool.specs.group import Managed, Program
from workerpool.specs.images import OfficialImages
from workerpool.specs.runtimes.weight_flags import WeightFlags
from workerpool.specs.settings import Settings

DEFAULT_ROUTER = "sglang"


@dataclass(frozen=True)
class Runtime:
    """A value of a model's `runtime`."""

    name: str
    program: Callable[[Model, Engine, Settings], Program]
    """Gives an engine group its command, ports, probes and gauges. It raises SpecError for what it cannot run."""
    managed: Managed
    """The flags and variables that the operator sets, and that users therefore may not."""
    default_router: str = DEFAULT_ROUTER
    """The kind of router for a model that names none. It may be `none`."""
    images: OfficialImages = field(default_factory=OfficialImages)
    default_kv_transfer: str | None = None
    """The `kvTransfer` of a prefill/decode model that names none."""
    pairs_compare_paths: bool = False
    """Whether its prefill and decode engines refuse each other if the text of their model's path differs."""
    key_flags: tuple[str, ...] = ()
    """The flags that make it ask its clients for an API key."""
    key_variables: tuple[str, ...] = ()
    """The variables that do so."""
    admin_key: tuple[str, str] | None = None
    """The variable and the flag for the key without which it takes no adapter and no weights, if it has such a key."""
    training_variables: Callable[[Engine, Settings], Mapping[str, object]] = lambda *_: {}
    """The variables without which it takes no weights from a trainer."""
    weight_files: Files = "safetensors"
    """Which of a repository's files it loads."""
    weight_flags: WeightFlags = field(default_factory=WeightFlags)
    """Which of its flags name a file, a layout or a version of the weights."""
    cache_variables: Mapping[str, str] = field(default_factory=dict)
    """The variables that say where it keeps what it compiles, each with a name for that folder."""
    ignores_adapter_at: tuple[str, ...] = ()
    """The ends of the paths at which it accepts an adapter's name, and answers with the base model."""
    asks_for_usage: bool = False
    """Whether it leaves the tokens out of a stream unless `stream_options.include_usage` is set."""
    salts_cache_at: tuple[str, ...] = ()
    """The paths at which it obeys `cache_salt`. No supported release may refuse the field there."""
    wording: Wording = field(default_factory=Wording)
    """How it words the errors that the endpoint does not pass on."""
