"""Tells a trainer which engines a WorkerPool has, and when they change.

    for engines in FromApiServer("rl-engines").watch():
        print([engine.url for engine in engines if engine.takes_weights])

This file needs only the standard library of Python 3.10 or later. Copy it into the trainer's image, or mount it.
"""

import http.client
import json
import logging
import os
import ssl
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlencode

KEY = "engines.json"
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
ANSWER_SECONDS = 10
WATCH_SECONDS = 30  # The API server ends each watch then, so a connection that has died unnoticed is soon replaced.
PAUSE_SECONDS = 1
GRACE_SECONDS = 5  # for an engine that is replaced, which may hang

log = logging.getLogger(__name__)


class EngineListError(Exception):
    """The list cannot be read, and asking again will not help."""


@dataclass(frozen=True)
class PoolEngine:
    """One cell of a model's engines."""

    model: str
    group: str
    cell: int
    address: str  # host:port of its HTTP API
    role: Literal["regular", "prefill", "decode"]
    gpus: int  # of the whole cell
    nodes: int
    incarnation: str  # changes whenever the process restarts, which gives it the weights of `path` again
    ready: bool
    out_of_routing: str | None  # Draining, Hung, AdaptersMissing or StaleWeights; later releases may add reasons
    bootstrap_port: int | None
    pod: str = ""  # its leader's name
    pod_uid: str = ""

    @property
    def url(self) -> str:
        return f"http://{self.address}"

    @property
    def takes_weights(self) -> bool:
        """Whether the next update should include it. An engine with stale weights waits for just that."""
        return self.ready and self.out_of_routing not in ("Draining", "Hung")


class FromApiServer:
    """Reads the ConfigMap `<pool>-engines` as the pod's service account, which needs `list` and `watch` on it."""

    def __init__(
        self, config_map: str, *, namespace: str = "", server: str = "", service_account: Path = SERVICE_ACCOUNT
    ) -> None:
        """`server` is host:port. It and `namespace` are the pod's by default."""
        try:
            self._server = server or _address_of_api_server()
            self._namespace = namespace or (service_account / "namespace").read_text().strip()
            self._tls = ssl.create_default_context(cadata=(service_account / "ca.crt").read_text())
        except (KeyError, FileNotFoundError) as error:
            raise EngineListError(f"this is not a pod with its service account's token mounted: {error}") from error
        self._name, self._token = config_map, service_account / "token"
        self._what = f"the ConfigMap {config_map} in the namespace {self._namespace}"

    def engines(self) -> list[PoolEngine]:
        """The engines now. Raises OSError if the API server does not answer."""
        [found] = self._get(ANSWER_SECONDS)
        if not found["items"]:
            raise EngineListError(f"{self._what} does not exist; a pool with models and Ray or workers has one")
        return self._parse(found["items"][0])

    def watch(self) -> Iterator[list[PoolEngine]]:
        """The engines now, and again after each change, for ever. It waits while the list or the API server is away."""
        return _changes(self._versions())

    def replace(self, engine: PoolEngine) -> None:
        """Deletes an engine's pod, which the operator then makes again. It needs `delete` on that pod.

        An engine that has gone already is left alone, and so is its successor.
        """
        if not engine.pod:
            raise EngineListError(f"{self._what} names no pods; upgrade the operator")
        path = f"/api/v1/namespaces/{self._namespace}/pods/{engine.pod}"
        options = {"gracePeriodSeconds": GRACE_SECONDS, "preconditions": {"uid": engine.pod_uid}}
        with closing(self._connect(ANSWER_SECONDS)) as connection:
            connection.request("DELETE", path, json.dumps(options), self._headers())
            status = connection.getresponse().status

        if status == http.client.FORBIDDEN:
            raise EngineListError(f"this pod may not delete the pod {engine.pod}; bind a Role with delete")
        if status not in (http.client.OK, http.client.ACCEPTED, http.client.NOT_FOUND, http.client.CONFLICT):
            raise ConnectionError(f"the API server answered {status}")

    def _connect(self, timeout: float) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection(self._server, timeout=timeout, context=self._tls)

    def _headers(self) -> dict[str, str]:
        token = self._token.read_text().strip()  # The kubelet renews the file.
        return {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def _versions(self) -> Iterator[list[PoolEngine]]:
        while True:
            try:
                # A watch without a list before it waits for the API server's cache, which with an old etcd is in vain.
                [found] = self._get(ANSWER_SECONDS)
                yield from map(self._parse, found["items"])
                since = found["metadata"]["resourceVersion"]
                timeout = WATCH_SECONDS + ANSWER_SECONDS
                for event in self._get(timeout, watch=1, resourceVersion=since, timeoutSeconds=WATCH_SECONDS):
                    if event["type"] == "ERROR":
                        raise ConnectionError(event["object"].get("message"))
                    if event["type"] in ("ADDED", "MODIFIED"):
                        yield self._parse(event["object"])
            except OSError as error:
                log.warning("cannot watch %s, and will try again: %s", self._what, error)
            time.sleep(PAUSE_SECONDS)

    def _get(self, timeout: float, **parameters: object) -> Iterator[Any]:
        """The answer's documents, of which the API server writes one on each line."""
        query = urlencode({"fieldSelector": f"metadata.name={self._name}", **parameters})
        headers = self._headers()
        with closing(self._connect(timeout)) as connection:
            try:
                connection.request("GET", f"/api/v1/namespaces/{self._namespace}/configmaps?{query}", headers=headers)
                response = connection.getresponse()
                if response.status == http.client.FORBIDDEN:
                    raise EngineListError(f"this pod may not read {self._what}; bind a Role with list and watch")
                if response.status != http.client.OK:
                    raise ConnectionError(f"the API server answered {response.status}")
                yield from map(json.loads, response)
            except (http.client.HTTPException, json.JSONDecodeError) as error:
                raise ConnectionError(f"the API server's answer was cut off: {error!r}") from error

    def _parse(self, config_map: dict[str, Any]) -> list[PoolEngine]:
        return _parse(config_map.get("data", {}).get(KEY, ""), self._what)


class FromVolume:
    """Reads the same ConfigMap where it is mounted. That needs no Role, but the kubelet takes a minute or two."""

    def __init__(self, mount_path: str | Path) -> None:
        self._file = Path(mount_path) / KEY

    def engines(self) -> list[PoolEngine]:
        """The engines when the kubelet last wrote the volume."""
        try:
            return _parse(self._file.read_text(), str(self._file))
        except FileNotFoundError as error:
            raise EngineListError(f"{self._file} does not exist; mount the ConfigMap <pool>-engines there") from error

    def watch(self) -> Iterator[list[PoolEngine]]:
        """The engines now, and again after each change, for ever."""
        return _changes(self._versions())

    def _versions(self) -> Iterator[list[PoolEngine]]:
        while True:
            yield self.engines()
            time.sleep(PAUSE_SECONDS)


def _address_of_api_server() -> str:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _changes(versions: Iterable[list[PoolEngine]]) -> Iterator[list[PoolEngine]]:
    return (list(engines) for engines, _ in groupby(versions))


def _parse(text: str, source: str) -> list[PoolEngine]:
    """Ignores the fields that it does not know, since a copy of this file may be older than the operator."""
    try:
        return [
            PoolEngine(
                model=entry["model"],
                group=entry["group"],
                cell=entry["cell"],
                address=entry["address"],
                role=entry["role"],
                gpus=entry["gpus"],
                nodes=entry["nodes"],
                incarnation=entry["incarnation"],
                ready=entry["ready"],
                out_of_routing=entry["outOfRouting"],
                bootstrap_port=entry["bootstrapPort"],
                pod=entry.get("pod", ""),
                pod_uid=entry.get("podUid", ""),
            )
            for entry in json.loads(text)["engines"]
        ]
    except (KeyError, TypeError, ValueError) as error:
        raise EngineListError(f"{source} holds no list of engines: {error!r}") from error
