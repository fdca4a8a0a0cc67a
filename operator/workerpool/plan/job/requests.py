"""What the job asks of the Ray head and of the engines that it trains."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from workerpool.api.schema import Json
from workerpool.plan.core.observed.snapshot import Request, Worker
from workerpool.specs.engine_api import EngineApi
from workerpool.specs.group import SecretRef


@dataclass(frozen=True)
class JobReport:
    state: Literal["absent", "running", "succeeded", "failed", "unreachable"]
    message: str = ""
    log_tail: str | None = None
    nodes: int | None = None  # the Ray nodes that are alive, if the job has failed


@dataclass(frozen=True)
class Submission:
    entrypoint: str
    runtime_env: Json
    nodes: int  # Ray nodes that must be alive first
    more_nodes_allowed: bool = True  # Otherwise one more is taken for a lost node that Ray has yet to notice.


@dataclass(frozen=True)
class FollowJob(Request[JobReport]):
    """Reports on a Ray job. With `submission` it submits one that is absent; with `stop` it stops one that runs."""

    url: str
    token: SecretRef | None
    submission_id: str
    stop: bool = False
    submission: Submission | None = field(default=None, compare=False)


@dataclass(frozen=True)
class ReadWeightVersions(Request[Mapping[str, str | None]]):
    """Reports the version of each incarnation that answers, which is None for the weights that it started with."""

    group: str
    api: EngineApi
    leaders: tuple[Worker, ...] = field(compare=False)
