"""A pool's pods, grouped into cells."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

from workerpool.plan.core.observed.snapshot import Worker
from workerpool.specs.group import GroupSpec

STATES = ("ready", "starting", "draining", "failed")

CellKey = tuple[str, int]  # a group's name and a cell's index


@dataclass(frozen=True, slots=True, eq=False)
class Cell:
    """The pods that bear one cell's names. Make one with `cell_of`."""

    workers: Sequence[Worker]
    leader: Worker  # worker 0, or the next while that is gone
    whole: bool  # every member exists, and all belong to one attempt
    leaving: bool  # some member is being deleted, or the attempt has been given up
    ready_since: float | None  # since when every member that exists has been ready
    withheld: str | None = None  # why it is kept out of routing although it may be ready; see routing/gate.py

    @property
    def key(self) -> CellKey:
        return self.leader.group, self.leader.cell

    @property
    def ready(self) -> bool:
        return self.ready_since is not None and self.whole and not self.leaving

    @property
    def draining_since(self) -> float | None:
        return self.leader.draining_since

    @property
    def serving(self) -> bool:
        return self.ready and self.leader.draining_since is None and not self.withheld

    @property
    def state(self) -> str:
        if self.draining_since or all(worker.deleted_since for worker in self.workers):
            return "draining"
        if self.ready:
            return "ready"
        failed = self.leaving or any(worker.ended or worker.problem for worker in self.workers)
        return "failed" if failed else "starting"

    @property
    def unplaced(self) -> list[Worker]:
        return [worker for worker in self.workers if worker.unplaced]

    @property
    def starts(self) -> dict[str, int]:
        """The first port of each member's block, by pod name."""
        return {worker.name: worker.record.start for worker in self.workers if worker.record.start}

    @property
    def broken(self) -> bool:
        """Whether something is wrong with it, as opposed to its being slow to start."""
        return not self.whole or any(worker.problem or not worker.node for worker in self.workers)

    def is_current(self, group: GroupSpec) -> bool:
        """Whether it was made from what the spec says of its group today, and nobody has asked for its restart."""
        return self.leader.revision == group.revision and not self.leader.restart_asked


Cells = Mapping[str, Mapping[int, Cell]]  # by group and index


def cell_of(workers: Sequence[Worker]) -> Cell:
    """`workers` are in the order of their indexes."""
    first = workers[0]
    whole = len(workers) == first.record.cell_size
    leaving = False
    ready_since: float | None = 0
    for worker in workers:
        whole &= worker.cell_id == first.cell_id
        leaving |= worker.deleted_since is not None
        if worker.ready_since is None or worker.ended or ready_since is None:
            ready_since = None
        elif worker.ready_since > ready_since:
            ready_since = worker.ready_since
    return Cell(workers, first, whole, leaving, ready_since, first.withheld)


def by_group(workers: Iterable[Worker]) -> Cells:
    members: defaultdict[CellKey, list[Worker]] = defaultdict(list)
    readable = [worker for worker in workers if worker.readable]
    for worker in sorted(readable, key=attrgetter("group", "cell", "index")):
        members[worker.group, worker.cell].append(worker)

    cells: dict[str, dict[int, Cell]] = {}
    for (group, index), pods in members.items():
        cells.setdefault(group, {})[index] = cell_of(pods)
    return cells


def every(cells: Cells) -> list[Cell]:
    return [cell for group in cells.values() for cell in group.values()]


def find(cells: Cells, group: str, index: int) -> Cell | None:
    return cells.get(group, {}).get(index)


def staying(cells: Cells, group: str) -> list[Cell]:
    """The cells of a group that are neither being deleted nor given up. One that drains may yet be wanted again."""
    return [cell for cell in cells.get(group, {}).values() if not cell.leaving]
