"""What every command prints with."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import NoReturn

import typer
import yaml

from workerpool.api.schema import Json
from workerpool.cli.dialect import Dumper

COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


def print_yaml(documents: Iterable[Json]) -> None:
    yaml.dump_all(documents, sys.stdout, Dumper, sort_keys=False, explicit_start=True, width=120, allow_unicode=True)


def print_json(value: object, *, one_line: bool = False) -> None:
    print(json.dumps(value, indent=None if one_line else 2), flush=True)


def say(text: str) -> None:
    print(printable(text), flush=True)


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def columns(rows: Sequence[Sequence[str]], names: int) -> str:
    """A table that no terminal's width cuts short. The first `names` columns are aligned left, and the rest right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        left = map(str.ljust, row[:names], widths[:names])
        right = map(str.rjust, row[names:], widths[names:])
        lines.append("  ".join([*left, *right]).rstrip())
    return "\n".join(lines)


def fail(problems: Iterable[str], code: int = 1) -> NoReturn:
    for problem in problems:
        warn(problem)
    raise typer.Exit(code)


def printable(text: str) -> str:
    """Users' text and pods' logs may hold a terminal's control codes. Colours are dropped, and the rest become `?`."""
    text = COLOUR.sub("", text)
    return text if text.isprintable() else "".join(c if c.isprintable() or c in "\n\t" else "?" for c in text)
