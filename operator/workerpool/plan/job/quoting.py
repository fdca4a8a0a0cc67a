"""What may be stored of what Ray says about a job. A report passes through here before the status takes its text."""

import re
from dataclasses import replace

from workerpool.api import names
from workerpool.plan.core.observed import log_ends, pod_secrets
from workerpool.plan.core.observed.cells import Cells, every
from workerpool.plan.job.requests import JobReport
from workerpool.specs import template
from workerpool.specs.blueprint import Blueprint
from workerpool.specs.group import GroupSpec

# Ray's usual causes, and ours, which hold nothing that the job wrote.
PLAIN_CAUSE = re.compile(r"Job entrypoint command failed with exit code -?[0-9]{1,3}|the job was stopped")


def quotable_report(report: JobReport | None, blueprint: Blueprint, cells: Cells) -> JobReport | None:
    if not report or not (report.log_tail or report.state == "failed"):
        return report
    secrets = _users_secrets(blueprint, cells)

    message = report.message
    if report.state == "failed" and not PLAIN_CAUSE.fullmatch(message):
        message = log_ends.quotable(message, secrets)
        message = f"Ray's message is {message}" if secrets else message

    log_tail = report.log_tail
    if log_tail:
        log_tail = log_ends.quotable(log_tail, secrets)
        log_tail = f"[The log is {log_tail}.]\n" if secrets else log_tail
    return replace(report, message=message, log_tail=log_tail)


def _users_secrets(blueprint: Blueprint, cells: Cells) -> set[str]:
    """The job's log has what any Ray node printed, also one whose pod is gone, and of which only the spec is left."""
    reached: list[str] = []
    for cell in every(cells):
        if cell.leader.policy.ray_node:
            reached += cell.leader.secrets
    for group in blueprint.groups.values():
        if group.policy.ray_node:
            reached += _in_spec(group)
    return log_ends.users_secrets(reached, blueprint.groups.values())


def _in_spec(group: GroupSpec) -> list[str]:
    main = {"name": names.MAIN_CONTAINER, "env": [variable.given() for variable in group.settings.env]}
    spec = template.merge({"containers": [main]}, group.settings.template_spec)
    return [*pod_secrets.within_reach(spec, names.MAIN_CONTAINER), *(secret.name for secret in group.program.secrets)]
