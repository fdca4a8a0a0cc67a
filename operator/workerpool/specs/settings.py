"""Inheritance: what a group ends up with, from the pool down."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

from workerpool.api.group import ContainerDefaults, EnvVar, Group, PodDefaults, PodTemplate
from workerpool.api.names import MAIN_CONTAINER
from workerpool.api.schema import Json
from workerpool.specs import inputs, template

Layer = tuple[str, PodDefaults]  # where it stands in the spec, and what it sets
DEFAULTS = PodDefaults()


@dataclass(frozen=True)
class Settings:
    path: str
    group: Group
    inherited: tuple[Layer, ...]

    @property
    def layers(self) -> tuple[Layer, ...]:
        return (*self.inherited, (self.path, self.group))

    @property
    def container_layers(self) -> list[tuple[str, ContainerDefaults]]:
        return [(path, layer) for path, layer in self.layers if isinstance(layer, ContainerDefaults)]

    def _given(self, name: str) -> Any:
        """The innermost value that the user set, if any."""
        values = [getattr(layer, name) for _, layer in self.layers if name in layer.model_fields_set]
        return values[-1] if values else None

    @cached_property
    def image(self) -> str:
        return self._given("image") or ""

    @cached_property
    def host_network(self) -> bool:
        return bool((self._given("network") or self.group.network) == "Host")

    @cached_property
    def gpu_resource(self) -> str:
        return self._given("gpu_resource") or self.group.gpu_resource

    @cached_property
    def args(self) -> list[str]:
        return [arg for _, layer in self.container_layers for arg in layer.args]

    @cached_property
    def env(self) -> list[EnvVar]:
        return list({var.name: var for _, layer in self.layers for var in layer.env}.values())

    @cached_property
    def resources(self) -> dict[str, dict[str, str]]:
        merged: dict[str, dict[str, str]] = {}
        for _, layer in self.container_layers:
            for side, amounts in layer.resources.given().items():
                merged.setdefault(side, {}).update({name: str(amount) for name, amount in amounts.items()})
        return merged

    @cached_property
    def templates(self) -> list[PodTemplate]:
        return [layer.pod_template for _, layer in self.layers if layer.pod_template.given()]

    @cached_property
    def template_spec(self) -> Json:
        """The pod specs of all the templates, merged with each other. They must be well-formed."""
        return reduce(template.merge, (each.spec for each in self.templates), {})

    @cached_property
    def main_container(self) -> Json:
        """What the templates say about the main container."""
        return next((each for each in self.template_spec.get("containers", ()) if each["name"] == MAIN_CONTAINER), {})

    @cached_property
    def variable_names(self) -> frozenset[str]:
        """The main container's variables that the user sets, in `env` or in a template."""
        in_templates = (variable["name"] for variable in self.main_container.get("env", ()))
        return frozenset((*(variable.name for variable in self.env), *in_templates))

    @cached_property
    def inputs(self) -> Json:
        """The fields that every group has and that shape its pods. Sizes and rollout settings do not."""
        found = inputs.of(self.group, "command", "ports", "stableAddresses", "gang", "topologyKey")
        found["image"] = self.image
        found["network"] = inputs.unless_default(self._given("network"), DEFAULTS.network)
        found["gpuResource"] = inputs.unless_default(self._given("gpu_resource"), DEFAULTS.gpu_resource)
        found["args"] = self.args
        found["env"] = [_without_empty(variable.given()) for variable in self.env]
        found["resources"] = _without_empty(self.resources)

        templates = [each.model_dump(exclude_defaults=True) for each in self.templates]
        found["podTemplate"] = [each for each in templates if each]
        return _without_empty(found)


def _without_empty(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}
