"""The labels and annotations by which a pod says which worker it is. Only a new version of the hash changes them."""

import functools
import zlib
from collections.abc import Mapping

from workerpool.api import names
from workerpool.api.record import Record
from workerpool.api.schema import Json

LABELS = (
    names.POOL,
    names.GROUP_NAME,
    names.CELL,
    names.WORKER,
    names.COMPONENT,
    names.MODEL,
    names.GENERATION,
    names.REVISION,
    names.CELL_ID,
)
ANNOTATIONS = (names.RECORD, names.HASH_VERSION)
# The cell's id cannot be worked out again, so the status holds it as it is.
_IN_CHECKSUM = (*(key for key in LABELS if key != names.CELL_ID), names.RECORD)

Identity = Mapping[str, str]  # the values of those keys that a pod has


def of(metadata: Json) -> Identity:
    labels = metadata.get("labels", {})
    annotations = metadata.get("annotations", {})
    found = {key: labels[key] for key in LABELS if key in labels}
    found |= {key: annotations[key] for key in ANNOTATIONS if key in annotations}
    return found


def checksum(identity: Identity) -> str:
    values = [identity.get(key, "") for key in _IN_CHECKSUM]
    if names.HASH_VERSION in identity:  # Stored statuses hold the checksums of pods that have none.
        values.append(identity[names.HASH_VERSION])
    text = "\n".join(values)
    return f"{zlib.crc32(text.encode()):08x}"


def record(identity: Identity) -> Record | None:
    return _read_record(identity.get(names.RECORD, ""))


@functools.lru_cache(4096)
def _read_record(text: str) -> Record | None:
    try:
        return Record.model_validate_json(text)
    except ValueError:
        return None
