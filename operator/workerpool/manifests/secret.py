"""A generated token."""

from workerpool.api.pool import Pool
from workerpool.api.schema import Json
from workerpool.manifests.metadata import metadata
from workerpool.specs.group import SecretRef


def secret(pool: Pool, reference: SecretRef, token: str) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata(pool, reference.name),
        "stringData": {reference.key: token},
    }
