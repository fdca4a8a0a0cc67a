"""Draws the report of `workerpool status` as a tree of models, groups, cells and workers."""

from rich.text import Text
from rich.tree import Tree

from workerpool.api.schema import Json
from workerpool.cli.output import printable
from workerpool.plan.autoscaling.reasons import AT_MAXIMUM

COLOURS = {"ready": "green", "starting": "yellow", "draining": "blue", "failed": "red", "idle": "dim"}
STATE_COLOURS = {"Ready": "green", "Promoted": "green", "Stalled": "red", "Failed": "red", "RolledBack": "red"}
REVISION_CHARACTERS = 12


def tree(report: Json) -> Tree:
    ready = f"{report['workers']} workers ready" if report["workers"] else ""
    root = Tree(_line((f"{report['namespace']}/{report['name']}", "bold"), ready))
    _add_conditions(root, report)
    urls, models = {endpoint["name"]: endpoint["url"] for endpoint in report["endpoints"]}, {"": root}
    for endpoint in report["endpoints"]:
        if "ready" in endpoint:  # Only the entry of spec.endpoint has it.
            ready, warning = f"{endpoint['ready']} ready", (endpoint.get("message", ""), "yellow")
            root.add(_line((endpoint["name"], "bold"), urls.pop(endpoint["name"]), ready, warning))
    for weights in report.get("weights", ()):
        _add_weights(root, weights)
    for group in report["groups"]:
        if (model := group["model"]) not in models:
            models[model] = _add_model(root, model, urls.pop(model, ""), report)
        _add_group(models[model], group, report)
    for name, url in urls.items():
        root.add(_line(name, url))
    if job := report.get("job"):
        _add_job(root, job)
    return root


def _line(*parts: str | tuple[str, str]) -> Text:
    """Never markup, since the parts hold users' text."""
    styled = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text("  ").join(Text(printable(text), style) for text, style in styled if text)


def _about(report: Json, field: str, **match: str) -> list[Json]:
    return [entry for entry in report.get(field, ()) if match.items() <= entry.items()]


def _add_conditions(root: Tree, report: Json) -> None:
    if report["observedGeneration"] != report["generation"]:
        root.add(_line(("The operator has not seen the latest spec yet; is it running?", "yellow")))
    for condition in report["conditions"]:
        title = _title(condition)
        if title:
            colour = STATE_COLOURS.get(title, "yellow")
            root.add(_line((f"{title} ({condition['reason']})", colour), condition["message"]))
    for lost in report.get("unreachable", ()):
        root.add(_line((f"unreachable since {lost['since']}", "yellow"), f"pod {lost['worker']} {lost['message']}"))


def _title(condition: Json) -> str:
    """It is empty for a condition that is not worth a line."""
    kind: str = condition["type"]
    if condition["reason"] == AT_MAXIMUM:
        return "No room"
    if condition["status"] != "True":
        return {"Ready": "Not ready", "Guarded": "Not guarded"}.get(kind, "")
    return "" if kind == "Guarded" else kind


def _add_weights(root: Tree, weights: Json) -> None:
    revision, nodes = weights["revision"][:REVISION_CHARACTERS], len(weights["nodes"])
    cached = f"on {nodes} node{'s' if nodes > 1 else ''}" if nodes else ""
    progress = (weights.get("progress", ""), "yellow")
    root.add(_line((f"weights {weights['path']}", "bold"), revision and f"at {revision}", cached, progress))


def _add_model(root: Tree, model: str, url: str, report: Json) -> Tree:
    branch = root.add(_line((f"model {model}", "bold"), url))
    for canary in _about(report, "canaries", model=model):
        if canary["state"] != "Stable" or canary["message"]:
            title = (f"canary {canary['state']}", STATE_COLOURS.get(canary["state"], "yellow"))
            release = f"release {canary['release']}" if "release" in canary else ""
            since = f"since {canary['startTime']}" if "startTime" in canary else ""
            branch.add(_line(title, release, since, "with probes" if canary["probing"] else "", canary["message"]))
    for adapter in _about(report, "adapters", model=model):
        title = (f"adapter {adapter['name']} {adapter['state']}", STATE_COLOURS.get(adapter["state"], "yellow"))
        branch.add(_line(title, f"serves {adapter['path']}" if "path" in adapter else "", adapter["message"]))
    return branch


def _add_group(parent: Tree, group: Json, report: Json) -> None:
    counts = f"{group['readyReplicas']}/{group['desiredReplicas']} ready, {group['updatedReplicas']} updated"
    idle = group["cells"] and all(cell["state"] == "idle" for cell in group["cells"])
    branch = parent.add(_line((group["name"], "bold"), "has no engine to route to" if idle else counts))
    for scaling in _about(report, "autoscaling", group=group["name"]):
        cells = f"{len(scaling['cells'])} cell{'' if len(scaling['cells']) == 1 else 's'}"
        branch.add(_line((f"autoscaled to {cells}", "cyan"), scaling["reason"]))
    for avoided in _about(report, "avoidedNodes", group=group["name"]):
        even_so = ", but uses it since no other node has room" if avoided["needed"] else ""
        branch.add(_line((f"avoids node {avoided['node']} until {avoided['until']}{even_so}", "yellow")))
    for start in _about(report, "starts", group=group["name"]):
        phases = (f"{phase} {start[f'{phase}Seconds']} s" for phase in ("scheduling", "image", "weights", "load"))
        branch.add(_line((f"last start at {start['time']}: {', '.join(phases)}", "dim")))
    if failure := group.get("lastFailure"):
        cause = _without_repetition(failure["message"], report)
        branch.add(_line((f"last failure at {failure['time']}: {failure['worker']} {cause}", "dim")))
    for cell in group["cells"]:
        _add_cell(branch, cell, report)


def _without_repetition(cause: str, report: Json) -> str:
    """The advice and the end of the log are left out if the `Stalled` line has them."""
    stalls = _about(report, "conditions", type="Stalled", status="True")
    return cause.partition(";")[0] if "\n" in cause and any(cause in stall["message"] for stall in stalls) else cause


def _add_cell(branch: Tree, cell: Json, report: Json) -> None:
    title = (f"cell {cell['index']} {cell['state']}", COLOURS[cell["state"]])
    marks = [
        ("to be restarted" if cell["toRestart"] else "", "blue"),
        (f"out of routing: {cell['outOfRouting']}" if cell["outOfRouting"] else "", "red"),
    ]
    lone = len(cell["workers"]) == 1
    twig = branch if lone else branch.add(_line(title, *marks))
    for worker in cell["workers"]:
        place = (worker["name"], worker["node"] or "(no node)", worker["hostPorts"])
        problem = (_without_repetition(worker["problem"] or "", report), "red")
        twig.add(_line(title if lone else "", *place, *(marks if lone else ()), problem))


def _add_job(root: Tree, job: Json) -> None:
    submission = f"submission id {job['submissionId']}" if job["attempt"] and "submissionId" in job else ""
    branch = root.add(_line((f"job {job['state']}", "bold"), f"attempt {job['attempt']}", submission, job["message"]))
    for model in job.get("models", ()) if job["state"] in ("Submitting", "Running") else ():
        branch.add(_line(f"model {model['name']}", f"protection {model['protection']}", model["message"]))
    if tail := job.get("logTail"):
        branch.add(_line(f"the last finished attempt's log ends:\n{tail.rstrip()}"))
