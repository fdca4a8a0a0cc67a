"""YAML and JSON as kubectl reads them.

PyYAML and `json` do the parsing. But kubectl's go-yaml follows neither YAML 1.1 nor 1.2: `y` is true, `1e-6` is a
number and `12:30` is text. So PyYAML is told which plain scalars have which type, for reading and for writing.
"""

import base64
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import yaml
from yaml.resolver import Resolver

from workerpool.api.schema import Json, SpecError

MAX_EXPANDED_BYTES = 16 << 20
MAX_DEPTH = 64
TOO_LARGE = (
    f"expands to more than the limit of {MAX_EXPANDED_BYTES >> 20} MiB or {MAX_DEPTH} levels; "
    "use fewer aliases and less nesting"
)

TAG = "tag:yaml.org,2002:"
BOOLEANS = {
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "true", "True", "TRUE"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "off", "Off", "OFF", "false", "False", "FALSE"), False),
}
NULL = {"", "~", "null", "Null", "NULL"}
INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO]?[0-7]+|0|[1-9][0-9]*)")
FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
NOT_SPACE = re.compile(r"\S")
SURROGATE = re.compile(r"[\ud800-\udfff]")


def load(data: bytes) -> list[Any]:
    """Returns every document of a file. Like kubectl, it tries JSON first on a file that begins with a brace."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SpecError(f"line {line}: is not UTF-8; save the file in that encoding") from None
    if text.lstrip().startswith("{"):
        with suppress(json.JSONDecodeError):
            return [_as_stored(document) for document in _json_documents(text)]
    return [_as_stored(document) for document in _yaml_documents(text)]


def _number(text: str) -> int | float | None:
    """The value of a plain scalar, if it is a number. One that is too large for Go stays text."""
    if NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    if text.startswith("_") or (text.startswith(".") and re.search(r"\D_|_\D|_$", text)):
        return None
    digits = text.replace("_", "")
    if len(digits) < 100 and INTEGER.fullmatch(digits):
        value = int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
        if -(1 << 63) <= value < 1 << 64:
            return value
    if FLOAT.fullmatch(digits) and math.isfinite(float(digits)):
        return float(digits)
    return None


def _plain_tag(text: str) -> str:
    if text in NULL:
        return TAG + "null"
    if text in BOOLEANS:
        return TAG + "bool"
    if text == "<<":
        return TAG + "merge"
    if text[0] in "0123456789+-." and (number := _number(text)) is not None:
        return TAG + type(number).__name__
    return TAG + "str"


@lru_cache(maxsize=1 << 14)  # A pool's pods repeat the same keys and ports.
def _tag_in_either_dialect(text: str) -> str:
    tag: str = Resolver().resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
    return _plain_tag(text) if tag == TAG + "str" else tag


class Dumper(yaml.CSafeDumper):
    """Quotes text that kubectl, or a reader of YAML 1.1, would take for something else."""

    def resolve(self, kind: type[yaml.Node], value: str, implicit: tuple[bool, bool]) -> str:
        if kind is yaml.ScalarNode and implicit[0]:
            return _tag_in_either_dialect(value)
        return str(super().resolve(kind, value, implicit))  # type: ignore[no-untyped-call]

    def ignore_aliases(self, data: object) -> bool:
        return True


class Loader(yaml.CSafeLoader):
    def resolve(self, kind: type[yaml.Node], value: str, implicit: tuple[bool, bool]) -> str:
        if kind is yaml.ScalarNode and implicit[0]:
            return _plain_tag(value)
        return str(super().resolve(kind, value, implicit))  # type: ignore[no-untyped-call]

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """PyYAML lets Python's own errors through for a value that does not fit its tag, such as `!!int x`."""
        try:
            return super().construct_object(node, deep=True)
        except (LookupError, TypeError, ValueError):
            problem = f"the value is no {node.tag.removeprefix(TAG)}; remove its tag or put it in quotes"
            raise _error(node, problem) from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """In go-yaml a merge overrides the keys that stand before it. The API server refuses a repeated key."""
        mapping: Json = {}
        written = set()
        for key_node, value_node in node.value:
            if key_node.tag == TAG + "merge":
                mapping |= self._merged(value_node)
                continue
            key = self._key(key_node)
            if key in written:
                raise _error(key_node, f"{key} is given twice; keep one")
            written.add(key)
            mapping[key] = self.construct_object(value_node)
        return mapping

    def _merged(self, node: yaml.Node) -> Json:
        merged: Json = {}
        for source in node.value if isinstance(node, yaml.SequenceNode) else [node]:
            if not isinstance(source, yaml.MappingNode):
                raise _error(source, "<< takes only mappings")
            merged = self.construct_object(source) | merged
        return merged

    def _key(self, node: yaml.Node) -> str:
        key = self.construct_object(node)
        if not isinstance(key, str | int | float):
            raise _error(node, "a key must be text; put it in quotes")
        return key if isinstance(key, str) else json.dumps(_as_stored(key))


def _construct_text(loader: Loader, node: yaml.ScalarNode) -> str:
    return str(loader.construct_scalar(node))


def _construct_number(loader: Loader, node: yaml.ScalarNode) -> int | float:
    number = _number(_construct_text(loader, node))
    if number is None:
        raise ValueError(node.value)
    return number


Loader.add_constructor(TAG + "int", _construct_number)
Loader.add_constructor(TAG + "float", _construct_number)
Loader.add_constructor(TAG + "bool", lambda _, node: BOOLEANS[node.value])
Loader.add_constructor(TAG + "binary", lambda _, node: base64.b64decode(node.value).decode())
Loader.add_constructor(TAG + "timestamp", _construct_text)
Loader.add_constructor(TAG + "merge", _construct_text)


def _error(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _yaml_documents(text: str) -> list[Any]:
    try:
        _measure(text)
        return list(yaml.load_all(text, Loader))
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise SpecError(f"{line}is not valid YAML: {error.problem}{_advice(error, text)}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise SpecError(f"is not YAML that Kubernetes reads: {str(error).splitlines()[0]}") from None


def _advice(error: yaml.MarkedYAMLError, text: str) -> str:
    if "\N{NO-BREAK SPACE}" in text:
        return "; the file has no-break spaces, as text copied from a web page does, so replace them with spaces"
    if re.search(r"^```", text, re.MULTILINE):
        return "; remove the lines of ``` that Markdown puts around it"
    if text.lstrip().startswith(("{", "/")) and re.search(r"^[ \t]*/[/*]", text, re.MULTILINE):
        return "; JSON has no comments, so remove them"
    if "cannot start any token" in str(error.problem):
        return "; indent with spaces and not tabs, and quote text that begins with ` or @"
    if "duplicate anchor" in str(error.context):
        return " of an anchor; give each anchor a name of its own"
    return ""


def _json_documents(text: str) -> Iterator[Any]:
    """Documents may follow each other, as they do in the output of `jq`."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_constant=str, parse_int=_json_integer)
    position = 0
    while (start := NOT_SPACE.search(text, position)) is not None:
        try:
            document, position = decoder.raw_decode(text, start.start())
        except RecursionError:
            raise SpecError(TOO_LARGE) from None
        yield document


def _json_integer(digits: str) -> int | float:
    """Python refuses to convert thousands of digits to an integer, and Kubernetes has none past 64 bits."""
    return int(digits) if len(digits) <= 20 else float(digits)


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    mapping: Json = {}
    for key, value in pairs:
        if key in mapping:
            raise SpecError(f"{key} is given twice; keep one")
        mapping[key] = value
    return mapping


def _as_stored(value: Any, depth: int = 1) -> Any:
    """The value as the API server gets it, for which `2.0` is an integer. Aliases become copies."""
    if isinstance(value, dict | list) and depth > MAX_DEPTH:
        raise SpecError(TOO_LARGE)
    match value:
        case dict():
            return {_as_stored(key): _as_stored(child, depth + 1) for key, child in value.items()}
        case list():
            return [_as_stored(child, depth + 1) for child in value]
        case tuple() | set():
            raise SpecError("has the tag !!set, !!omap or !!pairs, which means nothing to Kubernetes; remove it")
        case str() if SURROGATE.search(value):
            raise SpecError(f"the text {value[:40]!a} has half of a surrogate pair; write the whole character")
        case float() if not math.isfinite(value):
            raise SpecError(f"Kubernetes has no number {value}; put it in quotes")
        case float() if value.is_integer() and abs(value) < 1 << 63:
            return int(value)
    return value


def _measure(text: str) -> None:
    """Refuses what would be too large or too deep with its aliases expanded, without expanding them."""
    total, anchors = 0.0, dict[str, tuple[float, int]]()  # each anchor's size and height
    stack: list[tuple[str, float, list[int]]] = []  # each open collection's anchor, start and children's heights
    for event in yaml.parse(text, Loader):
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
        if total > MAX_EXPANDED_BYTES or len(stack) + height > MAX_DEPTH:
            line = event.start_mark.line + 1 if event.start_mark else 0
            raise SpecError(f"line {line}: {TOO_LARGE}")
