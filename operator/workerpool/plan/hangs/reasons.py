"""The reasons that the search for hung engines gives."""

from typing import Final

# An engine is out of routing while it is asked for a token, and its cell fails if it gives none.
HUNG: Final = "Hung"
# An event: a cell is restarted, because its engine made no progress and gave no token.
ENGINE_HUNG: Final = "EngineHung"
# The pool is `Stalled`, because an engine makes no progress and the operator cannot tell whether it hangs.
ENGINE_STALLED: Final = "EngineStalled"
