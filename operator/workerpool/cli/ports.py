"""`workerpool ports`: who holds what on each node, and how full each range is."""

import json
from collections import defaultdict
from typing import NamedTuple

from rich.console import Console
from rich.table import Table

from workerpool.api import names
from workerpool.api.schema import KIND, Json
from workerpool.api.status import PoolStatus
from workerpool.kube.client import Api
from workerpool.plan.core.observed import parse
from workerpool.ports import ranges


class PortHolder(NamedTuple):
    """A pod or a quarantine, with the ports that it takes on one node."""

    runs: tuple[range, ...]
    name: str
    pool: str = ""


async def show(api: Api, namespace: str | None, node: str | None, as_json: bool) -> None:
    report = await _report(api, namespace, node)
    if as_json:
        print(json.dumps(report, indent=2))
    elif not report:
        print(f"No host port is held on {node or 'any node'}.")
    else:
        _print(report)


async def _report(api: Api, namespace: str | None, only: str | None) -> list[Json]:
    """Other people's pods are in it too, since their ports are just as taken."""
    by_node: defaultdict[str, list[PortHolder]] = defaultdict(list)
    offered = ranges.DEFAULT
    async for page in api.pages(KIND, namespace):
        for body in page["items"]:
            status = PoolStatus.model_validate(body.get("status", {}))
            offered = status.port_range or offered
            for entry in status.quarantine:
                run = range(entry.port, entry.port + 1)
                by_node[entry.node].append(PortHolder((run,), f"(quarantined until {entry.until})"))

    async for page in api.pages("Pod", namespace):
        for pod in page["items"]:
            holder = _as_holder(pod)
            if holder:
                node = pod["spec"].get("nodeName", "(pending)")
                by_node[node].append(holder)

    report = []
    for node in sorted(by_node):
        if only in (None, node):
            report.append(_node_report(node, by_node[node], offered))
    return report


def _as_holder(pod: Json) -> PortHolder | None:
    if pod["status"].get("phase") in ("Succeeded", "Failed"):
        return None
    runs = parse.host_ports(pod["spec"])
    if not runs:
        return None

    metadata = pod["metadata"]
    pool = metadata.get("labels", {}).get(names.POOL, "")
    return PortHolder(runs, f"{metadata['namespace']}/{metadata['name']}", pool)


def _node_report(node: str, holders: list[PortHolder], offered: str) -> Json:
    taken: set[int] = set()
    entries = []
    for holder in sorted(holders, key=lambda holder: holder.runs[0].start):
        taken.update(*holder.runs)
        entries.append({"ports": ranges.show(holder.runs), "holder": holder.name, "pool": holder.pool})

    fullness = [_fullness(run, taken) for run in ranges.parse([offered])]
    return {"node": node, "ranges": fullness, "holders": entries}


def _fullness(offered: range, taken: set[int]) -> Json:
    free = ranges.joined(set(offered) - taken)
    held = len(offered) - sum(map(len, free))
    return {
        "range": ranges.show([offered]),
        "held": held,
        "size": len(offered),
        "widestFree": max(map(len, free), default=0),
    }


def _print(report: list[Json]) -> None:
    holders = Table("NODE", "PORTS", "HOLDER", "POOL", box=None, pad_edge=False)
    fullness = Table("NODE", "RANGE", "HELD", "WIDEST FREE BLOCK", box=None, pad_edge=False)
    for node in report:
        for entry in node["holders"]:
            holders.add_row(node["node"], entry["ports"], entry["holder"], entry["pool"] or "-")
        for entry in node["ranges"]:
            held = f"{entry['held']}/{entry['size']} ({entry['held'] / entry['size']:.0%})"
            fullness.add_row(node["node"], entry["range"], held, str(entry["widestFree"]))
    Console(width=250).print(holders, "", fullness)  # wide, so that no name is cut short
