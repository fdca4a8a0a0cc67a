"""What sglang-router and vllm-router have in common, since the second is a fork of the first."""

import difflib
import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from workerpool.api.model import Model
from workerpool.api.pool import PoolSpec
from workerpool.api.schema import Json
from workerpool.specs import flags
from workerpool.specs.group import Upstream
from workerpool.specs.routers.description import Call, ListedEngine
from workerpool.specs.settings import Settings

POWER_OF_TWO = "power_of_two"
NEEDS_TWO_ENGINES = {
    POWER_OF_TWO: "with power_of_two this router cannot start until it has two engines; use cache_aware or round_robin"
}
WITHOUT_RETRIES = ("--disable-retries",)
LIST_ENGINES = Call("GET", "/workers")
USUAL_PORTS = {30000: "http", 29000: "metrics"}
HEALTH_CHECK_SECONDS = 2  # Three failed checks take an engine out. The routers' own interval is a minute.
# The routers' own limit of half an hour cuts long answers, and they cannot be told to have none.
REQUEST_SECONDS = 7 * 24 * 3600
# `cache_aware` follows a shared prefix until the busiest engine is ahead of the idlest by both of these. With the
# routers' own 64 requests and 1.5, one system prompt overfills one engine while the others idle.
BALANCE_REQUESTS, BALANCE_RATIO = 2, 1.25
# Three attempts, after 1 s and 9 s more. A dead engine looks idle and is chosen again until the checks have found it.
FEW_RETRIES = ("--retry-max-retries", 3, "--retry-initial-backoff-ms", 1000, "--retry-backoff-multiplier", 9)


def default_flags(settings: Settings) -> list[object]:
    """Where the routers' own defaults would fail, repeat or pile up requests."""
    return [
        *_breaker_flags(settings),
        *_retry_flags(settings),
        *flags.unless_given(settings, "--health-check-interval-secs", HEALTH_CHECK_SECONDS),
        *flags.unless_given(settings, "--request-timeout-secs", REQUEST_SECONDS),
        *flags.unless_given(settings, "--balance-abs-threshold", BALANCE_REQUESTS),
        *flags.unless_given(settings, "--balance-rel-threshold", BALANCE_RATIO),
    ]


def timeout_seconds(settings: Settings) -> int | None:
    given = flags.last(settings, "--request-timeout-secs")
    if not given:
        return REQUEST_SECONDS
    return int(given.value) if given.value.isdecimal() else None


def _breaker_flags(settings: Settings) -> list[object]:
    """The breaker counts failed requests against the engine, so one client could take it from all the others."""
    if _is_tuned(settings, "--cb-"):
        return []
    return flags.unless_given(settings, "--disable-circuit-breaker")


def _retry_flags(settings: Settings) -> list[object]:
    """Retries multiply, so only one hop makes them: the endpoint, which can tell failures apart, or else the router."""
    if _is_tuned(settings, "--retry-") or flags.last(settings, *WITHOUT_RETRIES):
        return []
    if any(isinstance(layer, PoolSpec) and layer.endpoint for _, layer in settings.inherited):
        return list(WITHOUT_RETRIES)
    return list(FEW_RETRIES)


def _is_tuned(settings: Settings, prefix: str) -> bool:
    return any(flag.name.startswith(prefix) for flag in flags.given(settings))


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


def power_of_two_problems(model: Model, settings: Settings) -> Iterator[str]:
    for path, policy in chosen_policies(model, settings):
        if policy == POWER_OF_TWO:
            cause = f"with {policy} the router cannot start until it has two engines"
            yield f"{path}: {cause}; use cache_aware or round_robin"


def unknown_policy(model: Model, settings: Settings, known: Sequence[str]) -> Iterator[str]:
    """An image of the user's may hold a version with more policies, so there only a slip of the pen is refused."""
    policy = model.router.policy
    if not policy or policy in known or settings.group.command:
        return
    usable = [name for name in known if name != POWER_OF_TWO]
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
