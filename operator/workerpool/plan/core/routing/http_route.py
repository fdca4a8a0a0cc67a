"""What its Gateway says of the endpoint's HTTPRoute. No request comes from outside until it has accepted the route."""

from workerpool.api.schema import Json
from workerpool.plan.core import reasons
from workerpool.plan.core.observed.snapshot import Owned, Problem, Snapshot


def problems(snapshot: Snapshot) -> list[Problem]:
    route = _route(snapshot)
    verdicts = _verdicts(route) if route else []
    if not verdicts or any(map(_accepts, verdicts)):
        return []

    cause = ": ".join(verdicts[0][key] for key in ("reason", "message") if verdicts[0].get(key))
    advice = "correct host or gateway, or have a listener's allowedRoutes take this namespace"
    return [Problem(reasons.ROUTE_REFUSED, f"spec.endpoint.gateway: it refuses the HTTPRoute ({cause}); {advice}")]


def pending(snapshot: Snapshot) -> str:
    """A Gateway that does not exist refuses nothing."""
    route = _route(snapshot)
    if not route or any(map(_accepts, _verdicts(route))):
        return ""
    return f"no Gateway has accepted the HTTPRoute {route.name} yet; check that spec.endpoint.gateway names one"


def _route(snapshot: Snapshot) -> Owned | None:
    for owned in snapshot.objects:
        if owned.kind == "HTTPRoute" and owned.owner:
            return owned
    return None


def _verdicts(route: Owned) -> list[Json]:
    """Its `Accepted` conditions, but for those about an earlier spec, and those of a controller that is undecided."""
    verdicts = []
    for parent in route.status.get("parents") or ():
        for condition in parent.get("conditions") or ():
            current = condition.get("observedGeneration", route.generation) == route.generation
            decided = condition["status"] != "Unknown" and condition.get("reason") != "Pending"
            if condition["type"] == "Accepted" and current and decided:
                verdicts.append(condition)
    return verdicts


def _accepts(verdict: Json) -> bool:
    return bool(verdict["status"] == "True")
