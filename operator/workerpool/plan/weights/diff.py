"""How `workerpool diff` and events word a change of the weights."""

from workerpool.api.schema import Json

REVISION = "weights revision"


def wordings(was: Json, now: Json) -> dict[str, str]:
    """For two sets of a revision's inputs, the words for the fields that need their own. Empty ones say nothing."""
    if was.get("path") != now.get("path"):
        return {REVISION: ""}
    if REVISION not in now:
        return {REVISION: "if looking the weights up again finds other files"}
    return {}
