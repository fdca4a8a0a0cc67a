"""What one replica knows about an engine: what the table says, and what it has found itself."""

from dataclasses import dataclass
from enum import Enum, auto

from workerpool.api.endpoint_table import Engine, EngineGroup
from workerpool.endpoint.choosing.queue import Target


class Health(Enum):
    UP = auto()
    DOUBTED = auto()  # It has failed a request, and is being checked. Requests go on waiting for it.
    DOWN = auto()


@dataclass(eq=False)
class EngineState:
    listed: Engine
    group: EngineGroup
    target: Target
    health: Health

    def is_wanted(self, unattended: bool) -> bool:
        """Whether it gets new requests while it is up. The operator's word counts for as long as that is heard."""
        return self.listed.state == "Serving" or (unattended and self.listed.state == "NotReady")
