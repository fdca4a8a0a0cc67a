"""What sglang-router and vllm-router have in common, since the second is a fork of the first."""

import difflib
import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from workerpool.api.model import Model
from workerpool.api.schema import Json
from workerpool.specs import flags
from workerpool.specs.routers.description import Call, ListedEngine
from workerpool.specs.settings import Settings
from workerpool.specs.worker import Upstream

NEEDS_TWO_ENGINES = "power_of_two"
LIST_ENGINES = Call("GET", "/workers")
USUAL_PORTS = {30000: "http", 29000: "metrics"}


def add(engine: Upstream) -> Call:
    role = {"worker_type": engine.role, "bootstrap_port": engine.bootstrap_port}
    optional = {"model_id": engine.served_name, "api_key": engine.key}  # The router's /v1/models lists the first.
    known = {name: value for name, value in optional.items() if value}
    return Call("POST", "/workers", {"url": engine.url, **known, **(role if engine.role != "regular" else {})})


def engine_url(entry: Json) -> str:
    """A router that balances over data-parallel ranks lists an engine once for each of them, as `URL@rank`."""
    return re.sub(r"@[0-9]+$", "", entry["url"])


def remove(engine: ListedEngine) -> Call:
    return Call("DELETE", f"/workers/{quote(engine.id, safe='')}")


def chosen_policies(model: Model, settings: Settings) -> list[tuple[str, str | None]]:
    """Each with its place in the spec."""
    by_role = [(f.path, f.value) for f in flags.given(settings) if f.means("--prefill-policy", "--decode-policy")]
    return [(f"{settings.path}.policy", model.router.policy), *by_role]


def policy_problems(model: Model, settings: Settings, known: Sequence[str]) -> Iterator[str]:
    yield from _unknown_policy(model, settings, known)
    for path, policy in chosen_policies(model, settings):
        if policy == NEEDS_TWO_ENGINES:
            yield f"{path}: with {policy} the router cannot start until it has two engines; use cache_aware instead"


def _unknown_policy(model: Model, settings: Settings, known: Sequence[str]) -> Iterator[str]:
    """An image of the user's may hold a version with more policies, so there only a slip of the pen is refused."""
    policy = model.router.policy
    if not policy or policy in known or settings.group.command:
        return
    usable = [name for name in known if name != NEEDS_TWO_ENGINES]
    if settings.image and not any(_is_misspelling(policy, name) for name in known):
        return
    [nearest] = difflib.get_close_matches(policy, usable, 1, cutoff=0)
    others = ", ".join(name for name in usable if name != nearest)
    yield f"{settings.path}.policy: this router has no policy {policy}; use {nearest}, the nearest, or one of {others}"


def _is_misspelling(policy: str, name: str) -> bool:
    """Other underscores, or one letter changed, added, dropped or moved. A suffix, as in `_v2`, makes another name."""
    ours, theirs = name.replace("_", ""), policy.replace("_", "")
    shared = sum(block.size for block in difflib.SequenceMatcher(None, ours, theirs).get_matching_blocks())
    return name not in policy and max(len(ours), len(theirs)) - shared <= 1
