"""What every part of the resource shares: the base model, common field types, and how a bad spec is reported."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictInt, WithJsonSchema
from pydantic.alias_generators import to_camel

GROUP = "workerpool.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
KIND = "WorkerPool"
PLURAL = "workerpools"
MAX_WORKERS = 2048

Json = dict[str, Any]
NAME_PATTERN = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
Name = Annotated[str, Field(max_length=40, pattern=NAME_PATTERN)]
# It may become one argument of a command, where a leading dash would read as a flag.
Operand = Annotated[str, Field(max_length=1024, pattern=r"^[^-\x00-\x1f][^\x00-\x1f]*$")]
Count = Annotated[StrictInt, Field(ge=0, le=MAX_WORKERS)]
Seconds = Annotated[StrictInt, Field(ge=0, le=86400)]
Time = Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]
Registry = Literal["runtimes", "routers", "gang schedulers"]
REGISTRY_KEY = "x-registry"


def one_of(registry: Registry) -> WithJsonSchema:
    """Marks a field whose values are the names in a registry. `specs/registries.py` lists and checks them."""
    return WithJsonSchema({"enum": [], "type": "string", REGISTRY_KEY: registry})


class Schema(BaseModel):
    """A field's docstring is its description in the CRD, in `kubectl explain` and in the docs."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", alias_generator=to_camel, serialize_by_alias=True, use_attribute_docstrings=True
    )

    def given(self) -> Json:
        """The fields that were written down, without defaults."""
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True)


class SpecError(Exception):
    """A spec that cannot run. Each problem reads `path.to.field: what is wrong; what to do`."""

    def __init__(self, *problems: str) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        super().__init__("\n".join(self.problems))


def refuse(problems: Iterable[str]) -> None:
    if found := list(problems):
        raise SpecError(*found)
