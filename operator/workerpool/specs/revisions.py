"""When two specs make the same pods.

A group's revision is a hash of what the user wrote, without the values that are defaults. The first release hashed
those too, and its pods must keep running. So a group also knows the hashes of the other ways to write it, and takes
over whichever of them its running pods carry.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec


def as_running(blueprint: Blueprint, pods: Iterable[tuple[str, str, str]]) -> Blueprint:
    """Gives groups the revisions and generations of their pods, where those differ only in how the spec was written.

    Each pod is given as its group's name, its revision and its generation.
    """
    revisions, generations = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for name, revision, generation in set(pods):
        if group := blueprint.groups.get(name):
            revisions[name].add(revision)
            generations[group.model].add(generation)
    changed = {}
    for name, group in blueprint.groups.items():
        revision = _running_revision(group, revisions[name])
        generation = _first_running(group.same_generations, generations[group.model]) or group.generation
        if (revision, generation) != (group.revision, group.generation):
            changed[name] = replace(group, running_revision=revision, generation=generation)
    return replace(blueprint, groups={**blueprint.groups, **changed}) if changed else blueprint


def _running_revision(group: GroupSpec, running: set[str]) -> str:
    if running <= {group.revision}:  # This is nearly always so, and it saves hashing the other spellings.
        return group.revision
    return _first_running(group.same_revisions, running) or group.revision


def _first_running(equivalent: Sequence[str], running: set[str]) -> str | None:
    return next((name for name in equivalent if name in running), None)
