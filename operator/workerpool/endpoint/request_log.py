"""Gives each request an id, and writes its one line in the log."""

import json
import logging
import re
import secrets
import time

from aiohttp import web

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


def write(request: web.BaseRequest, meter: Meter) -> None:
    fields = {
        "method": request.method,
        "path": request.rel_url.raw_path,
        "model": meter.model,
        "key": meter.key,
        "status": str(meter.status),
        "error": meter.error,
        "to": meter.url,
        "revision": meter.revision,
        "attempts": str(meter.attempts or ""),
        "held": _seconds(meter.held_seconds),
        "first_byte": _seconds(meter.first_byte_seconds),
        "total": _seconds(time.monotonic() - meter.arrived),
    }
    text = " ".join(f"{name}={_quoted(value)}" for name, value in fields.items() if value)
    log.info("request id=%s %s", meter.request_id, text)


def _seconds(seconds: float) -> str:
    return f"{seconds:.3f}s" if seconds else ""


def _quoted(value: str) -> str:
    """JSON's escapes keep a client's text from ending the line, adding a field or reaching a terminal as a command."""
    value = value[:MAX_VALUE_LENGTH]
    return value if PLAIN.fullmatch(value) else json.dumps(value)
