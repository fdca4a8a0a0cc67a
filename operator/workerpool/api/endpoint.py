"""One address in front of all of a pool's models."""

from typing import Annotated

from pydantic import Field, StrictBool, StrictInt

from workerpool.api.group import PodTemplate
from workerpool.api.schema import Schema

LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DnsName = Annotated[str, Field(max_length=253, pattern=rf"^{LABEL}(\.{LABEL})*$")]
MediaHost = Annotated[str, Field(max_length=261, pattern=rf"^(\*\.)?{LABEL}(\.{LABEL})*(:[1-9][0-9]{{0,4}})?$")]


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
    """A Secret in which each entry is a client's name and its key. While the Secret is missing or empty, no new
    replica becomes ready. Without this field, no key is asked for."""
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
