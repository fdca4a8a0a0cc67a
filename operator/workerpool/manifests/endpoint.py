"""The endpoint's objects: a Deployment with its table, a Service, a disruption budget, and a way in from outside."""

from collections.abc import Sequence

from workerpool.api import names
from workerpool.api.endpoint import EndpointSpec
from workerpool.api.endpoint_table import FILE_NAME, Client, Route, Table
from workerpool.api.model import Model
from workerpool.api.pool import Pool
from workerpool.api.schema import Json
from workerpool.manifests import guard, service
from workerpool.manifests.disruption import DO_NOT_DISRUPT
from workerpool.manifests.metadata import metadata, with_spec
from workerpool.specs import clients, template
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec, SecretRef
from workerpool.specs.routers import known_wording, router_of
from workerpool.specs.runtimes import RUNTIMES

ADMIN_PORT = 8001
# With the query, a replica answers 503 until it has had its keys. An older image ignores it.
READINESS_PATH = "/healthz?ready"
MOUNTS = "/etc/workerpool"
# The volumes of the Secrets with the clients' and the engines' keys.
CLIENT_KEYS, ENGINE_KEYS = "client-keys", "engine-keys"
# A change to one of these rolls the replicas.
FIELDS_OF_THE_POD = ("keysSecret", "engineKeysSecret", "podTemplate")
# A replica exits as soon as its requests have ended, so this only has to be longer than any of them.
LONGEST_REQUEST_SECONDS = 3600
# Ingress has no fields for these. nginx would cut a stream after 60 s of silence and refuse a body over 1 MB.
INGRESS_ANNOTATIONS = {
    "nginx.ingress.kubernetes.io/proxy-read-timeout": str(LONGEST_REQUEST_SECONDS),
    "nginx.ingress.kubernetes.io/proxy-send-timeout": str(LONGEST_REQUEST_SECONDS),
    "nginx.ingress.kubernetes.io/proxy-buffering": "off",
    "nginx.ingress.kubernetes.io/proxy-body-size": "32m",
    "haproxy.org/timeout-server": f"{LONGEST_REQUEST_SECONDS}s",
    "nginx.org/proxy-read-timeout": f"{LONGEST_REQUEST_SECONDS}s",
    "nginx.org/client-max-body-size": "32m",
}
# Traefik takes only the certificate from an Ingress's `tls`, and would serve the host, and so its keys, in the clear.
TLS_ANNOTATIONS = {"traefik.ingress.kubernetes.io/router.tls": "true"}


def name(pool: Pool) -> str:
    """The name of all its objects but the Services and the Secret."""
    return names.owned(pool, names.ENDPOINT_NAME)


def service_name(pool: Pool, endpoint: EndpointSpec) -> str:
    return endpoint.service_name or names.owned(pool)


def url(pool: Pool, endpoint: EndpointSpec) -> str:
    return f"http://{names.host(pool, service_name(pool, endpoint))}:{names.HTTP_SERVICE_PORT}"


def push_token(pool: Pool) -> SecretRef:
    return SecretRef(names.owned(pool, names.ENDPOINT_NAME, "token"))


def selector(pool: Pool) -> dict[str, str]:
    """Its pods lack the pool label, which marks workers for the operator, for an HPA and for users' own selectors."""
    return {names.ENDPOINT: pool.name}


def table(blueprint: Blueprint, endpoint: EndpointSpec, version: int, written: Sequence[Model] = ()) -> Table:
    """What the spec alone says. `written` are the spec's models, if the blueprint runs some from an earlier spec."""
    pool = blueprint.pool
    models = blueprint.spec.models
    routes = {model.served_name or model.name: _route(model, blueprint) for model in models}
    return Table(
        namespace=pool.namespace,
        pool=pool.name,
        uid=pool.uid,
        version=version,
        hold_seconds=endpoint.hold_seconds,
        routes=routes,
        wording=known_wording(),
        media_hosts=tuple(endpoint.media_hosts),
        aliases=clients.aliases(models),
        clients=_clients(endpoint, written or models, models),
        cors_origins=tuple(endpoint.cors_origins),
        log_format=endpoint.log_format,
        replicas_at=(f"{names.host(pool, names.subdomain(pool, names.ENDPOINT_NAME))}:{ADMIN_PORT}",),
    )


def _clients(endpoint: EndpointSpec, written: Sequence[Model], running: Sequence[Model]) -> dict[str, Client]:
    found = {}
    for client in endpoint.clients:
        found[client.name] = Client(
            priority=client.priority,
            names=clients.granted(client.models, written, running) if client.models else None,
            tokens_per_minute=client.tokens_per_minute,
            max_requests=client.max_requests,
        )
    return found


def _route(model: Model, blueprint: Blueprint) -> Route:
    runtime = RUNTIMES[model.runtime]
    route = Route(
        model=model.name,
        url=names.model_url(blueprint.pool, model.name),
        ignores_adapter_at=runtime.ignores_adapter_at,
        asks_for_usage=runtime.asks_for_usage,
        salts_cache_at=runtime.salts_cache_at,
    )
    routers = blueprint.routers(model.name)
    if not routers:
        return route
    kind = router_of(model)
    drops = kind.drops.get(model.runtime, {}) if _is_pinned_release(routers) else {}
    of_routers = {
        "hashes_request_id": kind.hashes_request_id(model, routers.settings),
        "router_timeout_seconds": kind.timeout_seconds(routers.settings),
        "router_drops": dict(drops),
        "salts_cache_at": tuple(path for path in route.salts_cache_at if "cache_salt" not in drops.get(path, ())),
    }
    return route.model_copy(update=of_routers)


def _is_pinned_release(routers: GroupSpec) -> bool:
    """Another image or command may hold a router that passes more on."""
    return bool(routers.default_image) and not routers.settings.group.command


def replicas_service(pool: Pool) -> Json:
    """By its name the replicas find each other."""
    return service.headless(pool, names.subdomain(pool, names.ENDPOINT_NAME), selector(pool))


def objects(pool: Pool, endpoint: EndpointSpec, routing: Table, image: str, replicas: int) -> dict[str, Json]:
    """All but the Secret and `replicas_service`, by kind."""
    manifests = [
        _config_map(pool, routing),
        _deployment(pool, endpoint, image, replicas),
        _service(pool, endpoint),
        _budget(pool),
        *([_way_in(pool, endpoint)] if endpoint.host else []),
    ]
    return {manifest["kind"]: manifest for manifest in manifests}


def _config_map(pool: Pool, routing: Table) -> Json:
    data = {FILE_NAME: routing.model_dump_json(exclude_defaults=True)}
    meta = metadata(pool, name(pool)) | {"annotations": {names.SPEC_HASH: names.digest(data)}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": data}


def _service(pool: Pool, endpoint: EndpointSpec) -> Json:
    ports = [{"name": "http", "port": names.HTTP_SERVICE_PORT, "targetPort": "http"}]
    return with_spec(pool, "v1", "Service", service_name(pool, endpoint), {"selector": selector(pool), "ports": ports})


def _budget(pool: Pool) -> Json:
    spec = {
        "selector": {"matchLabels": selector(pool)},
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    return with_spec(pool, "policy/v1", "PodDisruptionBudget", name(pool), spec)


def _deployment(pool: Pool, endpoint: EndpointSpec, image: str, replicas: int) -> Json:
    pod = {"metadata": {"labels": selector(pool)}, "spec": _pod_spec(pool, endpoint, image)}
    if endpoint.replicas == 1:  # Its budget lets it go, and Karpenter would take it with no other to answer.
        pod["metadata"]["annotations"] = {DO_NOT_DISRUPT: "true"}
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": selector(pool)},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": 0}},
        "revisionHistoryLimit": 2,
        "template": template.merge(pod, endpoint.pod_template.model_dump(exclude_defaults=True)),
    }
    return with_spec(pool, "apps/v1", "Deployment", name(pool), spec)


def _pod_spec(pool: Pool, endpoint: EndpointSpec, image: str) -> Json:
    # Each is mounted, and passed to the flag of the same name. A replica starts without users' Secrets, so that it can
    # tell the operator that it has no keys, and it is not ready until it has.
    volumes: dict[str, Json] = {
        "table": {"configMap": {"name": name(pool)}},
        "push-token": {"secret": {"secretName": push_token(pool).name}},
        "pool-key": {"secret": {"secretName": guard.key(pool).name}},
    }
    for volume, secret in ((CLIENT_KEYS, endpoint.keys_secret), (ENGINE_KEYS, endpoint.engine_keys_secret)):
        volumes |= {volume: {"secret": {"secretName": secret, "optional": True}}} if secret else {}
    paths = {volume: f"{MOUNTS}/{volume}" for volume in volumes}
    health = {"httpGet": {"path": "/healthz", "port": "admin"}, "timeoutSeconds": 5}
    container = {
        "name": names.ENDPOINT_NAME,
        "image": image,
        "command": [
            *("python", "-m", "workerpool.endpoint", f"--port={names.HTTP_SERVICE_PORT}", f"--admin-port={ADMIN_PORT}"),
            *(f"--{flag}={path}" for flag, path in (paths | {"table": f"{paths['table']}/{FILE_NAME}"}).items()),
        ],
        "ports": [
            {"name": "http", "containerPort": names.HTTP_SERVICE_PORT},
            {"name": "admin", "containerPort": ADMIN_PORT},
        ],
        "volumeMounts": [{"name": volume, "mountPath": path, "readOnly": True} for volume, path in paths.items()],
        "startupProbe": health | {"periodSeconds": 1, "failureThreshold": 120},
        "readinessProbe": health | {"httpGet": {"path": READINESS_PATH, "port": "admin"}, "periodSeconds": 5},
        "livenessProbe": health | {"periodSeconds": 10, "failureThreshold": 6},
        "resources": {"requests": {"cpu": "250m", "memory": "150Mi"}, "limits": {"memory": "1Gi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}
    return {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": LONGEST_REQUEST_SECONDS,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
        "volumes": [{"name": volume, **source} for volume, source in volumes.items()],
        "topologySpreadConstraints": [
            spread | {"labelSelector": {"matchLabels": selector(pool)}, "matchLabelKeys": ["pod-template-hash"]}
        ],
    }


def _way_in(pool: Pool, endpoint: EndpointSpec) -> Json:
    """The Ingress or the HTTPRoute for `host`."""
    backend, port = service_name(pool, endpoint), names.HTTP_SERVICE_PORT
    if endpoint.gateway:
        rule = {"backendRefs": [{"name": backend, "port": port}], "timeouts": {"request": "0s"}}  # 0s is no limit.
        spec: Json = {"parentRefs": [endpoint.gateway.given()], "hostnames": [endpoint.host], "rules": [rule]}
        api_version, kind, annotations = "gateway.networking.k8s.io/v1", "HTTPRoute", endpoint.annotations
    else:
        path = {"path": "/", "pathType": "Prefix", "backend": {"service": {"name": backend, "port": {"number": port}}}}
        spec = {"rules": [{"host": endpoint.host, "http": {"paths": [path]}}]}
        spec |= {"ingressClassName": endpoint.ingress_class_name} if endpoint.ingress_class_name else {}
        spec |= {"tls": [{"hosts": [endpoint.host], "secretName": endpoint.tls_secret}]} if endpoint.tls_secret else {}
        generated = INGRESS_ANNOTATIONS | (TLS_ANNOTATIONS if endpoint.tls_secret else {})
        api_version, kind, annotations = "networking.k8s.io/v1", "Ingress", generated | endpoint.annotations
    annotations = annotations | {names.SPEC_HASH: names.digest([spec, annotations])}
    meta = metadata(pool, name(pool)) | {"annotations": annotations}
    return {"apiVersion": api_version, "kind": kind, "metadata": meta, "spec": spec}
