"""The reasons that the autoscaler gives in a pool's conditions."""

# Of `Scaling`, while it is true

NO_ROOM = "NoRoom"
"""A group wants a cell that fits no node, or that a quota refuses."""
WAKING = "Waking"
"""A group should have cells, and none of them serves yet."""
SCALING_UP = "ScalingUp"
"""Some of a group's cells serve, and more are starting."""
SCALING_DOWN = "ScalingDown"
"""A group has cells that it no longer wants."""

# Of `Scaling`, while it is false

DEMAND_UNKNOWN = "DemandUnknown"
"""The endpoint or an engine does not answer, so a group may grow but does not shrink."""
ASLEEP = "Asleep"
"""A group has no cell, and a request wakes it."""
STEADY = "Steady"
"""Every group has the cells that its demand asks for."""

# Of `Stalled`

START_TIMED_OUT = "StartTimedOut"
"""A cell has had a node for an hour without serving, and its pods show no fault."""
