"""The reasons that canaries give in a pool's conditions and events."""

from typing import Final

# Of conditions

CANARY: Final = "Canary"
"""The pool is `Reconciling` because a release is being tried, or because a promoted one's canary drains."""
ROLLED_BACK: Final = "RolledBack"
"""The pool is `Stalled` because the engines of its spec were rolled back, until they change or are promoted."""

# Of events

CANARY_STARTED: Final = "CanaryStarted"
"""A canary serves, and begins to get its share of the requests."""
CANARY_PROMOTED: Final = "CanaryPromoted"
"""A release has passed, was promoted by hand, or replaces a revision that cannot serve."""
CANARY_ROLLED_BACK: Final = "CanaryRolledBack"
"""A release has failed, has done worse than the stable revision, or was aborted by hand."""
CANARY_SKIPPED: Final = "CanarySkipped"
"""A model is rolled out without a canary, because its old spec is lost or can no longer run."""
