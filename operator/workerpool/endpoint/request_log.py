"""Gives each request an id, and writes its one line in the log."""

import json
import logging
import re
import secrets
import time
from datetime import UTC, datetime

from aiohttp import web

from workerpool.api.endpoint_table import Table
from workerpool.endpoint.metrics import Meter

HEADER = "X-Request-Id"
# An id reaches the logs of routers and engines as it is. Some of vLLM's KV connectors read the address of a peer from
# what follows `___` in it.
SANE_ID = re.compile(r"(?!.*___)[A-Za-z0-9][-A-Za-z0-9_.:=+/]{0,127}")
PLAIN = re.compile(r"[-A-Za-z0-9_.:+/@]+")
MAX_VALUE_LENGTH = 256

log = logging.getLogger(__name__)


def new_id() -> str:
    return secrets.token_hex(16)


def id_of(request: web.BaseRequest) -> str:
    given = request.headers.get(HEADER, "")
    return given if SANE_ID.fullmatch(given) else new_id()


class Formatter(logging.Formatter):
    """Writes each line as text or as JSON, as the table says."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")
        self._as_json = False

    def follow(self, table: Table) -> None:
        self._as_json = table.log_format == "JSON"

    def format(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", {})
        if not self._as_json:
            return " ".join([super().format(record), *(f"{name}={_text(value)}" for name, value in fields.items())])

        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": moment, "level": record.levelname, "message": record.getMessage(), **fields}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def write(request: web.BaseRequest, meter: Meter) -> None:
    usage = meter.usage
    known: dict[str, object] = {
        "id": meter.request_id,
        "method": request.method,
        "path": request.rel_url.raw_path[:MAX_VALUE_LENGTH],
        "model": meter.model,
        "key": meter.key,
        "status": meter.status,
        "error": meter.error,
        "to": meter.url,
        "revision": meter.revision,
        "attempts": meter.attempts,
        "held": round(meter.held_seconds, 3),
        "queued": round(meter.queued_seconds, 3),
        "first_byte": _at_least_a_moment(meter.first_byte_seconds),
        "total": _at_least_a_moment(time.monotonic() - meter.arrived),
    }
    fields = {name: value for name, value in known.items() if value}
    if usage.prompt:
        fields |= {"prompt_tokens": usage.prompt, "cached_tokens": usage.cached, "completion_tokens": usage.completion}
    if usage.estimated:
        fields["estimated"] = True
    log.info("request", extra={"fields": fields})


def _at_least_a_moment(seconds: float) -> float:
    return seconds and max(0.001, round(seconds, 3))


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}s"
    if isinstance(value, str):
        return value if SANE_ID.fullmatch(value) else _quoted(value)
    return json.dumps(value)


def _quoted(value: str) -> str:
    """JSON's escapes keep a client's text from ending the line, adding a field or reaching a terminal as a command."""
    value = value[:MAX_VALUE_LENGTH]
    return value if PLAIN.fullmatch(value) else json.dumps(value)
