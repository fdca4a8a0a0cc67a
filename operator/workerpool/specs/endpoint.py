"""What the schema cannot say about `spec.endpoint`. Every check yields `path: cause; fix`."""

from collections.abc import Iterator

from workerpool.api import names
from workerpool.api.endpoint import EndpointSpec
from workerpool.api.schema import GROUP
from workerpool.specs import clients, flags, template
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.runtimes import RUNTIMES
from workerpool.specs.settings import Settings

PATH = "spec.endpoint"
# Checks that the CRD makes too.
NO_KEYS = "anyone who can reach it could use the models; set keysSecret, or allowAnonymous: true"
NO_HOST = "has no effect without host; set host, or remove it"
NOT_WITH_GATEWAY = "is for an Ingress, and gateway makes an HTTPRoute; remove one of them"
NEEDS_HOST = ("ingressClassName", "tlsSecret", "gateway", "annotations")
ONLY_FOR_INGRESS = ("ingressClassName", "tlsSecret")


def problems(blueprint: Blueprint) -> Iterator[str]:
    if endpoint := blueprint.spec.endpoint:
        yield from _exposure(endpoint)
        yield from _served_names(blueprint)
        yield from clients.problems(blueprint, endpoint)
        yield from _object_names(blueprint, endpoint)
        yield from _engine_keys(blueprint, endpoint)
        yield from _pod_template(endpoint)


def _exposure(endpoint: EndpointSpec) -> Iterator[str]:
    given = endpoint.given()
    if endpoint.host and not endpoint.keys_secret and not endpoint.allow_anonymous:
        yield f"{PATH}.host: {NO_KEYS}"
    yield from (f"{PATH}.{field}: {NO_HOST}" for field in NEEDS_HOST if field in given and not endpoint.host)
    yield from (
        f"{PATH}.{field}: {NOT_WITH_GATEWAY}" for field in ONLY_FOR_INGRESS if field in given and endpoint.gateway
    )


def _served_names(blueprint: Blueprint) -> Iterator[str]:
    if not blueprint.spec.models:
        yield f"{PATH}: there is no model to serve; add one to spec.models, or remove the endpoint"
    first: dict[str, int] = {}
    for i, model in enumerate(blueprint.spec.models):
        name = model.served_name or model.name
        if first.setdefault(name, i) != i:
            yield (
                f"spec.models[{i}].servedName: spec.models[{first[name]}] is also served as {name}, and the endpoint "
                "routes by that name; give one of them another servedName"
            )


def _object_names(blueprint: Blueprint, endpoint: EndpointSpec) -> Iterator[str]:
    owners = {model.name: f"spec.models[{i}]" for i, model in enumerate(blueprint.spec.models)}
    for name, group in blueprint.groups.items():
        owners |= {name: group.settings.path, f"{name}-pods": group.settings.path}
    if endpoint.service_name == names.subdomain(blueprint.pool, names.ENDPOINT_NAME):
        yield f"{PATH}.serviceName: {endpoint.service_name} is kept for the replicas' own Service; choose another"
    for name, path in owners.items():
        if name in (names.ENDPOINT_NAME, f"{names.ENDPOINT_NAME}-pods"):
            yield f"{path}.name: the name {name} is taken by {PATH}; choose another"
        elif endpoint.service_name == names.owned(blueprint.pool, name):
            yield f"{PATH}.serviceName: {endpoint.service_name} is kept for the Service of {path}; choose another"


def _engine_keys(blueprint: Blueprint, endpoint: EndpointSpec) -> Iterator[str]:
    for group in () if endpoint.engine_keys_secret else blueprint.groups.values():
        if group.component in ("engine", "router") and _asks_for_key(group.settings):
            yield (
                f"{PATH}.engineKeysSecret: the model {group.model} asks for an API key, and clients' keys are not "
                f"passed on; name a Secret whose entry {group.model} holds that key"
            )


def _asks_for_key(settings: Settings) -> bool:
    """Routers are told to in the same words as engines."""
    for runtime in RUNTIMES.values():
        if flags.last(settings, *runtime.key_flags):
            return True
        if any(variable.name in runtime.key_variables for variable in settings.env):
            return True
    return False


def _pod_template(endpoint: EndpointSpec) -> Iterator[str]:
    path, metadata, spec = f"{PATH}.podTemplate", endpoint.pod_template.metadata, endpoint.pod_template.spec
    for key in (*metadata.labels, *metadata.annotations):
        if key.startswith(f"{GROUP}/"):
            yield f"{path}.metadata: {key} has the operator's prefix; use another"
    if malformed := list(template.malformed(spec, f"{path}.spec")):
        yield from malformed
        return
    if "hostNetwork" in spec:
        yield f"{path}.spec.hostNetwork: the endpoint's ports are fixed, so it runs on the pod network; remove it"
    merged = template.merge({"containers": [{"name": names.ENDPOINT_NAME, "image": "ours"}]}, spec)
    images = {container["name"]: container.get("image") for container in merged.get("containers", ())}
    if names.ENDPOINT_NAME not in images:
        yield f"{path}.spec: would remove the {names.ENDPOINT_NAME} container; merge into it instead"
    for name in (name for name, image in images.items() if not image):
        yield f"{path}.spec.containers: {name} has no image; the generated container is called {names.ENDPOINT_NAME}"
