"""Fetches media from the table's `media_hosts`, and passes them on as `data:` URLs.

An engine is never given a URL, not even an allowed one. It might read the URL differently, and vLLM and llama.cpp
follow a redirect to anywhere.
"""

import asyncio
import base64
import itertools
import re
from collections.abc import Mapping, Sequence

import aiohttp
from msgspec import Raw
from yarl import URL

from workerpool.endpoint import media_fields
from workerpool.endpoint.body import as_object
from workerpool.endpoint.config import Config
from workerpool.endpoint.errors import Refusal
from workerpool.endpoint.limits import Limits
from workerpool.endpoint.media_fields import Reference
from workerpool.endpoint.room import Claim
from workerpool.endpoint.upstream import Pieces

MAX_URLS = 64  # in one request
MAX_REDIRECTS = 5
REDIRECTS = (301, 302, 303, 307, 308)
HOST = re.compile(r"[A-Za-z0-9][-A-Za-z0-9.]{0,252}")
ENCODED = re.compile(r"[!-~]*")
MEDIA_TYPE = re.compile(r"(image|video|audio)/[-+.a-z0-9]{1,64}")
WHAT_TO_DO = "Send the media as a `data:` URL, or have its host added to the pool's `endpoint.mediaHosts`."


class Allowance:
    """The bytes that a body may still grow by. They count as buffered, like those that its client sent."""

    def __init__(self, limits: Limits, size: int, claim: Claim) -> None:
        self._most, self._size, self._claim = limits.max_body_bytes, size, claim

    def take(self, size: int) -> None:
        self._size += size
        if self._size > self._most:
            raise Refusal(413, "request_too_large", f"With its media in base64, the body is over {self._most} bytes.")
        self._claim.grow(size)


class Media:
    def __init__(self, config: Config, limits: Limits) -> None:
        self._config, self._limits = config, limits
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=limits.max_media_connections),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Accept-Encoding": "identity"},
            auto_decompress=False,
            trust_env=True,  # for HTTPS_PROXY and its kin
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def inlined(self, body: bytearray, fields: Mapping[str, Raw], path: str, claim: Claim) -> bytearray:
        """The body itself, unless it refers to media. Nothing is fetched before every reference has been checked."""
        references = list(itertools.islice(media_fields.references(fields, path), MAX_URLS + 1))
        if not references:
            return body
        urls = [self._allowed(reference.url, reference.path, "is") for reference in references]
        if len(references) > MAX_URLS:
            message = f"The body has more than {MAX_URLS} URLs of media. Send the others as `data:` URLs."
            raise Refusal(400, "media_not_allowed", message, references[-1].path)

        allowance = Allowance(self._limits, len(body), claim)
        fetches = [
            asyncio.create_task(self._data_url(url, reference.path, allowance))
            for url, reference in zip(urls, references, strict=True)
        ]
        try:
            data_urls = await asyncio.gather(*fetches)
        finally:
            for fetch in fetches:
                fetch.cancel()
        replacements = dict(zip(references, data_urls, strict=True))
        values = {name: _spliced(name, memoryview(value), replacements) for name, value in fields.items()}
        return bytearray().join(as_object(values))

    def _allowed(self, text: str, path: str, verb: str, base: URL | None = None) -> URL:
        url = _parsed(text, base)
        if not url:
            raise Refusal(400, "media_not_allowed", f"`{path}` {verb} a path or an unusable URL. {WHAT_TO_DO}", path)

        host = (url.raw_host or "").lower()
        spellings = [f"{host}:{url.port}"]
        if url.is_default_port():
            spellings.append(host)
        if not any(_is_listed(spelling, self._config.table.media_hosts) for spelling in spellings):
            raise Refusal(400, "media_not_allowed", f"`{path}` {verb} a URL of {spellings[-1]}. {WHAT_TO_DO}", path)
        return url

    async def _data_url(self, url: URL, path: str, allowance: Allowance) -> bytes:
        """The errors leave out the URL, whose query may be a signature."""
        try:
            async with asyncio.timeout(self._limits.media_seconds):
                return await self._follow(url, path, allowance)
        except TimeoutError:
            raise _unavailable(path, f"it took more than {self._limits.media_seconds} seconds") from None
        except (aiohttp.ClientError, ValueError) as error:
            raise _unavailable(path, f"the connection failed ({type(error).__name__})") from None

    async def _follow(self, url: URL, path: str, allowance: Allowance) -> bytes:
        for _ in range(MAX_REDIRECTS + 1):
            async with self._session.get(url, allow_redirects=False) as response:
                if response.status == 200:
                    return await _read(response, path, allowance)
                if response.status not in REDIRECTS:
                    raise _unavailable(path, f"{url.raw_host} answered {response.status}")
                url = self._allowed(response.headers.get("Location", ""), path, "redirects to", base=url)
        raise _unavailable(path, f"it redirects more than {MAX_REDIRECTS} times")


def _parsed(text: str, base: URL | None) -> URL | None:
    """The very object that is checked is then fetched, so no spelling can mean one host here and another there."""
    try:
        url = URL(text, encoded=bool(ENCODED.fullmatch(text)))  # Encoding it anew would break a signature.
        if base:
            url = base.join(url)
        has_address = url.port and HOST.fullmatch(url.raw_host or "")
    except ValueError:
        return None
    if url.scheme not in ("http", "https") or not has_address or "@" in url.raw_authority:
        return None
    return url


def _is_listed(host: str, entries: Sequence[str]) -> bool:
    """`*.example.com` stands for every name under example.com, and not for that name itself."""
    return any(host.endswith(entry[1:]) if entry.startswith("*.") else host == entry for entry in entries)


async def _read(response: aiohttp.ClientResponse, path: str, allowance: Allowance) -> bytes:
    content = bytearray()
    async for chunk in response.content.iter_any():
        allowance.take(len(chunk) * 4 // 3)
        content += chunk

    media_type = response.content_type
    if not MEDIA_TYPE.fullmatch(media_type):  # Engines go by the content, but llama.cpp wants the kind to be right.
        kind = re.search("video|audio", path)
        media_type = f"{kind[0] if kind else 'image'}/unknown"
    return b'"data:%b;base64,%b"' % (media_type.encode(), base64.b64encode(content))


def _spliced(field: str, value: memoryview, replacements: Mapping[Reference, bytes]) -> Pieces:
    pieces: list[bytes | memoryview] = []
    done = 0
    for reference, data_url in replacements.items():
        if reference.field == field:
            pieces += [value[done : reference.start], data_url]
            done = reference.end
    return [*pieces, value[done:]]


def _unavailable(path: str, cause: str) -> Refusal:
    return Refusal(400, "media_unavailable", f"`{path}` could not be fetched: {cause}.", path)
