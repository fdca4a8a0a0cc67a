"""One address in front of all of a pool's models."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool, StrictInt

from workerpool.api.endpoint_table import Priority
from workerpool.api.group import PodTemplate
from workerpool.api.schema import Operand, Schema

LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DnsName = Annotated[str, Field(max_length=253, pattern=rf"^{LABEL}(\.{LABEL})*$")]
MediaHost = Annotated[str, Field(max_length=261, pattern=rf"^(\*\.)?{LABEL}(\.{LABEL})*(:[1-9][0-9]{{0,4}})?$")]
ORIGIN_PATTERN = rf"^(\*|[a-z][-+.a-z0-9]*://{LABEL}(\.{LABEL})*(:[1-9][0-9]{{0,4}})?)$"
Origin = Annotated[str, Field(max_length=300, pattern=ORIGIN_PATTERN)]


class ClientSpec(Schema):
    """What one client may use."""

    name: Annotated[str, Field(max_length=253, pattern=r"^[-._a-zA-Z0-9]+$")]
    """Its entry in `keysSecret`."""
    priority: Priority = "Normal"
    """Who goes first while the engines are full."""
    models: Annotated[list[Operand], Field(min_length=1, max_length=64)] | None = None
    """The models, aliases and adapters that it may use. A model includes its aliases. Default: all."""
    tokens_per_minute: Annotated[StrictInt, Field(ge=1, le=10**12)] | None = None
    """Its limit of prompt and completion tokens."""
    max_requests: Annotated[StrictInt, Field(ge=1, le=10**6)] | None = None
    """Its limit of requests at once."""


class Gateway(Schema):
    """A Gateway of the Gateway API."""

    name: DnsName
    """The Gateway's name."""
    namespace: Annotated[str, Field(max_length=63, pattern=rf"^{LABEL}$")] | None = None
    """Its namespace. Default: the pool's."""
    section_name: DnsName | None = None
    """One of its listeners. Default: all that allow the route."""


class EndpointSpec(Schema):
    """An OpenAI-compatible proxy that routes on a request's `model`."""

    keys_secret: DnsName | None = None
    """A Secret in which each entry is a client's name and its keys, one a line. While it is missing or empty, no new
    replica becomes ready. Without this field, no key is asked for."""
    clients: Annotated[list[ClientSpec], Field(max_length=256)] = []
    """Priorities and limits. A client that is not listed is `Normal`, with no limit."""
    cors_origins: Annotated[list[Origin], Field(max_length=64)] = []
    """The web pages that may call it, such as `https://chat.example.com`, or `*` for all."""
    log_format: Literal["Text", "JSON"] = "Text"
    """The format of each request's log line."""
    engine_keys_secret: DnsName | None = None
    """For engines or routers that ask for an API key of their own: a Secret in which each entry is a model's `name` and
    the key to send to it."""
    media_hosts: Annotated[list[MediaHost], Field(max_length=64)] = []
    """The hosts from which the endpoint fetches a request's images, video and audio, such as `cdn.example.com`,
    `*.example.com` or `minio.storage.svc:9000`. Any other media must come as `data:` URLs."""
    replicas: Annotated[StrictInt, Field(ge=1, le=64)] = 2
    """The number of pods."""
    hold_seconds: Annotated[StrictInt, Field(ge=0, le=1800)] = 300
    """How long a request may wait for its model to have a ready engine, before it gets 503."""
    service_name: Annotated[str, Field(max_length=63, pattern=r"^[a-z]([-a-z0-9]*[a-z0-9])?$")] | None = None
    """The name of its Service. Default: the pool's."""
    host: DnsName | None = None
    """A DNS name to serve outside the cluster, through an Ingress or, with `gateway`, an HTTPRoute."""
    allow_anonymous: StrictBool = False
    """Allows `host` without `keysSecret`, for when something else in front checks who is calling."""
    ingress_class_name: DnsName | None = None
    """The class of the Ingress. Default: the cluster's default class."""
    tls_secret: DnsName | None = None
    """The Secret with the Ingress's certificate."""
    gateway: Gateway | None = None
    """The Gateway to attach an HTTPRoute to, in place of an Ingress."""
    annotations: dict[str, str] = {}
    """Annotations for the Ingress or the HTTPRoute. They override the generated ones."""
    pod_template: PodTemplate = PodTemplate()
    """Merged over the generated pod, whose container is called `endpoint`. Placeholders do not work here, and the
    pool's `env` and `podTemplate` do not apply."""
