"""The CustomResourceDefinition, generated from the models."""

from pydantic import BaseModel

from workerpool.api.pool import PoolSpec
from workerpool.api.schema import API_VERSION, GROUP, KIND, PLURAL, REGISTRY_KEY, VERSION, Json
from workerpool.api.status import PoolStatus
from workerpool.manifests import cel
from workerpool.specs import registries

DESCRIPTION = "Routers, engines, a Ray cluster and other workers, each with a block of ports on its node."
# Not Adapter: server-side apply removes a keyed list with its last entry, and `adapters: []` would turn LoRA off.
NAMED_ITEMS = {"Model", "Engine", "RayWorkerGroup", "WorkerGroup", "Port", "EnvVar", "ClientSpec"}
# The API server refuses a whole status for one list that is too long. So a list has a bound of its own only if the
# operator cuts it short, and otherwise one that no pool reaches before etcd's limit of 1.5 MiB for an object.
STATUS_LIST_BOUNDS = {"conditions": 32, "unreachable": 20, "nodes": 32}
LONGEST_STATUS_LIST = 65536
# Deleting the CRD would delete every pool, so each tool is told to leave it.
KEEP = {
    "helm.sh/resource-policy": "keep",
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}
COLUMNS = [
    ("Ready", "string", '.status.conditions[?(@.type=="Ready")].status', 0),
    ("Workers", "string", ".status.workers", 0),
    ("State", "string", '.status.conditions[?(@.type=="Reconciling")].reason', 0),
    ("Job", "string", ".status.job.state", 0),
    ("Age", "date", ".metadata.creationTimestamp", 0),
    ("URL", "string", ".status.endpoints[0].url", 1),
    ("Message", "string", '.status.conditions[?(@.type=="Reconciling")].message', 1),
]


def crd() -> Json:
    spec = _schema(PoolSpec, strict=False)
    # The scale subresource needs a value. Any other default would look as if the user had written it.
    spec["properties"]["replicas"]["default"] = 1
    status = _schema(PoolStatus, strict=False)
    _bound_lists(status)
    status["properties"]["conditions"] |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
    # Until the operator has written one, kstatus would take a pool without a status for finished.
    status["default"] = {"observedGeneration": 0}
    schema = _root(spec, status) | {"x-kubernetes-validations": cel.ROOT}
    scale = {
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.selector",
    }
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}, "scale": scale},
        "additionalPrinterColumns": [_column(*column) for column in COLUMNS],
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{PLURAL}.{GROUP}", "annotations": KEEP},
        "spec": {
            "group": GROUP,
            "names": {"kind": KIND, "plural": PLURAL, "singular": KIND.lower(), "shortNames": ["wp"]},
            "scope": "Namespaced",
            "versions": [version],
        },
    }


def json_schema() -> Json:
    """For editors, which must be told that unknown fields are mistakes."""
    root = _root(_schema(PoolSpec, strict=True), {"type": "object"})
    root["properties"] |= {"apiVersion": {"const": API_VERSION}, "kind": {"const": KIND}}
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": KIND, **root}


def _column(name: str, kind: str, path: str, priority: int) -> Json:
    column: Json = {"name": name, "type": kind, "jsonPath": path}
    if priority:  # The API server does not store a 0, and Argo CD would find the CRD out of sync for ever.
        column["priority"] = priority
    return column


def _root(spec: Json, status: Json) -> Json:
    text = {"type": "string"}
    properties = {"apiVersion": text, "kind": text, "metadata": {"type": "object"}, "spec": spec, "status": status}
    return {"type": "object", "description": DESCRIPTION, "required": ["spec"], "properties": properties}


def _schema(model: type[BaseModel], strict: bool) -> Json:
    """Pydantic's schema in the structural form that Kubernetes takes: no references and no unions."""
    root = model.model_json_schema()
    definitions = root.pop("$defs")
    return _convert(root, definitions, strict)


def _convert(field: Json, definitions: Json, strict: bool) -> Json:
    field = with_choices(_without_null(field))
    model = _referred_model(field)
    field = definitions.get(model, {}) | field
    converted = {key: value for key, value in field.items() if key not in ("$ref", "title", "default")}

    if "description" in field:
        converted["description"] = describe(field)
    if "properties" in field:
        converted["properties"] = {}
        for name, inner in field["properties"].items():
            converted["properties"][name] = _convert(inner, definitions, strict)
    if "items" in field:
        converted["items"] = _convert(field["items"], definitions, strict)

    others = converted.pop("additionalProperties", None)
    if isinstance(others, dict):
        converted["additionalProperties"] = _convert(others, definitions, strict)
    elif strict and others is not None:
        converted["additionalProperties"] = others
    elif others:
        converted["x-kubernetes-preserve-unknown-fields"] = True

    if not strict:
        converted |= _kubernetes_extensions(field, model)
    return converted


def _without_null(field: Json) -> Json:
    """An optional field as its one other type. Kubernetes takes a null for a field that is left out."""
    plain = {key: value for key, value in field.items() if key != "anyOf"}
    for option in field.get("anyOf", ()):
        if option.get("type") != "null":
            return {**plain, **option}
    return plain


def _referred_model(field: Json) -> str:
    reference: str = field.get("$ref", "")
    return reference.rpartition("/")[2]


def _kubernetes_extensions(field: Json, model: str) -> Json:
    extensions: Json = {}
    if "items" in field and _referred_model(field["items"]) in NAMED_ITEMS:
        extensions["x-kubernetes-list-type"] = "map"
        extensions["x-kubernetes-list-map-keys"] = ["name"]
    elif "items" in field:  # With keys, the managedFields of the status would list every pod.
        extensions["x-kubernetes-list-type"] = "atomic"
    if rules := cel.rules(model):
        extensions["x-kubernetes-validations"] = rules
    return extensions


def _bound_lists(schema: Json) -> None:
    for name, field in schema.get("properties", {}).items():
        if "items" in field:
            field["maxItems"] = STATUS_LIST_BOUNDS.get(name, LONGEST_STATUS_LIST)
        _bound_lists(field.get("items", field))


def with_choices(field: Json) -> Json:
    """Fills in the enum of a field whose values come from a registry."""
    if REGISTRY_KEY not in field:
        return field
    rest = {key: value for key, value in field.items() if key != REGISTRY_KEY}
    return rest | {"enum": registries.choices(field[REGISTRY_KEY])}


def describe(field: Json) -> str:
    """A field's description on one line, with its default unless the text already gives it."""
    text, default = " ".join(field["description"].split()), field.get("default")
    stated = not default or isinstance(default, dict) or "Default" in text
    return text if stated else f"{text} Default: `{str(default).lower() if default is True else default}`."
