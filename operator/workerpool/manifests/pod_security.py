"""Which fields of a spec make pods that Pod Security refuses."""

from workerpool.manifests.weights import CACHE


def advice(refusal: str) -> str:
    """What to change, given the API server's message."""
    fields = "network: Pod, which passes"
    if CACHE in refusal:
        fields = "network: Pod and weights.claim, which pass"
    return f"set {fields} the baseline level, or label the namespace privileged"
