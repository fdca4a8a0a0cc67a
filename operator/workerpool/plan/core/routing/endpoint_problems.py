"""What a person has to put right before the endpoint can run or answer."""

from workerpool.api.endpoint import EndpointSpec
from workerpool.api.schema import Json
from workerpool.plan.core import reasons
from workerpool.plan.core.observed import parse
from workerpool.plan.core.observed.snapshot import Problem
from workerpool.plan.core.requests import EndpointState
from workerpool.plan.core.result import Result
from workerpool.plan.core.routing import unreachable


def of_deployment(manifest: Json, status: Json) -> list[Problem]:
    problems = []
    containers = manifest["spec"]["template"]["spec"]["containers"]
    if not all(container["image"] for container in containers):
        message = "spec.endpoint runs from the operator's image, which it was not told; start it with --endpoint-image"
        problems.append(Problem(reasons.NO_ENDPOINT_IMAGE, message))

    # The condition of an earlier ReplicaSet stays until its successor's pods are ready.
    starting = status.get("updatedReplicas") and status.get("readyReplicas", 0) < status.get("replicas", 0)
    if starting:
        return problems

    for condition in status.get("conditions", ()):
        if condition["type"] == "ReplicaFailure" and condition["status"] == "True":
            problems.append(_refused_pods(condition.get("message", "")))
    return problems


def of_replicas(spec: EndpointSpec, state: EndpointState, now: float) -> Result:
    result = Result()
    if state.problem:
        result.problems.append(state.problem)
    result.problems += _missing_keys(spec, state)
    if state.failure:
        result.add(unreachable.report_replica(state.unreachable_pod, state.failure, now))
    return result


def _refused_pods(message: str) -> Problem:
    refusal = parse.refusal(403, message)
    reason = refusal.reason if refusal else reasons.REFUSED

    # The usual advice for Pod Security is about the host network, which these pods do not use.
    advice = "correct spec.endpoint.podTemplate, or whatever refuses it"
    return Problem(reason, f"the endpoint's pods are refused: {message}; {advice}")


def _missing_keys(spec: EndpointSpec, state: EndpointState) -> list[Problem]:
    """Replicas from before an edit may lack the keys of a Secret that the spec no longer names, which is no problem."""
    effect = "no replica that needs it can serve"
    if spec.keys_secret and state.lets_anyone_in:
        effect += ", and those from before the edit still ask for no key"

    secrets = [("keysSecret", spec.keys_secret, "NAME"), ("engineKeysSecret", spec.engine_keys_secret, "MODEL")]
    problems = []
    for field, name, entry in secrets:
        if name not in state.without_keys:
            continue
        message = (
            f"spec.endpoint.{field}: the Secret {name} is missing or has no key, so {effect}; correct the name, or "
            f"create it with `kubectl create secret generic {name} --from-literal={entry}=KEY` and allow 90 s for it "
            "to reach the pods"
        )
        problems.append(Problem(reasons.ENDPOINT_HAS_NO_KEYS, message))
    return problems
