"""A client's request, as it is passed on."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from workerpool.endpoint.body import with_fields
from workerpool.endpoint.choosing.prefixes import Prompt
from workerpool.endpoint.choosing.queue import Ticket
from workerpool.endpoint.upstream import Pieces

# An engine's HTTP server answers these by itself.
PATHS_WITHOUT_WORK = ("/tokenize", "/detokenize", "/count_tokens")


@dataclass(frozen=True)
class Inference:
    path: str
    name: str  # its route's
    headers: Mapping[str, str]
    body: bytearray
    ticket: Ticket = field(default_factory=lambda: Ticket("", Prompt(0), 0))
    alias: str | None = None  # what the client sent as `model`, if that is not `name`
    streamed: bool = False
    edits: Mapping[str, bytes] = field(default_factory=dict)  # fields to set, as JSON
    model_in_form: slice | None = None  # where the name lies, if the body is a form

    @property
    def asked_as(self) -> str:
        return self.alias or self.name

    @property
    def needs_room(self) -> bool:
        return needs_room(self.path)

    def pieces(self, model: str | None) -> Pieces:
        """The body, with another `model` if one is given."""
        view = memoryview(self.body)
        if model is None:
            return with_fields(self.body, self.edits)
        if place := self.model_in_form:
            return [view[: place.start], model.encode(), view[place.stop :]]
        return with_fields(self.body, {**self.edits, "model": msgspec.json.encode(model)})


def needs_room(path: str) -> bool:
    return not path.endswith(PATHS_WITHOUT_WORK)
