"""What a model's engines say that they have loaded, and which of them must get no requests until they have more."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from workerpool.api.model import Model
from workerpool.plan.adapters import reasons
from workerpool.plan.adapters.requests import AdapterState, SyncAdapters
from workerpool.plan.core.observed.cells import Cell, Cells, every
from workerpool.plan.core.observed.snapshot import Problem, Snapshot
from workerpool.specs import weights

# For each engine that takes adapters, what it has said, or None while it has not.
AdapterReports = Mapping[Cell, AdapterState | None]


@dataclass(frozen=True)
class AdapterEngines:
    """The engines of one model."""

    awake: bool  # whether the model has any
    reports: AdapterReports
    withheld: Sequence[Cell]  # those that wait for adapters
    loaded: Sequence[frozenset[str]]  # what each serving engine has, of those that have said
    all_answered: bool  # whether every serving engine has said

    def having(self, loaded_as: str) -> int:
        return sum(loaded_as in names for names in self.loaded)

    def all_have(self, loaded_as: str) -> bool:
        return self.all_answered and 0 < self.having(loaded_as) == len(self.loaded)

    def first_error(self, loaded_as: str) -> tuple[Cell, Problem] | None:
        for cell, report in self.reports.items():
            if report and loaded_as in report.errors:
                return cell, report.errors[loaded_as]
        return None

    def revision_of(self, path: str) -> str:
        """What the first engine that has looked the path up has found."""
        for report in self.reports.values():
            if report and path in report.resolved:
                return report.resolved[path]
        return ""


def engine_cells(model: Model, cells: Cells) -> list[Cell]:
    engines = []
    for cell in every(cells):
        if cell.leader.model == model.name and cell.leader.policy.is_engine and not cell.leaving:
            engines.append(cell)
    return engines


def observe_engines(
    model: Model, cells: Cells, in_use: set[str], wanted: set[str], snapshot: Snapshot
) -> AdapterEngines:
    """`in_use` has the names that the endpoint sends requests to, and `wanted` those that the spec asks for."""
    engines = engine_cells(model, cells)
    token = weights.token(snapshot.pool)
    reports = {}
    for cell in engines:
        if cell.leader.record.adapters:
            reports[cell] = snapshot.report(SyncAdapters(cell.leader.incarnation, token))

    withheld = _waiting(reports, in_use, wanted)
    answers = _loaded_on_serving(engines, reports, set(withheld))
    loaded = [names for names in answers if names is not None]
    return AdapterEngines(bool(engines), reports, withheld, loaded, all_answered=len(loaded) == len(answers))


def _waiting(reports: AdapterReports, in_use: set[str], wanted: set[str]) -> list[Cell]:
    if not in_use and not wanted:
        return []

    served: set[str] = set()
    for cell, report in reports.items():
        if report and report.loaded and cell.serving:
            served |= report.loaded
    served &= in_use

    return [cell for cell, report in reports.items() if _must_wait(cell, report, in_use, wanted, served)]


def _must_wait(cell: Cell, report: AdapterState | None, in_use: set[str], wanted: set[str], served: set[str]) -> bool:
    """A new or restarted engine waits for every adapter. One that serves leaves only if it loses one that is in use."""
    if not cell.ready:
        return True
    already_waits = cell.withheld == reasons.ADAPTERS_MISSING
    if not report or report.loaded is None:
        return already_waits

    needed = in_use
    if already_waits:
        needed = in_use | wanted
    lacking = needed - report.loaded
    if not lacking:
        return False
    # An adapter that fails keeps an engine away only if it is in use and another engine can serve it.
    return any(name not in report.errors or name in served for name in lacking)


def _loaded_on_serving(
    engines: Iterable[Cell], reports: AdapterReports, withheld: set[Cell]
) -> list[frozenset[str] | None]:
    """What each engine that gets requests has loaded, or None if it has not said."""
    answers: list[frozenset[str] | None] = []
    for cell in engines:
        if not cell.ready or cell.draining_since or cell in withheld:
            continue
        if cell not in reports:  # It was started before LoRA was turned on.
            answers.append(frozenset())
            continue
        report = reports[cell]
        answers.append(report.loaded if report else None)
    return answers
