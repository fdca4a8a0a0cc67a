"""Reading WorkerPools from YAML and JSON files."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from workerpool.api.pool import Pool, parse_spec
from workerpool.api.schema import API_VERSION, KIND, Json, SpecError, refuse
from workerpool.cli import dialect
from workerpool.cli.output import fail
from workerpool.plan.checks import check_new, worker_specs
from workerpool.specs import size
from workerpool.specs.blueprint import Blueprint

T = TypeVar("T")
MAX_BYTES = 8 << 20
MAX_POOLS = 4096
MAX_WORKERS_IN_FILE = 8192
NAME = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"


def for_each_pool(file: str, namespace: str, use: Callable[[Blueprint], T], image_mirror: str = "") -> list[T]:
    """Ends the command with every problem of every pool, if there is any."""
    name, results, problems = "standard input" if file == "-" else file, [], list[str]()
    try:
        pools = read(file)
        _check_total_size(pools)
    except SpecError as error:
        fail([f"{name}: {error}"])
    for document in pools:
        try:
            results.append(use(blueprint(document, namespace, image_mirror)))
        except SpecError as error:
            problems += (f"{name}: {label(document)}: {problem}" for problem in error.problems)
    return fail(problems) if problems else results


def read(file: str) -> list[Json]:
    """The WorkerPools in a file, or with `-` in standard input. Other kinds are passed over."""
    try:
        with sys.stdin.buffer if file == "-" else Path(file).open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise SpecError(f"cannot be read: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise SpecError(f"is larger than the limit of {MAX_BYTES >> 20} MiB; split it")
    pools = list(_pools(dialect.load(data)))
    if not pools:
        raise SpecError(f"holds no {KIND}; a pool has apiVersion: {API_VERSION} and kind: {KIND}")
    if len(pools) > MAX_POOLS:
        raise SpecError(f"holds {len(pools):,} pools, and the limit is {MAX_POOLS:,}; split it")
    return pools


def blueprint(document: Json, namespace: str, image_mirror: str = "") -> Blueprint:
    meta = document["metadata"] if isinstance(document.get("metadata"), dict) else {}
    name, namespace = meta.get("name"), meta.get("namespace") or namespace
    problems = list(_envelope_problems(document, name, namespace))
    try:
        pool = Pool("pool", "default") if problems else Pool(str(name), namespace)
        spec = parse_spec(document.get("spec") or {})
        check_new(pool, spec)
        made = worker_specs(pool, spec, image_mirror)
    except SpecError as error:
        raise SpecError(*problems, *error.problems) from None
    refuse(problems)
    return made


def label(document: Json) -> str:
    meta = document.get("metadata")
    return f"{KIND} {meta['name']}" if isinstance(meta, dict) and isinstance(meta.get("name"), str) else KIND


def _check_total_size(pools: list[Json]) -> None:
    total = size.Size()
    for document in pools:
        with suppress(SpecError):  # It is reported with the other problems of that pool.
            total += check_new(Pool("pool", "default"), parse_spec(document.get("spec") or {}))
        if total.workers > MAX_WORKERS_IN_FILE or total.ports > size.MAX_PORTS or total.text > size.MAX_TEXT_BYTES:
            raise SpecError(
                f"its pools are too large together: the limit is {MAX_WORKERS_IN_FILE:,} workers, {size.MAX_PORTS:,} "
                f"ports and {size.MAX_TEXT_BYTES >> 20} MiB of pods; split the file"
            )


def _pools(documents: list[Any]) -> Iterator[Json]:
    for document in documents:
        if not isinstance(document, dict):
            continue
        if document.get("kind") != KIND and isinstance(document.get("items"), list):  # from `kubectl get -o yaml`
            yield from _pools(document["items"])
        elif document.get("kind") == KIND or document.get("apiVersion") == API_VERSION:  # The kind may be misspelt.
            yield document


def _envelope_problems(document: Json, name: object, namespace: object) -> Iterator[str]:
    if document.get("apiVersion") != API_VERSION:
        yield f"apiVersion: must be {API_VERSION}"
    if document.get("kind") != KIND:
        yield f"kind: must be {KIND}"
    if not isinstance(name, str) or len(name) > 63 or not re.fullmatch(rf"{NAME}(\.{NAME})*", name):
        yield "metadata.name: must be at most 63 lower-case letters, digits, dashes and dots"
    if not isinstance(namespace, str) or len(namespace) > 63 or not re.fullmatch(NAME, namespace):
        yield "metadata.namespace: must be at most 63 lower-case letters, digits and dashes"
    if document.get("spec") is None:
        yield "spec: is required"
    for field in sorted(document.keys() - {"apiVersion", "kind", "metadata", "spec", "status"}):
        yield f"{field}: unknown field; check its spelling and indentation"
