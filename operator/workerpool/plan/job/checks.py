"""What the schema cannot say about `ray.job`. Every check yields `path: cause; fix`."""

from collections.abc import Iterator

from workerpool.specs import checks, placeholders
from workerpool.specs.blueprint import Blueprint


def problems(blueprint: Blueprint) -> Iterator[str]:
    """The job belongs to no cell, so it may use only the placeholders of the whole pool."""
    if not blueprint.job:
        return
    known = checks.pool_placeholders(blueprint)
    for path, text in placeholders.job_texts(blueprint.job):
        yield from checks.placeholder_problems(blueprint, path, text, known)
