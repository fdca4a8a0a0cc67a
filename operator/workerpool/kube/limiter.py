"""A limit on concurrent work that slow work cannot use up."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

SLOW_SECONDS = 1


class Limiter:
    """Admits callers in order, a few at a time.

    A caller that takes longer than `SLOW_SECONDS` goes on, but stops counting against the limit. Calls that hang, as
    on an admission webhook, therefore delay the others only briefly.
    """

    def __init__(self, limit: int) -> None:
        self._free = asyncio.Semaphore(limit)

    @contextlib.asynccontextmanager
    async def admit(self) -> AsyncIterator[None]:
        await self._free.acquire()
        with contextlib.ExitStack() as place:
            place.callback(self._free.release)
            place.callback(asyncio.get_running_loop().call_later(SLOW_SECONDS, place.close).cancel)
            yield
