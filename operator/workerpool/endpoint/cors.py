"""Lets the web pages of the table's `cors_origins` call the endpoint."""

import re
from collections.abc import Collection

from aiohttp import web

HEADER_NAMES = re.compile(r"[-\w, ]*", re.ASCII)
EXPOSED = ", ".join(
    (
        *("X-Request-Id", "Retry-After", "x-ratelimit-reset-tokens"),
        *(f"x-ratelimit-{part}-{unit}" for part in ("limit", "remaining") for unit in ("tokens", "requests")),
    )
)
REMEMBERED_SECONDS = 600


def is_preflight(request: web.BaseRequest, origins: Collection[str]) -> bool:
    """A browser asks first, and without a key."""
    asks = request.method == "OPTIONS" and "Access-Control-Request-Method" in request.headers
    return asks and _allowed(request, origins) is not None


def preflight(request: web.BaseRequest) -> web.Response:
    headers = {"Access-Control-Allow-Methods": "GET, POST, DELETE", "Access-Control-Max-Age": str(REMEMBERED_SECONDS)}
    asked = request.headers.get("Access-Control-Request-Headers", "")
    if asked and HEADER_NAMES.fullmatch(asked):
        headers["Access-Control-Allow-Headers"] = asked
    return web.Response(status=204, headers=headers)


def headers(request: web.BaseRequest, origins: Collection[str]) -> dict[str, str]:
    """Those of every reply."""
    if not origins:
        return {}
    origin = _allowed(request, origins)
    if not origin:
        return {"Vary": "Origin"}
    return {"Vary": "Origin", "Access-Control-Allow-Origin": origin, "Access-Control-Expose-Headers": EXPOSED}


def _allowed(request: web.BaseRequest, origins: Collection[str]) -> str | None:
    if "*" in origins:
        return "*"
    origin = request.headers.get("Origin")
    return origin if origin in origins else None
