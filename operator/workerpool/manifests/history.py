"""One of a pool's kept specs."""

from workerpool.api import names
from workerpool.api.pool import Pool
from workerpool.api.schema import Json
from workerpool.manifests.metadata import metadata

KIND = "ControllerRevision"


def name(pool: Pool, number: int, digest: str) -> str:
    return names.owned(pool, str(number), digest)


def controller_revision(pool: Pool, number: int, digest: str, source: str) -> Json:
    """The spec is text, so that the API server has no reason to rewrite it."""
    meta = metadata(pool, name(pool, number, digest)) | {"annotations": {names.SPEC_HASH: digest}}
    return {"apiVersion": "apps/v1", "kind": KIND, "metadata": meta, "revision": number, "data": {"spec": source}}
