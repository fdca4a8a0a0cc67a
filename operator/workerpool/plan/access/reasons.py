"""The reasons of the `Guarded` condition."""

from typing import Final

# While it is true

CLOSED: Final = "Closed"
"""Every engine, router and session server has a guard."""

# While it is false

OPEN: Final = "Open"
"""The spec has `access.open`."""
NO_GUARD_IMAGE: Final = "NoGuardImage"
"""The operator was started without `--image`."""
OWN_COMMAND: Final = "OwnCommand"
"""A group's own command does not listen on loopback."""
RESTART_NEEDED: Final = "RestartNeeded"
"""Some pods were made without a guard, which new ones would have."""
CLOSING: Final = "Closing"
"""An edit that closes something has not been written to every pod yet."""
GUARD_DOWN: Final = "GuardDown"
"""A program runs while its guard does not, and may be what holds the guard's address."""
