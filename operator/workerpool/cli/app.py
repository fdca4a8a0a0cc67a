"""The commands and their arguments. Each imports what it needs only when it runs."""

import json
import os
import sys
from enum import StrEnum
from importlib.metadata import version
from typing import Annotated

import typer

from workerpool.api.quantity import amount
from workerpool.cli import documents, keys_app, options, reference, weights_app
from workerpool.cli.options import (
    AsOutput,
    CacheDirectory,
    CacheSize,
    Context,
    File,
    Format,
    Image,
    ImageMirror,
    ModelName,
    Namespace,
    PoolName,
    PortRanges,
    Target,
)
from workerpool.cli.output import fail, print_yaml
from workerpool.manifests import crd as definition
from workerpool.manifests import weights
from workerpool.plan.preview import preview
from workerpool.specs.blueprint import Blueprint

Level = StrEnum("Level", ["debug", "info", "warning", "error"])
Goal = StrEnum("Goal", ["rollout", "job"])
Shell = StrEnum("Shell", ["bash", "zsh", "fish", "powershell"])

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.add_typer(keys_app.app, name="keys")
app.add_typer(weights_app.app, name="weights")


def _version(asked: bool) -> None:
    if asked:
        print(version("workerpool"))
        raise typer.Exit


@app.callback()
def workerpool(
    _: Annotated[bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    """A Kubernetes operator for LLM inference worker pools."""


@app.command()
def run(
    port_range: PortRanges = None,
    metrics_port: Annotated[int | None, typer.Option(min=0, max=65535, help="Serve /metrics and /healthz.")] = None,
    namespace: Annotated[
        list[str] | None, typer.Option("--namespace", "-n", help="Serve only this one. May be repeated.")
    ] = None,
    image: Image = None,
    endpoint_image: Annotated[
        str | None, typer.Option(metavar="REF", help="The same, without preflights.", show_default="--image")
    ] = None,
    image_mirror: ImageMirror = "",
    weights_cache_directory: CacheDirectory = weights.DEFAULT_DIRECTORY,
    weights_cache_size: CacheSize = weights.DEFAULT_SIZE,
    leader_elect: Annotated[bool, typer.Option("--leader-elect", help="Work only while holding the Lease.")] = False,
    log_level: Level = Level.info,
    log_format: Format = Format.json,
) -> None:
    """Run the operator, in a cluster or against KUBECONFIG."""
    port_ranges = options.port_ranges(port_range)
    import uvloop

    from workerpool.controller import main
    from workerpool.controller.context import Options
    from workerpool.controller.telemetry import logs
    from workerpool.kube.client import ApiError

    logs.configure(log_level, log_format == Format.json)
    cache = weights_cache_directory, int(amount(weights_cache_size))
    settings = Options(
        port_ranges, namespace or (), image, metrics_port, leader_elect, image_mirror, endpoint_image, *cache
    )
    try:
        uvloop.run(main.run(settings))
    except (ApiError, OSError) as error:
        fail([str(error)])


@app.command()
def render(
    file: File,
    namespace: Annotated[str, typer.Option("--namespace", "-n", help="For pools that name none.")] = "default",
    port_range: PortRanges = None,
    image: Image = None,
    image_mirror: ImageMirror = "",
) -> None:
    """Print the objects that the pools in a file would create. Needs no cluster."""
    port_ranges = options.port_ranges(port_range)
    rendered = documents.for_each_pool(
        file, namespace, lambda blueprint: preview(blueprint, port_ranges, image), image_mirror
    )
    print_yaml(manifest for manifests in rendered for manifest in manifests)


@app.command()
def status(
    pool: PoolName,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Show it again whenever it changes.")] = False,
    namespace: Namespace = None,
    context: Context = None,
    output: AsOutput = Format.text,
) -> None:
    """Show a pool's models, cells, nodes and blocks, and what is wrong."""
    from workerpool.cli import cluster, status

    cluster.with_api(context, lambda api: status.show(api, namespace or api.namespace, pool, output == "json", watch))


@app.command()
def top(
    pool: PoolName,
    once: Annotated[bool, typer.Option("--once", help="Show it once, as it does in a pipe.")] = False,
    interval: Annotated[float | None, options.duration("The time between two readings. Default: 2s.")] = None,
    namespace: Namespace = None,
    context: Context = None,
    output: AsOutput = Format.text,
) -> None:
    """Show the endpoint's load, queue, cache hits and latency by model, engine and client."""
    if interval == 0:
        raise typer.BadParameter("must be more than 0", param_hint="--interval")
    from workerpool.cli import cluster, top

    as_json = output == "json"
    wanted = top.Wanted(interval or top.INTERVAL_SECONDS, once or as_json or not sys.stdout.isatty(), as_json)
    cluster.with_pool(context, namespace, pool, lambda api, live: top.show(api, live, wanted))


@app.command()
def wait(
    pool: PoolName,
    goal: Annotated[
        Goal, typer.Option("--for", help="The rollout of the present spec, or its Ray job.")
    ] = Goal.rollout,
    timeout: Annotated[
        float | None, options.duration("Give up after this long, such as 90s, 10m or 1h30m. Default: never.")
    ] = None,
    namespace: Namespace = None,
    context: Context = None,
    output: AsOutput = Format.text,
) -> None:
    """Wait for a rollout or a job. Exits with 1 if it fails, and with 3 if time runs out."""
    from workerpool.cli import cluster, wait

    cluster.with_api(
        context, lambda api: wait.wait(api, namespace or api.namespace, pool, goal == "job", timeout, output == "json")
    )


@app.command()
def logs(
    pool: PoolName,
    target: Target = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on, also through restarts and new pods.")] = False,
    previous: Annotated[bool, typer.Option("--previous", "-p", help="From before each container's restart.")] = False,
    job: Annotated[bool, typer.Option("--job", help="The Ray job's output instead.")] = False,
    container: Annotated[str | None, typer.Option("--container", "-c", help="Only containers of this name.")] = None,
    tail: Annotated[int | None, typer.Option(min=0, metavar="LINES", help="Only the end of each log.")] = None,
    since: Annotated[float | None, options.duration("Only lines newer than this, such as 5m.")] = None,
    timestamps: Annotated[bool, typer.Option("--timestamps", help="Show when each line was written.")] = False,
    namespace: Namespace = None,
    context: Context = None,
    output: AsOutput = Format.text,
) -> None:
    """Print the logs of a pool's pods, merged by time, or its Ray job's output."""
    for_pods = {"TARGET": target, "--previous": previous, "-c": container, "--since": since, "--timestamps": timestamps}
    options.refuse_with("--job", job, for_pods)
    options.refuse_with("--previous", previous, {"--follow": follow})
    from workerpool.cli import cluster, job_logs, logs

    as_json = output == "json"
    if job:
        cluster.with_pool(context, namespace, pool, lambda api, live: job_logs.show(api, live, follow, tail, as_json))
    else:
        wanted = logs.Wanted(target, container, follow, previous, tail, since, timestamps, as_json)
        cluster.with_pool(context, namespace, pool, lambda api, live: logs.show(api, live, wanted))


@app.command()
def history(
    pool: PoolName,
    revision: Annotated[int | None, typer.Option(min=1, metavar="N", help="Print this revision's whole spec.")] = None,
    namespace: Namespace = None,
    context: Context = None,
    output: AsOutput = Format.text,
) -> None:
    """List a pool's kept revisions, and what changed in each."""
    from workerpool.cli import cluster, history

    cluster.with_pool(context, namespace, pool, lambda api, live: history.show(api, live, revision, output == "json"))


@app.command()
def undo(
    pool: PoolName,
    to_revision: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Default: the last one that no canary held back.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would happen.")] = False,
    namespace: Namespace = None,
    context: Context = None,
    output: AsOutput = Format.text,
) -> None:
    """Return a pool to an earlier revision."""
    from workerpool.cli import cluster, undo

    cluster.with_pool(
        context, namespace, pool, lambda api, live: undo.undo(api, live, to_revision, dry_run, output == "json")
    )


@app.command()
def restart(
    pool: PoolName,
    target: Target = None,
    namespace: Namespace = None,
    context: Context = None,
    output: AsOutput = Format.text,
) -> None:
    """Replace cells as a rollout would, with draining."""
    from workerpool.cli import cluster, restart

    cluster.with_pool(context, namespace, pool, lambda api, live: restart.restart(api, live, target, output == "json"))


@app.command()
def promote(
    pool: PoolName,
    model: ModelName = None,
    namespace: Namespace = None,
    context: Context = None,
    output: AsOutput = Format.text,
) -> None:
    """Roll a canary's release out now, whatever its figures."""
    from workerpool.cli import canaries, cluster

    cluster.with_pool(context, namespace, pool, lambda api, live: canaries.promote(api, live, model, output == "json"))


@app.command()
def abort(
    pool: PoolName,
    model: ModelName = None,
    namespace: Namespace = None,
    context: Context = None,
    output: AsOutput = Format.text,
) -> None:
    """Roll a canary back now, whatever its figures."""
    from workerpool.cli import canaries, cluster

    cluster.with_pool(context, namespace, pool, lambda api, live: canaries.abort(api, live, model, output == "json"))


@app.command()
def ports(
    node: Annotated[str | None, typer.Option(help="Only this node.")] = None,
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", help="Default: all of them.")] = None,
    context: Context = None,
    output: AsOutput = Format.text,
) -> None:
    """Show who holds which ports, and how full each range is."""
    from workerpool.cli import cluster, ports

    cluster.with_api(context, lambda api: ports.show(api, namespace, node, output == "json"))


@app.command()
def diff(file: File, namespace: Namespace = None, context: Context = None, output: AsOutput = Format.text) -> None:
    """Show which cells the pools in a file would restart, and why. Changes nothing."""
    from workerpool.cli import cluster, diff

    def edited(default_namespace: str) -> list[Blueprint]:
        return documents.for_each_pool(file, namespace or default_namespace, lambda blueprint: blueprint)

    cluster.with_api(context, lambda api: diff.show(api, edited(api.namespace), output == "json"))


@app.command()
def check(namespace: Namespace = None, context: Context = None, output: AsOutput = Format.text) -> None:
    """Say what the cluster lacks for pools in a namespace. Exits with 1 for a problem, and with 3 for an unknown."""
    from workerpool.cli import check, cluster

    cluster.with_api(context, lambda api: check.show(api, namespace or api.namespace, output == "json"))


@app.command()
def crd() -> None:
    """Print the CustomResourceDefinition."""
    print_yaml([definition.crd()])


@app.command()
def schema(markdown: Annotated[bool, typer.Option("--markdown", help="Print the API reference.")] = False) -> None:
    """Print a JSON Schema of WorkerPool, for editors."""
    print("\n".join(reference.markdown()) if markdown else json.dumps(definition.json_schema(), indent=1))


@app.command()
def completion(shell: Annotated[Shell, typer.Argument(show_default=False)]) -> None:
    """Print the script that completes commands, pools and groups in a shell."""
    os.environ["_WORKERPOOL_COMPLETE"] = f"source_{shell}"  # This is how Typer is asked for it.
    app(prog_name="workerpool")


@app.command()
def preflight() -> None:
    """Check that nothing listens on some ports. Each pod runs this first."""
    # Listed here for --help. `main` runs it without loading this module.
