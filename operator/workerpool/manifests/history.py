"""One of a pool's kept specs."""

from workerpool.api import names
from workerpool.api.pool import Pool
from workerpool.api.revision_record import RevisionRecord
from workerpool.api.schema import Json
from workerpool.manifests.metadata import metadata

KIND = "ControllerRevision"


def name(pool: Pool, number: int, digest: str) -> str:
    """The pool's UID is part of it, so that the name alone tells an object that was not written for this pool."""
    return names.owned(pool, str(number), names.digest([pool.uid, digest]))


def controller_revision(pool: Pool, number: int, digest: str, source: str, record: RevisionRecord) -> Json:
    """The spec is text, so that the API server has no reason to rewrite it."""
    annotations = {names.SPEC_HASH: digest, names.RECORD: record.model_dump_json(exclude_defaults=True)}
    meta = metadata(pool, name(pool, number, digest)) | {"annotations": annotations}
    return {"apiVersion": "apps/v1", "kind": KIND, "metadata": meta, "revision": number, "data": {"spec": source}}
