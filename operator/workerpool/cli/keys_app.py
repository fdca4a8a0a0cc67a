"""The commands under `workerpool keys`, and their arguments."""

import re
from typing import Annotated

import typer

from workerpool.cli import options
from workerpool.cli.documents import NAME
from workerpool.cli.options import AsOutput, Context, Format, Namespace, PoolName

TIMEOUT_SECONDS = 180  # A kubelet that nothing wakes takes up to 90 s to deliver a Secret.

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Add, revoke and list the clients' keys.")


def _client(text: str) -> str:
    """Kubernetes' rule for the name of a Secret's entry."""
    if not re.fullmatch(r"[-._a-zA-Z0-9]{1,253}", text) or text == "." or text.startswith(".."):
        raise typer.BadParameter("must be a name of letters, digits and -._, such as batch-jobs")
    return text


def _secret(text: str | None) -> str | None:
    if text is not None and not re.fullmatch(rf"{NAME}(\.{NAME})*", text):
        raise typer.BadParameter("must be a Secret's name, such as chat-keys")
    return text


def _id(text: str | None) -> str | None:
    if text is not None and not re.fullmatch(r"[0-9a-f]{8}", text):
        raise typer.BadParameter("must be a key's id, as `workerpool keys list` shows it")
    return text


Client = Annotated[str, typer.Argument(help="The client's name.", show_default=False, callback=_client)]
Secret = Annotated[
    str | None,
    typer.Option(metavar="NAME", callback=_secret, help="The Secret to use.", show_default="the pool's keysSecret"),
]
Timeout = Annotated[float | None, options.duration("Stop waiting for the replicas after this long. Default: 3m.")]


@app.command()
def add(
    pool: PoolName,
    client: Client,
    secret: Secret = None,
    timeout: Timeout = None,
    namespace: Namespace = None,
    context: Context = None,
    output: AsOutput = Format.text,
) -> None:
    """Make a key for a client, print it, and wait until every replica accepts it."""
    from workerpool.cli import cluster, keys

    wanted = keys.Wanted(client, secret, TIMEOUT_SECONDS if timeout is None else timeout, output == "json")
    cluster.with_pool(context, namespace, pool, lambda api, live: keys.add(api, live, wanted))


@app.command()
def revoke(
    pool: PoolName,
    client: Client,
    key_id: Annotated[str | None, typer.Option("--id", metavar="ID", callback=_id, help="Only this key.")] = None,
    keep_newest: Annotated[bool, typer.Option("--keep-newest", help="All but its newest key.")] = False,
    secret: Secret = None,
    timeout: Timeout = None,
    namespace: Namespace = None,
    context: Context = None,
    output: AsOutput = Format.text,
) -> None:
    """Revoke a client's keys, and wait until every replica refuses them."""
    options.refuse_with("--keep-newest", keep_newest, {"--id": key_id})
    from workerpool.cli import cluster, keys

    wanted = keys.Wanted(client, secret, TIMEOUT_SECONDS if timeout is None else timeout, output == "json")
    cluster.with_pool(context, namespace, pool, lambda api, live: keys.revoke(api, live, wanted, key_id, keep_newest))


@app.command("list")
def list_keys(
    pool: PoolName,
    secret: Secret = None,
    namespace: Namespace = None,
    context: Context = None,
    output: AsOutput = Format.text,
) -> None:
    """List the clients and the ids of their keys. It prints no key."""
    from workerpool.cli import cluster, keys

    cluster.with_pool(context, namespace, pool, lambda api, live: keys.show(api, live, secret, output == "json"))
