"""Reading WorkerPools from YAML files."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import yaml

from workerpool.api.pool import Pool, parse_spec
from workerpool.api.schema import API_VERSION, KIND, Json, SpecError, refuse
from workerpool.cli.output import fail
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.pool import worker_specs

T = TypeVar("T")
MAX_BYTES = 8 << 20
MAX_DEPTH = 64
NAME = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"


class Loader(yaml.CSafeLoader):
    """Reads as the API server does: a date stays text, and a key may not be given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode) and key.value != "<<"):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice; keep one", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """PyYAML lets Python's own errors through for a value that does not fit its tag, such as `!!int x`."""
        try:
            return super().construct_object(node, deep)
        except (LookupError, TypeError, ValueError):
            problem = f"the value is no {node.tag.rpartition(':')[2]}; remove its tag or put it in quotes"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None


for tag in ("timestamp", "value"):
    Loader.add_constructor(f"tag:yaml.org,2002:{tag}", lambda _, node: node.value)


def for_each_pool(file: str, namespace: str, use: Callable[[Blueprint], T], image_mirror: str = "") -> list[T]:
    """Ends the command with every problem of every pool, if there is any."""
    name, results, problems = "standard input" if file == "-" else file, [], list[str]()
    try:
        pools = read(file)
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
        if len(data) > MAX_BYTES:
            raise SpecError(f"is larger than the limit of {MAX_BYTES >> 20} MiB; split it")
        _measure(data)
        documents = json.loads(json.dumps(list(yaml.load_all(data, Loader)), allow_nan=False))
    except OSError as error:
        raise SpecError(f"cannot be read: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        stray = "cannot start any token" in str(error.problem)
        advice = "; indent with spaces and not tabs, and quote text that begins with ` or @" if stray else ""
        if "\N{NO-BREAK SPACE}".encode() in data:
            advice += "; the file has no-break spaces, as text copied from a web page does, so replace them with spaces"
        raise SpecError(f"{line}is not valid YAML: {error.problem}{advice}") from None
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise SpecError(f"is not YAML that Kubernetes reads: {str(error).splitlines()[0]}") from None
    if not (pools := list(_pools(documents))):
        raise SpecError(f"holds no {KIND}; a pool has apiVersion: {API_VERSION} and kind: {KIND}")
    return pools


def blueprint(document: Json, namespace: str, image_mirror: str = "") -> Blueprint:
    meta = document["metadata"] if isinstance(document.get("metadata"), dict) else {}
    name, namespace = meta.get("name"), meta.get("namespace") or namespace
    problems = list(_envelope_problems(document, name, namespace))
    try:
        pool = Pool("pool", "default") if problems else Pool(str(name), namespace)
        made = worker_specs(pool, parse_spec(document.get("spec") or {}), image_mirror)
    except SpecError as error:
        raise SpecError(*problems, *error.problems) from None
    refuse(problems)
    return made


def label(document: Json) -> str:
    meta = document.get("metadata")
    return f"{KIND} {meta['name']}" if isinstance(meta, dict) and isinstance(meta.get("name"), str) else KIND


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


def _measure(data: bytes) -> None:
    """Refuses what would be too large or too deep with its aliases expanded, without expanding them."""
    total, anchors = 0.0, dict[str, tuple[float, int]]()  # each anchor's size and height
    stack: list[tuple[str, float, list[int]]] = []  # each open collection's anchor, start and children's heights
    for event in yaml.parse(data, Loader):
        anchor, size, height = getattr(event, "anchor", None) or "", 0.0, 0
        if isinstance(event, yaml.AliasEvent):
            size, height = anchors.get(anchor, (0, 0))
        elif isinstance(event, yaml.ScalarEvent):
            size = len(event.value) + 8
            anchors[anchor] = size, 0
        elif isinstance(event, yaml.CollectionStartEvent):
            stack.append((anchor, total, [0]))
            size, anchors[anchor] = 8, (float("inf"), 0)  # An alias inside its own anchor never ends.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start, heights = stack.pop()
            height = max(heights) + 1
            anchors[anchor] = total - start, height
        total += size
        if stack and height:
            stack[-1][2].append(height)
        if total > 2 * MAX_BYTES or len(stack) + height > MAX_DEPTH:
            limit = f"{2 * MAX_BYTES >> 20} MiB or {MAX_DEPTH} levels"
            line = event.start_mark.line + 1 if event.start_mark else 0
            raise SpecError(
                f"line {line}: expands to more than the limit of {limit}; use fewer aliases and less nesting"
            )
