"""Each replica calls every other's admin port, and is sent its news for as long as both run.

Both ends prove that they have the operator's token without showing it, since an address from the DNS may have passed
to a stranger's pod.
"""

import asyncio
import contextlib
import hmac
import ipaddress
import logging
import secrets
from collections.abc import Sequence

import aiohttp
import msgspec
from aiohttp import web
from yarl import URL

from workerpool.endpoint.config import Config
from workerpool.endpoint.limits import Limits
from workerpool.endpoint.replicas.agreement import Agreement
from workerpool.endpoint.replicas.news import Event, Mail, News, Outbox
from workerpool.endpoint.replicas.others import Others
from workerpool.endpoint.upstream import addresses_of

PATH = "/news/1"  # Other messages need another number, and replicas of two releases then each act alone.
NAME_HEADER, PROOF_HEADER = "X-Replica", "X-Proof"
SEARCH_SECONDS = 2
HEARTBEAT_SECONDS = 1
PAUSE_SECONDS = 0.002  # after each message, for each listener, so that a busy replica tells many changes in one
LENGTH_BYTES = 4

Address = tuple[str, int]

log = logging.getLogger(__name__)


class Links:
    def __init__(
        self, config: Config, limits: Limits, others: Others, outbox: Outbox, agreement: Agreement, admin_port: int
    ) -> None:
        self._config, self._others, self._outbox, self._agreement = config, others, outbox, agreement
        self._admin_port = admin_port
        self._listening: dict[Address, asyncio.Task[None]] = {}
        self._found: set[Address] = set()
        self._own: set[Address] = set()
        self._closed = False
        timeout = aiohttp.ClientTimeout(sock_connect=limits.connect_seconds, sock_read=limits.answer_seconds)
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout)

    @property
    def found(self) -> int:
        """How many other replicas the DNS lists."""
        return len(self._found - self._own)

    async def aclose(self) -> None:
        self._closed = True
        self._outbox.changed()
        for task in self._listening.values():
            task.cancel()
        await self._session.close()

    async def search(self) -> None:
        while True:
            self._found = await _resolve(self._config.table.replicas_at)
            for address in self._found:
                self._listen_to(address)
            await asyncio.sleep(SEARCH_SECONDS)

    async def tell(self, request: web.Request) -> web.StreamResponse:
        listener, nonce, port = (request.query.get(name, "") for name in ("name", "nonce", "port"))
        if not request.transport or not request.remote:  # It has gone already.
            raise web.HTTPBadRequest
        own_host = _plain(request.transport.get_extra_info("sockname")[0])
        if not self._is_proof(request.headers.get(PROOF_HEADER, ""), "listen", own_host, listener, nonce, port):
            raise web.HTTPUnauthorized

        name = self._others.own_name
        response = web.StreamResponse(headers={NAME_HEADER: name, PROOF_HEADER: self._proof("tell", name, nonce)})
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            if listener != name:
                self._listen_to((_plain(request.remote), int(port)))  # The DNS may take a while to list it.
                await self._keep_telling(listener, response)
        return response

    async def _keep_telling(self, listener: str, response: web.StreamResponse) -> None:
        mail = Mail()
        mail.events = self._agreement.summary()
        caches = self._agreement.caches()
        self._outbox.mails.add(mail)
        try:
            while not self._closed:
                events: list[Event] = mail.events
                mail.events = []
                mail.is_due.clear()
                if cache := next(caches, None):
                    events.append(cache)
                    mail.is_due.set()

                message = msgspec.msgpack.encode(self._agreement.news_for(listener, events))
                await response.write(len(message).to_bytes(LENGTH_BYTES) + message)
                await asyncio.sleep(PAUSE_SECONDS * len(self._outbox.mails))
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(HEARTBEAT_SECONDS):
                        await mail.is_due.wait()
        finally:
            self._outbox.mails.discard(mail)

    def _listen_to(self, address: Address) -> None:
        if address in self._listening or address in self._own or self._closed:
            return
        task = asyncio.create_task(self._listen(address))
        task.add_done_callback(lambda _: self._listening.pop(address))
        self._listening[address] = task

    async def _listen(self, address: Address) -> None:
        host, port = address
        query = {"name": self._others.own_name, "nonce": secrets.token_hex(16), "port": str(self._admin_port)}
        url = URL.build(scheme="http", host=host, port=port, path=PATH, query=query)
        headers = {PROOF_HEADER: self._proof("listen", host, *query.values())}
        with contextlib.suppress(aiohttp.ClientError, OSError, EOFError):
            async with self._session.get(url, headers=headers, allow_redirects=False) as response:
                name = response.headers.get(NAME_HEADER, "")
                if not self._is_proof(response.headers.get(PROOF_HEADER, ""), "tell", name, query["nonce"]):
                    return
                if name == self._others.own_name:
                    self._own.add(address)
                elif name not in self._others.heard:  # It may have several addresses.
                    await self._keep_hearing(name, host, response.content)

    async def _keep_hearing(self, name: str, host: str, stream: aiohttp.StreamReader) -> None:
        self._others.hear(name, 0, 0)
        log.info("hearing the replica at %s", host)
        try:
            while True:
                length = int.from_bytes(await stream.readexactly(LENGTH_BYTES))
                self._agreement.hear(name, msgspec.msgpack.decode(await stream.readexactly(length), type=News))
        finally:
            self._agreement.forget(name)
            log.info("no longer hearing the replica at %s", host)

    def _proof(self, *words: str) -> str:
        return self._config.signature("replicas", *words)

    def _is_proof(self, shown: str, *words: str) -> bool:
        return self._config.has_token and shown.isascii() and hmac.compare_digest(shown, self._proof(*words))


async def _resolve(places: Sequence[str]) -> set[Address]:
    found = set()
    for place in places:
        host, _, port = place.rpartition(":")
        with contextlib.suppress(OSError):  # Links that exist do not depend on the DNS.
            found |= {(address, int(port)) for address in await addresses_of(host)}
    return found


def _plain(host: str) -> str:
    """A socket for both families gives an IPv4 address as `::ffff:10.0.0.1`."""
    address = ipaddress.ip_address(host)
    return str(getattr(address, "ipv4_mapped", None) or address)
