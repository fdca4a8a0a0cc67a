"""The arguments and options that several commands take, and how their text is checked."""

import re
from collections.abc import Mapping
from contextlib import suppress
from enum import StrEnum
from typing import Annotated, Any

import typer

from workerpool.api.quantity import amount
from workerpool.cli import completion
from workerpool.cli.documents import NAME
from workerpool.ports import ranges

Format = StrEnum("Format", ["text", "json"])
UNITS = {"h": 3600, "m": 60, "s": 1}
PART_OF_DURATION = r"([0-9]{1,9}(?:\.[0-9]+)?)([hms])"


def port_ranges(texts: list[str] | None) -> tuple[range, ...]:
    try:
        return ranges.parse(texts or [ranges.DEFAULT])
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--port-range") from None


def duration(help: str) -> Any:
    return typer.Option(parser=_seconds, metavar="DURATION", help=help)


def refuse_with(option: str, given: bool, others: Mapping[str, object]) -> None:
    if given and (clashing := [name for name, value in others.items() if value]):
        raise typer.BadParameter(f"cannot be used with {' or '.join(clashing)}", param_hint=option)


def _seconds(text: str) -> float:
    if text != "0" and not re.fullmatch(f"({PART_OF_DURATION})+", text):
        raise typer.BadParameter("must be a duration with its unit, such as 90s, 10m or 1h30m")
    return sum(float(number) * UNITS[unit] for number, unit in re.findall(PART_OF_DURATION, text))


def _registry(text: str) -> str:
    if not re.fullmatch(r"([\w.-]+(:[0-9]+)?(/[a-z0-9._-]+)*/?)?", text):
        raise typer.BadParameter("must be a registry with an optional path, such as registry.example.com/mirror")
    return text


def directory(text: str) -> str:
    if not text.startswith("/") or not text.strip("/") or ".." in text.split("/"):
        raise typer.BadParameter("must be an absolute path without .., such as /mnt/nvme/workerpool")
    return text.rstrip("/")


def _size(text: str) -> str:
    with suppress(ValueError):
        if amount(text) >= 1:
            return text
    raise typer.BadParameter("must be a size such as 500Gi")


def _pool(text: str) -> str:
    """Also takes a name as kubectl prints it."""
    name = re.sub(r"^workerpools?(\.workerpool\.dev)?/", "", text)
    if not re.fullmatch(rf"{NAME}(\.{NAME})*", name):
        raise typer.BadParameter("must be a pool's name, as `kubectl get workerpools` lists it")
    return name


PoolName = Annotated[
    str, typer.Argument(help="The pool's name.", show_default=False, parser=_pool, autocompletion=completion.pools)
]
Target = Annotated[
    str | None,
    typer.Argument(
        help="A model, a group, a cell as GROUP/INDEX, or a pod. Default: the whole pool.",
        show_default=False,
        autocompletion=completion.targets,
    ),
]
ModelName = Annotated[
    str | None,
    typer.Argument(
        help="Needed if several models have a canary.", show_default=False, autocompletion=completion.models
    ),
]
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="Default: the context's.", autocompletion=completion.namespaces)
]
Context = Annotated[str | None, typer.Option(help="The kubeconfig context to use.", autocompletion=completion.contexts)]
AsOutput = Annotated[Format, typer.Option("--output", "-o", help="For a person or for a program.")]
File = Annotated[str, typer.Argument(help="A YAML file, or - for standard input.", show_default=False)]
Image = Annotated[
    str | None, typer.Option(metavar="REF", help="The operator's own image, for preflights, guards and endpoints.")
]
ImageMirror = Annotated[
    str,
    typer.Option(metavar="REGISTRY", callback=_registry, help="Pull engines' and routers' default images here."),
]
CacheDirectory = Annotated[
    str, typer.Option(metavar="PATH", callback=directory, help="Where each node keeps downloaded weights.")
]
CacheSize = Annotated[str, typer.Option(metavar="SIZE", callback=_size, help="The most that each cache may hold.")]
PortRanges = Annotated[
    list[str] | None,
    typer.Option(metavar="FIRST-LAST", help="Where blocks come from. May be repeated.", show_default=ranges.DEFAULT),
]
