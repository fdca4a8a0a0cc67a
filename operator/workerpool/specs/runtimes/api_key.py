"""Where the key is that an engine asks its clients for."""

from workerpool.specs import flags
from workerpool.specs.settings import Settings
from workerpool.specs.worker import SecretRef


def secret(settings: Settings, variable: str = "", flag_name: str = "--api-key") -> SecretRef | None:
    """The Secret behind the flag's `$(VAR)`, or else behind the engine's own variable for its key."""
    flag = flags.last(settings, flag_name)
    reference = flag.value if flag else f"$({variable})"
    source = next((each.value_from for each in settings.env if f"$({each.name})" == reference), None) or {}
    match source.get("secretKeyRef"):
        case {"name": str(name), "key": str(key)}:
            return SecretRef(name, key, generated=False)
    return None
