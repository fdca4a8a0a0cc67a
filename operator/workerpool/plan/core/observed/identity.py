"""The labels and the annotation by which a pod says which worker it is. They never change after its creation."""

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
KEYS = (*LABELS, names.RECORD)

Identity = Mapping[str, str]  # the values of those keys that a pod has


def of(metadata: Json) -> Identity:
    labels, annotations = metadata.get("labels", {}), metadata.get("annotations", {})
    found = {key: labels[key] for key in LABELS if key in labels}
    return found | {names.RECORD: annotations[names.RECORD]} if names.RECORD in annotations else found


def checksum(identity: Identity) -> str:
    """The cell's id is left out: it cannot be worked out again, so the status holds it as it is."""
    text = "\n".join(identity.get(key, "") for key in KEYS if key != names.CELL_ID)
    return f"{zlib.crc32(text.encode()):08x}"


def record(identity: Identity) -> Record | None:
    return _read_record(identity.get(names.RECORD, ""))


@functools.lru_cache(4096)
def _read_record(text: str) -> Record | None:
    try:
        return Record.model_validate_json(text)
    except ValueError:
        return None
