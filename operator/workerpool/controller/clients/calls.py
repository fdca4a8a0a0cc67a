"""HTTP calls to workers, and the ways in which they fail."""

from collections.abc import Mapping
from typing import Literal

import aiohttp
from yarl import URL

from workerpool.api.guard import DOWN_HEADER
from workerpool.plan.core.observed.snapshot import Unknown

MAX_ERROR_LENGTH = 300

Cause = Literal["not listening", "unreachable", "refused", "unreadable"]


class CallFailed(Exception):
    """A worker did not tell us what we asked. It says nothing about whether the worker is empty or idle.

    `not listening`: its node or its guard answered that nothing has the port open.
    `unreachable`: there was no route to it, or no whole answer in time.
    `refused`: it answered with an error, whose code is `status` and whose text is `detail`.
    `unreadable`: it answered, but not with what we asked for.
    """

    def __init__(self, cause: Cause, detail: str, status: int = 0) -> None:
        super().__init__(f"{cause}: {detail}")
        self.cause = cause
        self.detail = detail
        self.status = status

    def as_unknown(self, when: str) -> Unknown:
        """The cause continues a sentence that begins with the pod's name."""
        # The details of these two vary from try to try, and each change would be written to the status.
        if self.cause == "not listening":
            return Unknown("refuses connections")
        if self.cause == "unreachable":
            return Unknown("does not answer")
        answer = self.status or "with something unreadable"
        return Unknown(f"answers {answer} {when} ({self.detail})", refused=True)


def session() -> aiohttp.ClientSession:
    """Without a limit on connections, a pod that hangs delays no call to another."""
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    return aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=8, sock_connect=2))


async def call(
    http: aiohttp.ClientSession, method: str, url: str, body: object = None, headers: Mapping[str, str] | None = None
) -> str:
    """Returns the text of a successful answer, or raises CallFailed. The URL must already be encoded."""
    try:
        target = URL(url, encoded=True)
        async with http.request(method, target, json=body, headers=headers, allow_redirects=False) as response:
            text = await response.text(errors="replace")
    except aiohttp.ClientConnectorError as error:
        closed = isinstance(error.os_error, ConnectionRefusedError)
        raise CallFailed("not listening" if closed else "unreachable", str(error)) from error
    except (aiohttp.ClientError, TimeoutError) as error:
        raise CallFailed("unreachable", str(error) or "the answer timed out") from error
    if DOWN_HEADER in response.headers:
        raise CallFailed("not listening", "its guard says so")
    if response.status >= 300:
        raise CallFailed("refused", " ".join(text[:MAX_ERROR_LENGTH].split()), response.status)
    return text
