"""`workerpool ports`: who holds what on each node, and how full each range is."""

import json
from collections import defaultdict

from rich.console import Console
from rich.table import Table

from workerpool.api import names
from workerpool.api.schema import KIND, Json
from workerpool.api.status import PoolStatus
from workerpool.kube.client import Api
from workerpool.plan.core.observed import parse
from workerpool.ports import ranges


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
    holders: defaultdict[str, list[tuple[tuple[range, ...], str, str]]] = defaultdict(list)
    offered = ranges.DEFAULT
    async for page in api.pages(KIND, namespace):
        for body in page["items"]:
            status = PoolStatus.model_validate(body.get("status", {}))
            offered = status.port_range or offered
            for entry in status.quarantine:
                holders[entry.node].append(
                    ((range(entry.port, entry.port + 1),), f"(quarantined until {entry.until})", "")
                )
    async for page in api.pages("Pod", namespace):
        for pod in page["items"]:
            meta, over = pod["metadata"], pod["status"].get("phase") in ("Succeeded", "Failed")
            if not over and (runs := parse.host_ports(pod["spec"])):
                holder = f"{meta['namespace']}/{meta['name']}", meta.get("labels", {}).get(names.POOL, "")
                holders[pod["spec"].get("nodeName", "(pending)")].append((runs, *holder))
    return [
        {
            "node": node,
            "ranges": [
                _fullness(run, {port for runs, _, _ in held for r in runs for port in r})
                for run in ranges.parse([offered])
            ],
            "holders": [
                {"ports": ranges.show(runs), "holder": holder, "pool": pool}
                for runs, holder, pool in sorted(held, key=lambda entry: entry[0][0].start)
            ],
        }
        for node, held in sorted(holders.items())
        if only in (None, node)
    ]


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
