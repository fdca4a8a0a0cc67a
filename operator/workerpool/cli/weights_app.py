"""The commands under `workerpool weights`, and their arguments."""

from typing import Annotated

import typer

from workerpool.cli import options
from workerpool.cli.options import AsOutput, Context, Format

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Show and clear the nodes' caches of weights.")


def _directory(text: str | None) -> str | None:
    return None if text is None else options.directory(text)


def _namespace(text: str | None) -> str | None:
    if text is not None and not text.strip():
        raise typer.BadParameter("must not be empty; leave the option out for all namespaces")
    return text


Nodes = Annotated[list[str] | None, typer.Option("--node", help="Only this node. May be repeated.")]
OfNamespace = Annotated[
    str | None, typer.Option(metavar="NAME", callback=_namespace, help="Only this namespace's entries.")
]
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="Where its pods run.", show_default="the operator's")
]
Image = Annotated[str | None, typer.Option(metavar="REF", help="The operator's image, if it is not installed.")]
Directory = Annotated[
    str | None,
    typer.Option(metavar="PATH", callback=_directory, help="The cache on each node.", show_default="the operator's"),
]
Timeout = Annotated[float | None, options.duration("Give a node up after this long. Default: 10m.")]
TIMEOUT_SECONDS = 600


@app.command("list")
def list_entries(
    node: Nodes = None,
    of_namespace: OfNamespace = None,
    namespace: Namespace = None,
    image: Image = None,
    directory: Directory = None,
    timeout: Timeout = None,
    context: Context = None,
    output: AsOutput = Format.text,
) -> None:
    """List the models, adapters and compile caches on each node."""
    from workerpool.cli import cluster, weights

    seconds = TIMEOUT_SECONDS if timeout is None else timeout
    wanted = weights.Wanted(node or (), of_namespace, namespace, image, directory, seconds, output == "json")
    cluster.with_api(context, lambda api: weights.run(api, wanted))


@app.command()
def prune(
    unused_for: Annotated[float | None, options.duration("Only what no pod has used for this long.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False,
    node: Nodes = None,
    of_namespace: OfNamespace = None,
    namespace: Namespace = None,
    image: Image = None,
    directory: Directory = None,
    timeout: Timeout = None,
    context: Context = None,
    output: AsOutput = Format.text,
) -> None:
    """Remove what no pod uses from each node's cache."""
    from workerpool.cli import cluster, weights

    seconds = TIMEOUT_SECONDS if timeout is None else timeout
    wanted = weights.Wanted(
        node or (), of_namespace, namespace, image, directory, seconds, output == "json", unused_for or 0, dry_run
    )
    cluster.with_api(context, lambda api: weights.run(api, wanted))
