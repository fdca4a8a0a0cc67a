"""Where the key is that an engine asks its clients for."""

from dataclasses import replace

from workerpool.api import names
from workerpool.api.pool import Pool
from workerpool.specs import flags
from workerpool.specs.group import Context, Launch, Program, SecretRef
from workerpool.specs.settings import Settings

GENERATED_VARIABLE = "WORKERPOOL_ENGINE_KEY"


def secret(settings: Settings, variable: str = "", flag_name: str = "--api-key") -> SecretRef | None:
    """The Secret behind the flag's `$(VAR)`, or else behind the engine's own variable for its key."""
    flag = flags.last(settings, flag_name)
    reference = flag.value if flag else f"$({variable})"
    source = next((each.value_from for each in settings.env if f"$({each.name})" == reference), None) or {}
    match source.get("secretKeyRef"):
        case {"name": str(name), "key": str(key)}:
            return SecretRef(name, key, generated=False)
    return None


def with_generated_key(pool: Pool, model_name: str, program: Program) -> Program:
    """Gives an engine whose /metrics needs a key the operator's own, since the user's may be in a file or a list."""
    if not (program.engine_api and program.engine_api.metrics.needs_key):
        return program
    key = SecretRef(names.owned(pool, model_name, "engine-key"))

    def launch(context: Context) -> Launch:
        plain = program.launch(context)
        return replace(plain, env={**plain.env, GENERATED_VARIABLE: key})

    return replace(program, launch=launch, secrets=[*program.secrets, key], api_key=key)
