"""What the operator needs in order to load adapters into a running engine."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from workerpool.api import names
from workerpool.api.model import Engine, Model
from workerpool.api.pool import Pool
from workerpool.specs import flags
from workerpool.specs.group import Context, Launch, Program, SecretRef
from workerpool.specs.runtimes import api_key, parallelism
from workerpool.specs.runtimes.description import Runtime
from workerpool.specs.settings import Settings


def problems(engine: Engine, settings: Settings, *sizes: Sequence[str]) -> Iterator[str]:
    """`sizes` are the flags that multiply the processes with a list of adapters, of which a call reaches only one."""
    for spellings in sizes:
        if (flag := flags.last(settings, *spellings)) and parallelism.size(engine, settings, spellings) != 1:
            yield (
                f"{flag.path}: with {flag.name} the engine cannot load adapters while it runs; "
                "use replicas for more engines, or remove the model's adapters"
            )


def key_problems(settings: Settings, variable: str = "", flag_name: str = "--api-key") -> Iterator[str]:
    flag = flags.last(settings, flag_name)
    if (flag or variable in settings.variable_names) and not api_key.secret(settings, variable, flag_name):
        yield (
            f"{flag.path if flag else f'{settings.path}.env'}: the operator needs the engine's API key to load "
            f"adapters; pass {flag_name} $(VAR), with VAR from a secretKeyRef in env"
        )


def from_args(model: Model, runtime: Runtime, settings: Settings) -> dict[str, str]:
    """For each adapter that `args` have the engine load when it starts: what the engine is sent as `model`."""
    known, base = runtime.weight_flags, model.served_name or model.name
    flag = flags.last(settings, known.adapters)
    found = [_name(value, known.adapter_name) for value in flag.values] if flag else []
    return {name: known.adapter_model.format(base=base, adapter=name) for name in found if name and "$(" not in name}


def _name(value: str, key: str) -> str:
    """Of `name=path`, of JSON, or of a path alone. It is empty for JSON that the engine will refuse."""
    if not value.lstrip().startswith("{"):
        return value.partition("=")[0].strip()
    try:
        return str(json.loads(value)[key])
    except (ValueError, KeyError, RecursionError):
        return ""


def with_admin_key(pool: Pool, runtime: Runtime, settings: Settings, program: Program) -> Program:
    """The key is the user's, if a trainer needs it too, and otherwise one that the operator generates."""
    if not (runtime.admin_key and program.engine_api):
        return program
    variable = runtime.admin_key[0]
    key = api_key.secret(settings, *runtime.admin_key) or SecretRef(names.owned(pool, "admin-key"))
    told = replace(program, engine_api=replace(program.engine_api, admin_key=(key.name, key.key)))

    def launch(context: Context) -> Launch:
        plain = program.launch(context)
        return replace(plain, env={**plain.env, variable: key})

    return replace(told, launch=launch, secrets=[*program.secrets, key]) if key.generated else told
