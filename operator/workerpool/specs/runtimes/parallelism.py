"""How an engine's GPUs are divided, between what `args` say and what is left for tensor parallelism."""

import math
from collections.abc import Sequence

from workerpool.api.model import Engine
from workerpool.specs import flags
from workerpool.specs.settings import Settings


def ranks(engine: Engine) -> int:
    """An engine without GPUs has one rank on each node."""
    return max(engine.gpus, 1) * engine.nodes


def size(engine: Engine, settings: Settings, spellings: Sequence[str], default: int = 1) -> int | None:
    """What `args` give one kind of parallelism: the default if nothing, None if it is known only in the pod."""
    flag = flags.last(settings, *spellings)
    value = flag.value.replace("$(cell.size)", str(engine.nodes)) if flag else str(default)
    return max(int(value), 1) if value.isdecimal() and len(value) < 10 else None


def is_given(engine: Engine, settings: Settings, spellings: Sequence[str]) -> bool:
    """Whether `args` give a number that is sure to count."""
    if has_hidden_flags(settings) or not flags.last(settings, *spellings):
        return False
    return size(engine, settings, spellings) is not None


def has_hidden_flags(settings: Settings) -> bool:
    """Whether a command, a template or a file may give the engine other flags than `args` show."""
    if settings.group.command or settings.main_container.keys() & {"command", "args"}:
        return True
    return any(flag.name in ("--config", "--extra-llm-api-options") for flag in flags.given(settings))


def tensor_flag(engine: Engine, settings: Settings, tensor: Sequence[str], *others: Sequence[str]) -> list[object]:
    """Tensor parallelism takes the ranks that the other kinds leave."""
    if flags.last(settings, *tensor):
        return []
    taken = math.prod(size(engine, settings, spellings) or 0 for spellings in others)
    if not taken or ranks(engine) % taken or ranks(engine) == taken > 1:
        return []
    return [tensor[0], ranks(engine) // taken]
