"""A model becomes a group for each entry of `engines`, one of routers, and perhaps one of session servers."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from workerpool.api import names
from workerpool.api.group import ContainerDefaults
from workerpool.api.model import Engine, Model, SessionServer
from workerpool.api.pool import Pool, PoolSpec, parse_spec
from workerpool.api.schema import Json, SpecError, refuse
from workerpool.specs import inputs, placeholders, session, session_router, training, weights
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec
from workerpool.specs.routers import ROUTERS, has_router, router_of
from workerpool.specs.runtimes import RUNTIMES, api_key, lora
from workerpool.specs.settings import Layer, Settings


def builders(pool: Pool, spec: PoolSpec, model: Model, path: str) -> Iterator[Callable[[], GroupSpec]]:
    """One function for each group, so that one group's SpecError does not hide another's."""
    if problems := list(weights.problems(model, path)):
        yield partial(_refuse, problems)
        return
    engines = [
        Settings(f"{path}.engines[{i}]", engine, (("spec", spec), (path, model)))
        for i, engine in enumerate(model.engines)
    ]
    generation = _generation(model, engines)
    for engine, settings in zip(model.engines, engines, strict=True):
        yield partial(_engine, pool, spec, model, engine, settings, generation)
    handed_down = ContainerDefaults.model_validate(_pick(model.given(), "network", "image"))
    layers: tuple[Layer, ...] = (("spec", spec), (path, handed_down))
    if has_router(model):
        of_router = layers
        if image := session_router.image(model):
            of_router += ((f"{path}.sessionServer", ContainerDefaults(image=image)),)
        yield partial(_router, pool, model, Settings(f"{path}.router", model.router, of_router), generation)
    if server := model.session_server:
        yield partial(_session, pool, model, server, Settings(f"{path}.sessionServer", server, layers))


def with_live_fields(earlier: Model, today: Model) -> Model:
    """An earlier version of a model, with today's values in the fields that restart nothing."""
    live: dict[str, object] = {"canary": today.canary, "hang_seconds": today.hang_seconds, "frozen": today.frozen}
    live["aliases"] = today.aliases
    if earlier.lora and today.lora:
        live["adapters"] = today.adapters
    return earlier.model_copy(update=live)


def router_source(spec: PoolSpec, model: Model) -> str:
    """A spec, as JSON, that has only what this model's routers are made from."""
    engines = [{"name": role, "role": role} for role in ("prefill", "decode")]
    kept = _pick(model.given(), "name", "path", "runtime", "kvTransfer", "image", "network", "router")
    inherited = _pick(spec.given(), "env", "network", "gpuResource", "podTemplate")
    return json.dumps(inherited | {"models": [kept | {"engines": engines}]})


def earlier_routers(blueprint: Blueprint, newest: GroupSpec, generation: str, source: str | None) -> GroupSpec:
    """The routers of an earlier generation, in today's number. Where the source will not do, today's routers."""
    if source:
        with suppress(SpecError):
            spec = parse_spec(json.loads(source))
            # Today's endpoint is in front of them too, and decides whether they try a request again.
            spec = spec.model_copy(update={"endpoint": blueprint.spec.endpoint})
            *_, build = builders(blueprint.pool, spec, spec.models[0], "spec.models[0]")
            made = build()
            # It may name a group that has left the pool since.
            used = placeholders.used_in(placeholders.group_texts(made)) - blueprint.uses[newest.name]
            if all(name in blueprint.values for name in used if name.startswith(("models.", "groups.", "ray."))):
                return replace(made, cells=newest.cells, generation=generation)
    return replace(newest, generation=generation)


def _refuse(problems: list[str]) -> GroupSpec:
    raise SpecError(*problems)


def _pick(given: Json, *keys: str) -> Json:
    return {key: given[key] for key in keys if key in given}


def _kv_transfer(model: Model) -> str | None:
    """The transport, unless it is the runtime's default."""
    if model.kv_transfer == RUNTIMES[model.runtime].default_kv_transfer:
        return None
    return model.kv_transfer


def _generation(model: Model, engines: list[Settings]) -> str:
    """A KV cache is good only between engines with the same code, weights and transport."""
    if not model.disaggregated:
        return ""
    images = {(engine.role, settings.image) for engine, settings in zip(model.engines, engines, strict=True)}
    shared = {"path": model.path, "runtime": model.runtime}
    if model.weights.refresh_id:
        shared["refreshId"] = model.weights.refresh_id
    transport = _kv_transfer(model)
    if transport:
        shared["kvTransfer"] = transport
    return names.digest([sorted(images), shared])


def _engine(pool: Pool, spec: PoolSpec, model: Model, engine: Engine, settings: Settings, generation: str) -> GroupSpec:
    runtime = RUNTIMES[model.runtime]
    program = runtime.program(weights.as_mounted(model), engine, settings)
    # None of this is part of the revision, since the job replaces its engines before each attempt.
    trained = training.is_trained(spec, model, program)
    if trained:
        program = training.with_trainers_routes(runtime, engine, settings, program)
    if trained or model.lora:
        program = lora.with_admin_key(pool, runtime, settings, program)
    program = api_key.with_generated_key(pool, model.name, program)

    cells = engine.replicas
    autoscale = training.kept_awake(engine.autoscale) if trained else engine.autoscale
    if autoscale:
        cells = min(max(cells, autoscale.min), autoscale.max)

    fields = inputs.of(engine, "role", "gpus", "nodes")
    fields["path"] = model.path
    fields["runtime"] = model.runtime
    fields["servedName"] = inputs.unless_default(model.served_name, model.name)
    fields["kvTransfer"] = _kv_transfer(model)
    if generation:
        fields["generation"] = generation

    group = GroupSpec(
        name=f"{model.name}-{engine.name}",
        component="engine",
        settings=settings,
        program=program,
        cells=cells,
        autoscale=autoscale,
        surges_alone=model.canary is not None,
        restarts_in_place=not trained,  # It would come back with its initial weights, where the job expects its own.
        cell_size=engine.nodes,
        gpus=engine.gpus,
        default_image="" if settings.image else runtime.images.default(engine.gpus, settings),
        model=model.name,
        served_name=model.served_name or model.name,
        role=engine.role,
        generation=generation,
        inputs=fields,
    )
    return weights.with_cache(pool, model, group, runtime.weight_files)


def _router(pool: Pool, model: Model, settings: Settings, generation: str) -> GroupSpec:
    refuse(_pairing_problems(model, settings))

    fields = inputs.of(model.router, "policy", "registration")
    fields["kind"] = inputs.unless_default(router_of(model).name, RUNTIMES[model.runtime].default_router)
    fields["runtime"] = model.runtime
    fields["kvTransfer"] = _kv_transfer(model)
    if model.disaggregated:
        fields["disaggregated"] = True

    return GroupSpec(
        name=f"{model.name}-router",
        component="router",
        settings=settings,
        program=router_of(model).program(pool, model, settings),
        cells=model.router.replicas,
        default_image=_default_router_image(model),
        model=model.name,
        generation=generation,
        inputs=fields,
    )


def _default_router_image(model: Model) -> str:
    """A router runs the model's image, unless there is none or it is an official one that may lack this router.

    A router with a `command` of its own may be installing the router first, so it keeps the model's image.
    """
    if session_router.image(model):
        return ""
    kind, official = router_of(model), RUNTIMES[model.runtime].images
    image = model.image or ""
    lacks_it = official.includes(image) and not official.holds(image, kind.name) and not model.router.command
    return kind.image if not model.router.image and (lacks_it or not model.image) else ""


def _pairing_problems(model: Model, settings: Settings) -> Iterator[str]:
    """Each runtime hands a request from prefill to decode in its own way, which the router must speak."""
    kind, able = router_of(model), [name for name, kind in ROUTERS.items() if model.runtime in kind.pairs_runtimes]
    if model.disaggregated and able and kind.name not in able:
        cause = f"cannot pair {model.runtime}'s prefill and decode engines"
        cause = cause if kind.pairs_runtimes else "has no prefill/decode mode"
        yield f"{settings.path}.kind: {kind.title} {cause}; use {' or '.join(able)}"


def _session(pool: Pool, model: Model, server: SessionServer, settings: Settings) -> GroupSpec:
    group = GroupSpec(
        name=f"{model.name}-session",
        component="worker",
        settings=settings,
        program=session.program(pool, weights.as_mounted(model), server, settings),
        cells=server.replicas,
        model=model.name,
        inputs=inputs.of(server, "config") | {"path": model.path},
    )
    return weights.with_cache(pool, model, group, "tokenizer")
