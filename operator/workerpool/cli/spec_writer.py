"""Replaces a pool's spec in such a way that the next `kubectl apply` still ends with exactly its file.

Either kind of apply removes only what it is recorded to have set: a client-side one by an annotation, and a server-side
one by `managedFields`, where the fields of another writer are also a conflict. So both records get the new spec.
"""

import json
from contextlib import suppress

from workerpool.api.schema import KIND, Json
from workerpool.api.status import timestamp
from workerpool.cli.cluster import LivePool
from workerpool.cli.output import fail
from workerpool.kube.client import Api, ApiError

FIELD_MANAGER = "workerpool-undo"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
SIZE_FIELDS = ("replicas", "suspend")  # They are in no revision.
TRIES = 10  # The operator writes the status once a second, and each write is a conflict for `_hand_over`.


def with_size_of(current: Json, spec: Json) -> Json:
    return spec | {field: current[field] for field in SIZE_FIELDS if field in current}


async def replace(api: Api, live: LivePool, spec: Json, dry_run: bool) -> None:
    meta, pool = live.body["metadata"], live.pool
    patch: list[Json] = [
        {"op": "test", "path": "/metadata/uid", "value": pool.uid},
        {"op": "test", "path": "/metadata/generation", "value": live.generation},
        {"op": "add", "path": "/spec", "value": with_size_of(live.spec, spec)},
    ]
    with suppress(KeyError, TypeError, ValueError):  # No client-side apply has left a record.
        applied = json.loads(meta["annotations"][LAST_APPLIED])
        record = json.dumps(applied | {"spec": with_size_of(applied["spec"], spec)}, separators=(",", ":"))
        patch.append({"op": "add", "path": f"/metadata/annotations/{LAST_APPLIED.replace('/', '~1')}", "value": record})
    query = {"fieldManager": FIELD_MANAGER, "dryRun": "All" if dry_run else ""}
    try:
        await api.call("PATCH", KIND, pool.namespace, pool.name, patch, **query)
    except ApiError as error:
        if error.code == 422 and (await api.get(KIND, pool.namespace, pool.name)).get("spec") != live.spec:
            fail([f"{live.title} was edited just now; look at its history, and try again"])
        raise
    if not dry_run and (applier := _applier(meta)):
        await _hand_over(api, live, applier)


def _applier(meta: Json) -> Json | None:
    """The entry of `managedFields` of whoever last applied the spec."""

    def applies(entry: Json) -> bool:
        fields = entry.get("fieldsV1", {})
        client_side = f"f:{LAST_APPLIED}" in fields.get("f:metadata", {}).get("f:annotations", ())
        return client_side or (entry["operation"] == "Apply" and bool(_spec_fields(fields)))

    appliers = filter(applies, meta.get("managedFields", ()))
    return max(appliers, key=lambda entry: (entry["operation"] == "Apply", entry.get("time", "")), default=None)


def _spec_fields(fields: Json) -> set[str]:
    return set(fields.get("f:spec", ())) - {f"f:{field}" for field in SIZE_FIELDS}


async def _hand_over(api: Api, live: LivePool, applier: Json) -> None:
    """Gives the applier the fields that were just written, as kubectl does when it changes to server-side apply."""
    pool, merged_in = live.pool, {(FIELD_MANAGER, "Update", None), _identity(applier)}
    for tries_left in reversed(range(TRIES)):
        meta = (await api.get(KIND, pool.namespace, pool.name))["metadata"]
        entries: list[Json] = []
        merged: Json = applier | {"fieldsV1": {}, "time": timestamp(api.server_time)}
        for entry in meta["managedFields"]:
            if _identity(entry) in merged_in:
                merged["fieldsV1"] = _union(merged["fieldsV1"], entry["fieldsV1"])
            else:
                entries.append(entry)
        if not merged["fieldsV1"]:
            return
        patch = {"metadata": {"resourceVersion": meta["resourceVersion"], "managedFields": [*entries, merged]}}
        try:
            await api.call("PATCH", KIND, pool.namespace, pool.name, patch, fieldManager=FIELD_MANAGER)
        except ApiError as error:
            if error.code != 409 or not tries_left:
                fail([f"the spec is written, but the next server-side apply may need --force-conflicts: {error}"])
        else:
            return


def _identity(entry: Json) -> tuple[str, str, str | None]:
    return entry["manager"], entry["operation"], entry.get("subresource")


def _union(ours: Json, theirs: Json) -> Json:
    """Of two sets in the FieldsV1 format, where a field is in the set if it has no children or has the child `.`."""
    united = ours | theirs
    for key in ours.keys() & theirs.keys():
        united[key] = _union(ours[key], theirs[key])
        if united[key] and not (ours[key] and theirs[key]):
            united[key]["."] = {}
    return united
