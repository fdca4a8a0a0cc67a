"""A group whose model comes from the cache, or takes adapters, gets a `weights` container beside each worker."""

import re
from collections.abc import Iterator
from dataclasses import replace

from workerpool.api import downloads, names
from workerpool.api.downloads import Files
from workerpool.api.model import Model
from workerpool.api.pool import Pool
from workerpool.specs import weight_args
from workerpool.specs.group import CachedWeights, GroupSpec, PortSpec, SecretRef
from workerpool.specs.runtimes import RUNTIMES

MODEL_MOUNT, ADAPTERS_MOUNT, COMPILED_MOUNT = (f"/mnt/workerpool/{name}" for name in ("model", "adapters", "compiled"))
NAMED_MOUNTS = "/mnt/workerpool/models"
LONGEST_FOLDER_NAME = 255


def token(pool: Pool) -> SecretRef:
    """What the operator shows to the `weights` containers, whose port anyone on the node's network can reach."""
    return SecretRef(names.owned(pool, names.WEIGHTS, "token"))


def as_mounted(model: Model) -> Model:
    """The model as its programs see it. Its path must have been checked."""
    if not downloads.is_remote(model.path):
        return model
    # An engine that is replaced must agree with its running peers, also with those that an earlier release made.
    compared = model.disaggregated and RUNTIMES[model.runtime].pairs_compare_paths
    folder = MODEL_MOUNT if compared else named_mount(model.path)
    return model.model_copy(update={"path": f"{folder}/{downloads.locate(model.path).file}".rstrip("/")})


def named_mount(path: str) -> str:
    """A second place for the files of MODEL_MOUNT. Engines choose chat templates and processors by a path's text."""
    location = downloads.locate(path)
    folders = location.inside.removesuffix(location.file).split("/")
    folders = [folder for folder in folders if folder]
    # A bucket's name says nothing about the model, and might be mistaken for another model's.
    if location.scheme == "hf" or not folders:
        folders = [*location.repository.split("/"), *folders]
    plain = [re.sub(r"[^-A-Za-z0-9._]", "_", folder)[:LONGEST_FOLDER_NAME] for folder in folders]
    return "/".join((NAMED_MOUNTS, *plain))


def model_mounts(path: str) -> tuple[str, str]:
    return MODEL_MOUNT, named_mount(path)


def with_cache(pool: Pool, model: Model, group: GroupSpec, files: Files) -> GroupSpec:
    remote, is_engine = downloads.is_remote(model.path), group.policy.is_engine
    if not remote and not (model.lora and is_engine):
        return group
    cached = CachedWeights(
        settings=model.weights,
        path=model.path if remote else "",
        files=files,
        adapters=model.lora and is_engine,
        cache_variables=RUNTIMES[model.runtime].cache_variables if remote and is_engine else {},
    )
    if remote and is_engine:
        cached = _as_args_ask(cached, model, group)
    own = group.program
    group = replace(
        group,
        weights=cached,
        program=replace(own, ports=[*own.ports, PortSpec(names.WEIGHTS)], secrets=[*own.secrets, token(pool)]),
        inputs={
            **group.inputs,
            "weights.secret": model.weights.secret,
            "weights.claim": model.weights.claim,
            "adapters": "on" if cached.adapters else None,
            "maxAdapterRank": model.max_adapter_rank if cached.adapters else None,
        },
    )
    return at_revision(group, commit) if (commit := pinned_commit(model.path)) else group


def _as_args_ask(cached: CachedWeights, model: Model, group: GroupSpec) -> CachedWeights:
    runtime = RUNTIMES[model.runtime]
    return replace(
        cached,
        layout=runtime.weight_flags.layout(as_mounted(model).path, group.settings),
        named=weight_args.named(runtime, group.settings, model_mounts(model.path)),
    )


def pinned_commit(path: str) -> str:
    """The commit that a path names itself, if it does. It needs no look-up."""
    return found[1] if (found := re.fullmatch(r"hf://.*@([0-9a-f]{40})", path)) else ""


def at_revision(group: GroupSpec, revision: str) -> GroupSpec:
    """The revision of the weights is part of the group's, so that all cells of one revision load the same bytes."""
    assert group.weights
    with_revision = {**group.inputs, "weights revision": revision}
    return replace(group, weights=replace(group.weights, revision=revision), inputs=with_revision)


def problems(model: Model, path: str) -> Iterator[str]:
    """What must hold before the model's groups can be built. plan/weights has the other checks."""
    if not downloads.is_remote(model.path):
        return
    malformed = list(address_problems(model.path, f"{path}.path"))
    if malformed:
        yield from malformed
    elif RUNTIMES[model.runtime].weight_files == "gguf" and not downloads.locate(model.path).file:
        yield f"{path}.path: {model.runtime} loads one GGUF file; name it, as in hf://org/name/model.gguf"


def address_problems(address: str, field: str) -> Iterator[str]:
    if not downloads.is_remote(address):
        return
    try:
        downloads.locate(address)
    except ValueError as error:
        yield f"{field}: {error}"
