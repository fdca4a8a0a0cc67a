"""What makes a model run unattended: cached weights, adapters, autoscaling and canaries."""

from typing import Annotated

from pydantic import Field, StrictInt

from workerpool.api.endpoint import DnsName
from workerpool.api.schema import MAX_WORKERS, Count, Schema, Seconds

Percentage = Annotated[str, Field(max_length=7, pattern=r"^[0-9]{1,3}(\.[0-9]{1,2})?%$")]
MIN_OVER_MAX = "is more than max; lower it"  # Both the CRD and the operator check an `autoscale` for this.


def fraction(percentage: str) -> float:
    return float(percentage.removesuffix("%")) / 100


class Weights(Schema):
    """How a `path` that begins with `hf://` or `s3://` is downloaded, for the model and for its adapters."""

    secret: DnsName | None = None
    """A Secret whose entries become variables of the download, such as `HF_TOKEN` or `AWS_ACCESS_KEY_ID`. The engines
    do not get them."""
    claim: DnsName | None = None
    """A PersistentVolumeClaim to keep the cache on. Default: a directory on each node."""
    refresh_id: Annotated[str, Field(max_length=63)] = ""
    """Changing it looks up again what a branch, a tag or a bucket holds, and rolls the engines if that has changed."""


class Adapter(Schema):
    """A LoRA adapter."""

    name: Annotated[str, Field(max_length=100, pattern=r"^[A-Za-z0-9][-A-Za-z0-9._/]*$")]
    """The name that clients send as `model`."""
    path: Annotated[str, Field(max_length=1024, pattern=r"^(/|hf://|s3://)[^\x00-\x1f]*$")]
    """`hf://org/name`, `s3://bucket/prefix`, or a directory in the engines' container."""


class Autoscale(Schema):
    """Sizes a group from its demand."""

    min: Count = 1
    """The fewest cells. With 0 the model sleeps when it is idle, and a request to the endpoint wakes it."""
    max: Annotated[StrictInt, Field(ge=1, le=MAX_WORKERS)]
    """The most cells."""
    target: Annotated[StrictInt, Field(ge=1, le=100000)] | None = None
    """The requests that one cell can run at once. Default: learned from what a cell runs while it has a queue."""
    cold_start_seconds: Seconds | None = None
    """How long a new cell takes to serve. Default: measured."""
    idle_seconds: Seconds | None = None
    """How long the last cell stays after the last request. Default: derived from the cold start."""


class Canary(Schema):
    """Tries each new revision of a model's engines on a share of its requests before rolling it out."""

    traffic: Percentage = "10%"
    """The share of the endpoint's requests that the new revision gets, up to `50%`."""
    duration_seconds: Annotated[StrictInt, Field(ge=10, le=86400)] = 300
    """How long the new revision is compared with the old one before it is promoted."""
    error_tolerance: Percentage = "1%"
    """The share of requests that may fail beyond the share that fails on the old revision."""
    latency_tolerance: Percentage = "25%"
    """How much longer than the old revision it may take to the first token, and between tokens."""
    start_deadline_seconds: Annotated[StrictInt, Field(ge=10, le=86400)] = 1800
    """How long the new revision may take to serve, downloads included, before it is rolled back."""
