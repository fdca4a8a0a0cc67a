"""Whether a pod's node selector, tolerations and node affinity let it run on a node, by the scheduler's rules."""

from collections.abc import Mapping

from workerpool.api.schema import Json
from workerpool.plan.core.observed.snapshot import Node, Unplaced


def is_eligible(node: Node, demand: Unplaced) -> bool:
    for key, value in demand.node_selector.items():
        if node.labels.get(key) != value:
            return False

    for taint in node.taints:
        if not any(_tolerates(toleration, taint) for toleration in demand.tolerations):
            return False

    if not demand.node_terms:
        return True
    return any(_matches(node, term) for term in demand.node_terms)


def _tolerates(toleration: Json, taint: Json) -> bool:
    if toleration.get("effect", "") not in ("", taint["effect"]):
        return False
    if toleration.get("key", "") not in ("", taint["key"]):
        return False
    if toleration.get("operator") == "Exists":
        return True
    return bool(toleration.get("value", "") == taint.get("value", ""))


def _matches(node: Node, term: Json) -> bool:
    for requirement in term.get("matchExpressions", ()):
        if not _meets(node.labels, requirement):
            return False

    fields = {"metadata.name": node.name}
    return all(_meets(fields, requirement) for requirement in term.get("matchFields", ()))


def _meets(labels: Mapping[str, str], requirement: Json) -> bool:
    value = labels.get(requirement["key"])
    values = requirement.get("values", ())
    operator = requirement["operator"]

    match operator:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None

    if not value or not value.isdecimal() or not values[0].isdecimal():
        return False
    if operator == "Gt":
        return int(value) > int(values[0])
    return int(value) < int(values[0])
