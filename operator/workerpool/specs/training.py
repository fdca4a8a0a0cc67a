"""What an engine needs if the pool's job may give it other weights."""

from dataclasses import replace

from workerpool.api.model import Engine, Model
from workerpool.api.pool import PoolSpec
from workerpool.api.serving import Autoscale
from workerpool.specs.group import Context, Launch, Program
from workerpool.specs.runtimes.description import Runtime
from workerpool.specs.settings import Settings


def is_trained(spec: PoolSpec, model: Model, program: Program) -> bool:
    """It is assumed and not detected, since many trainers leave no trace that the operator could read."""
    if not (spec.ray and spec.ray.job) or model.frozen:
        return False
    return bool(program.engine_api and program.engine_api.weight_version)


def kept_awake(autoscale: Autoscale | None) -> Autoscale | None:
    """The last engine would take the trainer's weights with it, and one that a request woke could not serve."""
    if not autoscale or autoscale.min:
        return autoscale
    return autoscale.model_copy(update={"min": 1})


def with_trainers_routes(runtime: Runtime, engine: Engine, settings: Settings, program: Program) -> Program:
    """Turns on the routes by which a trainer pauses the engine and gives it weights."""
    variables = runtime.training_variables(engine, settings)

    def launch(context: Context) -> Launch:
        plain = program.launch(context)
        return replace(plain, env={**plain.env, **variables})

    return replace(program, launch=launch)
