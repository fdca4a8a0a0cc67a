"""What an attempt is submitted with, and when."""

from workerpool.api.ray import Job
from workerpool.api.status import JobStatus, PoolStatus, seconds
from workerpool.plan.core.lifecycle.create import engine_addresses
from workerpool.plan.core.memory import Memory
from workerpool.plan.core.observed.cells import Cells
from workerpool.plan.job.requests import Submission
from workerpool.specs import placeholders
from workerpool.specs.blueprint import Blueprint

# Ray lists a lost node as alive until five checks have failed, which by default takes up to 70 s. An attempt that began
# sooner would count on its GPUs. Any extra node that is still there after this long has joined from outside the pool.
LOST_NODE_SECONDS = 90


def is_due(status: JobStatus, stored: PoolStatus) -> bool:
    """An attempt is submitted only once the API server holds its name."""
    if status.state != "Submitting" or status.stopping or not stored.job:
        return False
    return stored.job.submission_id == status.submission_id


def lost_nodes_noticed_at(status: JobStatus, now: float) -> float:
    if not status.start_time:
        return now
    return seconds(status.start_time) + LOST_NODE_SECONDS


def build_submission(
    job: Job, blueprint: Blueprint, cells: Cells, memory: Memory, more_nodes_allowed: bool
) -> Submission | None:
    """None while an engine whose address the job is given has no port."""
    addresses = engine_addresses(blueprint.job_uses, blueprint, cells, memory)
    if addresses is None:
        return None
    values: placeholders.Values = {**blueprint.values, **addresses}
    entrypoint = placeholders.expand_shell(job.entrypoint, values)

    runtime_env = dict(job.runtime_env)
    variables = runtime_env.get("env_vars")
    if isinstance(variables, dict):
        runtime_env["env_vars"] = {name: placeholders.expand(str(text), values) for name, text in variables.items()}

    return Submission(entrypoint, runtime_env, ray_nodes(blueprint), more_nodes_allowed)


def ray_nodes(blueprint: Blueprint) -> int:
    return sum(group.cells for group in blueprint.groups.values() if group.policy.ray_node)
