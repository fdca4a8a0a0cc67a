"""The reasons that the autoscaler gives in a pool's conditions."""

from typing import Final

# Of `Scaling`, while it is true

NO_ROOM: Final = "NoRoom"
"""A group wants a cell that fits no node, or that a quota refuses."""
WAKING: Final = "Waking"
"""A group should have cells, and none of them serves yet."""
SCALING_UP: Final = "ScalingUp"
"""Some of a group's cells serve, and more are starting."""
SCALING_DOWN: Final = "ScalingDown"
"""A group has cells that it no longer wants."""

# Of `Scaling`, while it is false

DEMAND_UNKNOWN: Final = "DemandUnknown"
"""The endpoint or an engine does not answer, so a group may grow but does not shrink."""
ASLEEP: Final = "Asleep"
"""A group has no cell, and a request wakes it."""
STEADY: Final = "Steady"
"""Every group has the cells that its demand asks for."""

# Of `Reconciling`, while it is false. It also gives NO_ROOM.

AT_MAXIMUM: Final = "AtMaximum"
"""Requests have been waiting for a group that has its `max` of cells."""

# Of `Stalled`

START_TIMED_OUT: Final = "StartTimedOut"
"""A cell has had a node for an hour without serving, and its pods show no fault."""
