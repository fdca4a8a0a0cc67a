"""The fields that shape a group's pods. Their hash is its revision.

A field that is left out or has its default is no input, so every way to write one spec gives one revision.
"""

from functools import cache
from typing import Any

from pydantic.alias_generators import to_snake

from workerpool.api.schema import Json, Schema

# A change that gives a spec another revision or generation needs a new version, and a way from the old names to the
# new ones in plan/hash_migration.py.
HASH_VERSION = "2"

_attribute = cache(to_snake)


def of(holder: Schema, *fields: str) -> Json:
    """Fields of one object, by their names in the spec. One that has its default is None."""
    attributes = {_attribute(field) for field in fields}
    values = holder.model_dump(mode="json", include=attributes, exclude_none=True, exclude_defaults=True)
    return {field: values.get(field) for field in fields}


def unless_default(value: Any, default: Any) -> Any:
    """For a field whose default its class does not declare."""
    if value == default:
        return None
    return value
