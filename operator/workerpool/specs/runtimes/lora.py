"""What keeps the operator from loading adapters into a running engine."""

from collections.abc import Iterator, Sequence

from workerpool.api.model import Engine
from workerpool.specs import flags
from workerpool.specs.runtimes import api_key, parallelism
from workerpool.specs.settings import Settings


def problems(engine: Engine, settings: Settings, *sizes: Sequence[str], key_variable: str = "") -> Iterator[str]:
    """`sizes` are the flags that multiply the processes with a list of adapters, of which a call reaches only one."""
    for spellings in sizes:
        if (flag := flags.last(settings, *spellings)) and parallelism.size(engine, settings, spellings) != 1:
            yield (
                f"{flag.path}: with {flag.name} the engine cannot load adapters while it runs; "
                "use replicas for more engines, or remove the model's adapters"
            )
    flag = flags.last(settings, "--api-key")
    if (flag or key_variable in settings.variable_names) and not api_key.secret(settings, key_variable):
        yield (
            f"{flag.path if flag else f'{settings.path}.env'}: the operator needs the engine's API key to load "
            "adapters; pass --api-key $(VAR), with VAR from a secretKeyRef in env"
        )
