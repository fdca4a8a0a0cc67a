"""Calls to the API server, in raw JSON: the client's model classes would cost more than all the planning."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import aiohttp
from aiohttp.http import HttpProcessingError
from kubernetes.aio import config
from kubernetes.aio.client.configuration import Configuration
from kubernetes.aio.client.rest import RESTClientObject
from prometheus_client import Counter
from pydantic_core import from_json

from workerpool.api.names import FIELD_MANAGER
from workerpool.api.schema import Json
from workerpool.kube.kinds import KINDS
from workerpool.kube.limiter import Limiter

ONLY_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1,application/json"
OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
CONCURRENT_CALLS = 16
PAGE_SIZE = 200
CALL_SECONDS = 35  # longer than an admission webhook may take, so that its failure is heard
WATCH_SECONDS = 60  # A watch is renewed this often, so that a connection that died silently is noticed.
LONGEST_RETRY_AFTER = 300
STREAM_TIMEOUT = aiohttp.ClientTimeout(sock_connect=CALL_SECONDS, sock_read=WATCH_SECONDS)

API_REQUESTS = Counter(
    "workerpool_api_requests", "Calls to the API server, watches aside", ("verb", "resource", "code")
)


class ApiError(Exception):
    """A call failed. `code` is 0 if no usable answer came, in which case the call may or may not have taken effect.

    `object_missing` means that the API server itself says that the object does not exist. A bare 404 does not tell:
    it also comes from a gateway in front of the API server, and for a kind that the cluster lacks.
    """

    def __init__(self, code: int, message: str, retry_after: float = 0, object_missing: bool = False) -> None:
        super().__init__(f"{message} ({code})" if code else message)
        self.code = code
        self.message = message
        self.retry_after = retry_after
        self.object_missing = object_missing

    @property
    def transient(self) -> bool:
        """Whether the same call may well succeed in a moment."""
        return self.code in (0, 410, 429) or self.code >= 500 or (self.code == 404 and not self.object_missing)


class Api:
    def __init__(self, configuration: Configuration, namespace: str) -> None:
        self.configuration = configuration
        self.namespace = namespace
        self._rest = RESTClientObject(configuration)
        # Pods are created by the thousand, so they queue apart from all other calls.
        self._pod_creations = Limiter(CONCURRENT_CALLS)
        self._other_calls = Limiter(CONCURRENT_CALLS)
        self._date: str | None = None

    @property
    def server_time(self) -> float:
        """The time of the last answer by the API server's clock, which a laptop's may be minutes away from."""
        return parsedate_to_datetime(self._date).timestamp() if self._date else time.time()

    async def get(self, kind: str, namespace: str | None, name: str) -> Json:
        return await self.call("GET", kind, namespace, name)

    async def create(self, manifest: Json, **query: str) -> Json:
        """Validation is strict, so that a misspelt field of a pod template is an error and is not dropped."""
        namespace = manifest["metadata"]["namespace"]
        return await self.call("POST", manifest["kind"], namespace, body=manifest, fieldValidation="Strict", **query)

    async def apply(self, manifest: Json) -> Json:
        """Server-side apply, which takes back any field of the manifest that someone else has changed."""
        meta = manifest["metadata"]
        query = {"fieldManager": FIELD_MANAGER, "force": "true"}
        return await self.call("PATCH", manifest["kind"], meta["namespace"], meta["name"], manifest, **query)

    async def delete(
        self, kind: str, namespace: str, name: str, uid: str | None, grace: int | None = None
    ) -> Json | None:
        """Returns None if the object is gone already, even if another has its name."""
        options = {"preconditions": {"uid": uid}, "gracePeriodSeconds": grace}
        try:
            return await self.call("DELETE", kind, namespace, name, body=options)
        except ApiError as error:
            if error.object_missing or (error.code == 409 and "Precondition failed" in error.message):
                return None
            raise

    async def pages(
        self, kind: str, namespace: str | None, selector: str = "", accept: str = ""
    ) -> AsyncIterator[Json]:
        """Lists in pages. The API server prepares the next page while the caller reads the last."""

        def fetch(token: str) -> asyncio.Task[Json]:
            query = {"limit": str(PAGE_SIZE), "labelSelector": selector, "continue": token}
            return asyncio.create_task(self.call("GET", kind, namespace, accept=accept, **query))

        coming = fetch("")
        try:
            page = await coming
            while page["metadata"].get("continue"):
                coming = fetch(page["metadata"]["continue"])
                await asyncio.sleep(0)  # This lets the request leave.
                yield page
                page = await coming
            yield page
        finally:
            coming.cancel()

    async def watch(self, kind: str, namespace: str | None, selector: str, version: str) -> AsyncIterator[Json]:
        """Yields the events after `version`, until the API server ends the watch."""
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(WATCH_SECONDS)}
        url = self._url(kind, namespace, "", query | {"labelSelector": selector, "resourceVersion": version})
        with self._connection_errors():
            answer = await self._rest.request("GET", url, await self._headers(), _request_timeout=WATCH_SECONDS + 15)
            async with answer.response as response:
                if response.status != 200:
                    raise failure(response.status, await response.read(), response.headers.get("Retry-After", ""))
                async for line in response.content:
                    event = _decode(line, "object")
                    if event.get("type") == "ERROR":
                        raise ApiError(event["object"].get("code", 0), event["object"].get("message", ""))
                    yield event

    async def stream(
        self, kind: str, namespace: str, path: str, headers: Mapping[str, str] | None = None, **query: str
    ) -> AsyncIterator[bytes]:
        """Yields a subresource, such as `NAME/log`, as it arrives. A minute of silence is an error."""
        url = self._url(kind, namespace, path, query)
        sent = await self._headers("*/*") | dict(headers or {})
        with self._connection_errors():
            answer = await self._rest.request("GET", url, sent, _request_timeout=STREAM_TIMEOUT)
            async with answer.response as response:
                if response.status != 200:
                    raise failure(response.status, await response.read(), response.headers.get("Retry-After", ""))
                async for chunk in response.content.iter_any():
                    yield chunk

    async def fetch(self, path: str, seconds: float, headers: Mapping[str, str] | None = None) -> tuple[int, bytes]:
        """The status and the body of a GET of any path, such as one that the API server passes on to a pod."""
        url = self.configuration.host.rstrip("/") + path
        sent = await self._headers("*/*") | dict(headers or {})
        async with self._other_calls.admit():
            with self._connection_errors():
                response = await self._rest.request("GET", url, sent, _request_timeout=seconds)
                return response.status, await response.read()

    async def messages(self, kind: str, namespace: str, path: str, headers: Mapping[str, str]) -> AsyncIterator[str]:
        """Yields the text that a WebSocket sends, until it is closed. Some other call must have been made before."""
        assert self._rest.pool_manager
        with self._connection_errors():
            async with self._rest.pool_manager.ws_connect(
                self._url(kind, namespace, path, {}),
                headers=await self._headers() | dict(headers),
                proxy=self._rest.proxy,
                server_hostname=self.configuration.tls_server_name,
                heartbeat=WATCH_SECONDS / 2,
                max_msg_size=0,
            ) as socket:
                async for message in socket:
                    if message.type == aiohttp.WSMsgType.TEXT:
                        yield message.data

    async def call(
        self,
        method: str,
        kind: str,
        namespace: str | None,
        name: str = "",
        body: object = None,
        accept: str = "",
        **query: str,
    ) -> Json:
        """A PATCH is a server-side apply with `force`, a JSON patch if its body is a list, and else a merge patch."""
        url = self._url(kind, namespace, name, query)
        headers = await self._headers(accept)
        if method == "PATCH":
            headers["Content-Type"] = _patch_type(body, query)
        limiter = self._other_calls
        if (method, kind) == ("POST", "Pod"):
            limiter = self._pod_creations

        code = 0
        async with limiter.admit():
            try:
                with self._connection_errors():
                    response = await self._rest.request(method, url, headers, body, _request_timeout=CALL_SECONDS)
                    data = await response.read()
                code = response.status
                self._date = response.headers.get("Date")
            finally:
                API_REQUESTS.labels(method, KINDS[kind].plural, code).inc()

        if code >= 300:
            raise failure(code, data, response.headers.get("Retry-After", ""))
        return _decode(data, "metadata")

    def _url(self, kind: str, namespace: str | None, name: str, query: dict[str, str]) -> str:
        parts = [self.configuration.host.rstrip("/"), KINDS[kind].api_path]
        if namespace:
            parts += ["namespaces", quote(namespace, safe="")]
        parts.append(KINDS[kind].plural)
        if name:
            parts.append(quote(name))
        given = {key: value for key, value in query.items() if value}
        return f"{'/'.join(parts)}?{urlencode(given)}"

    async def _headers(self, accept: str = "") -> dict[str, str]:
        headers = {"Accept": accept or "application/json", "User-Agent": FIELD_MANAGER}
        if authorization := await self.authorization():
            headers["Authorization"] = authorization
        return headers

    @contextlib.contextmanager
    def _connection_errors(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, HttpProcessingError, TimeoutError) as error:
            raise ApiError(0, f"no answer from {self.configuration.host}: {str(error) or 'timed out'}") from None

    async def authorization(self) -> str | None:
        """The token is read again for each call, because tokens rotate."""
        token = (await self.configuration.auth_settings()).get("BearerToken")
        return token["value"] if token else None

    async def close(self) -> None:
        await self._rest.close()


async def connect(context: str | None = None) -> Api:
    """Finds the cluster as kubectl does: in KUBECONFIG or ~/.kube/config, or else by the pod's service account."""
    configuration = Configuration()
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ and not context:
            config.load_incluster_config(configuration)
            namespace = OWN_NAMESPACE.read_text().strip()
        else:
            loader = await config.load_kube_config(context=context, client_configuration=configuration)
            namespace = loader.current_context["context"].get("namespace", "default")
    except config.ConfigException as error:
        raise ApiError(0, f"cannot find a cluster: {error} Set KUBECONFIG.") from None
    configuration.connection_pool_maxsize = 0  # No limit here: `Api` has its own.
    return Api(configuration, namespace)


def _patch_type(body: object, query: Mapping[str, str]) -> str:
    if "force" in query:
        return "application/apply-patch+yaml"
    if isinstance(body, list):
        return "application/json-patch+json"
    return "application/merge-patch+json"


def _decode(data: bytes, expected: str) -> Json:
    """Refuses what the API server cannot have sent, such as the login page of a gateway in front of it."""
    answer = _as_object(data)
    if not isinstance(answer.get(expected), dict):
        raise ApiError(0, f"the answer is not from Kubernetes: {_excerpt(data)}")
    return answer


def failure(code: int, data: bytes, retry_after: str = "") -> ApiError:
    status = _as_object(data)
    message = str(status.get("message") or _excerpt(data))
    seconds = 0
    if retry_after.isdecimal():
        seconds = min(int(retry_after), LONGEST_RETRY_AFTER)
    names_object = status.get("kind") == "Status" and "name" in (status.get("details") or ())
    return ApiError(code, message, seconds, object_missing=code == 404 and names_object)


def _as_object(data: bytes) -> Json:
    try:
        value: Any = from_json(data)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _excerpt(data: bytes) -> str:
    return " ".join(data[:200].decode(errors="replace").split()) or "(empty)"
