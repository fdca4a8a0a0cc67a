"""Miles' session server needs each answer's `meta_info`. sglang-router drops it, and Miles' router passes it on."""

from workerpool.api.model import Model
from workerpool.specs.runtimes import RUNTIMES

KIND = "miles"


def image(model: Model) -> str | None:
    """The image in which a model gets Miles' router by default, or None if it keeps its runtime's router."""
    server, router, runtime = model.session_server, model.router, RUNTIMES[model.runtime]
    if not server or runtime.default_router != "sglang" or model.disaggregated:
        return None

    # Each of these was written for the router that the model has without a session server.
    if router.kind or router.policy or router.image or router.command or router.args:
        return None
    if router.registration == "External":
        return None

    found = server.image or model.image
    if not found or server.command or runtime.images.includes(found):  # It may not hold Miles.
        return None
    return found
