"""A whole pool, as worker specs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from workerpool.api.model import Model
from workerpool.api.pool import Pool, PoolSpec
from workerpool.api.ray import Job
from workerpool.specs import images, placeholders
from workerpool.specs.group import GroupSpec, TrackName

Check = Callable[["Blueprint"], Iterable[str]]  # It yields `path: cause; fix` for each mistake.


@dataclass(frozen=True)
class Track:
    """One version of a model that runs, with engines, routers and a Service of its own."""

    name: TrackName
    of: str  # the model's name in the spec
    model: Model  # what its groups are made from, under the name that their pods carry


@dataclass(frozen=True)
class Blueprint:
    pool: Pool
    spec: PoolSpec
    groups: Mapping[str, GroupSpec]
    image_mirror: str = ""  # the registry from which default images are pulled, if not their own
    check: Check | None = None  # what it has passed beyond this package's checks, as an earlier spec must too
    added_tracks: Sequence[Track] = ()  # those that the plan runs beside the stable ones

    @cached_property
    def tracks(self) -> Sequence[Track]:
        """The stable track of each model, and then the others."""
        stable = [Track("stable", model.name, model) for model in self.spec.models]
        return [*stable, *self.added_tracks]

    def track(self, model: str, name: TrackName) -> Track | None:
        for track in self.tracks:
            if track.of == model and track.name == name:
                return track
        return None

    @property
    def job(self) -> Job | None:
        return self.spec.ray.job if self.spec.ray else None

    @cached_property
    def values(self) -> Mapping[str, str]:
        return placeholders.pool_values(self.pool, self.spec, self.groups.values())

    @cached_property
    def uses(self) -> Mapping[str, frozenset[str]]:
        """The placeholders that each group uses."""
        return {name: placeholders.used_in(placeholders.group_texts(group)) for name, group in self.groups.items()}

    @cached_property
    def job_uses(self) -> frozenset[str]:
        return placeholders.used_in(placeholders.job_texts(self.job)) if self.job else frozenset()

    def is_named(self, group: str) -> bool:
        """Whether a placeholder needs the group to exist."""
        used = self.job_uses.union(*self.uses.values())
        return any(name.startswith(f"groups.{group}.") for name in used)

    def image(self, group: GroupSpec) -> str:
        return images.mirrored(group.default_image, self.image_mirror) if group.default_image else group.settings.image

    def engines(self, model: str) -> list[GroupSpec]:
        return [group for group in self.groups.values() if group.model == model and group.component == "engine"]

    def routers(self, model: str) -> GroupSpec | None:
        return next((g for g in self.groups.values() if g.model == model and g.component == "router"), None)

    def needs_addresses(self, group: str) -> list[GroupSpec]:
        """The engine groups whose addresses a group is handed, and which must therefore have their ports first."""
        models = {placeholders.listed_model(name) for name in self.uses[group]}
        return [engine for model in sorted(filter(None, models)) for engine in self.engines(model)]
