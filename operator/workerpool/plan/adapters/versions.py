"""Each path of an adapter is a version of it, which engines load under a name of its own."""

import re
from dataclasses import dataclass

from workerpool.api import names
from workerpool.api.model import Model
from workerpool.api.status import AdapterStatus


@dataclass(frozen=True)
class AdapterVersion:
    name: str
    path: str
    refresh_id: str

    @property
    def loaded_as(self) -> str:
        """The ending marks it as the operator's, so that an adapter that someone else loaded is left alone."""
        plain_name = re.sub(r"[^A-Za-z0-9]", "-", self.name)
        digest = names.digest([self.name, self.path, self.refresh_id], 8)
        return f"{plain_name}-wp{digest}"


def in_the_spec(model: Model) -> dict[str, AdapterVersion]:
    """The version that the spec asks for, by the adapter's name."""
    versions = {}
    for adapter in model.adapters or ():
        versions[adapter.name] = AdapterVersion(adapter.name, adapter.path, model.weights.refresh_id)
    return versions


def last_served(status: AdapterStatus) -> AdapterVersion | None:
    if not status.path:
        return None
    return AdapterVersion(status.name, status.path, status.refresh_id)
