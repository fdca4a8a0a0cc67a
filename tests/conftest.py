"""Puts runs that need a cluster in the sandbox, and offers the cluster fixtures. See docs/testbed.md."""

import os
import shlex
import sys
from collections import Counter
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from testbed import paths, sandbox, seed
from testbed.cache import Unavailable
from testbed.cluster.base import Cluster
from testbed.cluster.real.cluster import RealCluster
from testbed.cluster.simulated.cluster import SimulatedCluster

TESTS = Path(__file__).resolve().parent
SANDBOXED_FOLDERS = ("control_plane", "e2e", "ecosystem", "endpoint", "engines", "guard", "testbed", "weights")
MARKER_OF_FIXTURE = {"control_plane": "control_plane", "real_cluster": "e2e"}
# Each of these groups of files runs in one process, since its tests share a fixture. At most two Ray clusters fit at
# once, so all other tests of Ray make up one more group.
GROUPS = {
    "ray-1": ("e2e/test_ray_clusters.py", "e2e/test_ray_jobs.py", "e2e/test_ray_colocated.py"),
    "endpoint": ("e2e/test_endpoint.py",),
    "gitops": ("control_plane/test_gitops.py",),
    "install": ("cli/test_install.py",),
    "standins": ("testbed/test_standins.py",),
}
GROUP_OF_FILE = {TESTS / file: group for group, files in GROUPS.items() for file in files}
WHY_NO_SANDBOX = pytest.StashKey[str]()
SANDBOX_EACH_WORKER = pytest.StashKey[bool]()


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    if sandbox.inside() or not _needs_sandbox(config):
        return None
    try:
        sandbox.prepare()
    except Unavailable as reason:
        config.stash[WHY_NO_SANDBOX] = str(reason)
        return None
    if config.getoption("numprocesses", None) and not config.option.usepdb:
        config.stash[SANDBOX_EACH_WORKER] = True
        return None
    if capture := config.pluginmanager.get_plugin("capturemanager"):
        capture.stop_global_capturing()  # Gives back stdin, for --pdb.
    return sandbox.run([sys.executable, *sys.orig_argv[1:]])


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config: pytest.Config, specs) -> None:
    """Each process of xdist gets a sandbox of its own, because a sandbox has room for one real cluster.

    It also gets a session of its own, because Linux shares the CPU between sessions, and every daemon has one.
    """
    if config.stash.get(SANDBOX_EACH_WORKER, False):
        enter = ["setsid", "--wait", "env", f"PYTHONPATH={paths.CHECKOUT}", sys.executable, "-m", "testbed.sandbox"]
        for spec in specs:
            spec.python = shlex.join([*enter, sys.executable])


def pytest_report_header() -> str:
    return f"sampled cases: {seed.VARIABLE}={seed.current()}"


def _needs_sandbox(config: pytest.Config) -> bool:
    if config.option.help or config.option.version or config.option.collectonly:
        return False
    asked = [(config.invocation_params.dir / arg.split("::")[0]).resolve() for arg in config.args]
    folders = [TESTS / name for name in SANDBOXED_FOLDERS]
    return any(path.is_relative_to(folder) or folder.is_relative_to(path) for path in asked for folder in folders)


def _folder(item: pytest.Item) -> str:
    path = item.path.resolve()
    return path.relative_to(TESTS).parts[0] if path.is_relative_to(TESTS) else ""


@pytest.hookimpl(tryfirst=True)  # Before -m selects by marker.
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        for fixture, marker in MARKER_OF_FIXTURE.items():
            if _folder(item) == marker or fixture in getattr(item, "fixturenames", ()):
                item.add_marker(marker)
        if _folder(item) == "e2e" and item.path.name.startswith("test_ray_"):
            item.add_marker("ray")
        if item.path in GROUP_OF_FILE:
            item.add_marker(pytest.mark.xdist_group(GROUP_OF_FILE[item.path]))
        elif item.get_closest_marker("ray"):
            item.add_marker(pytest.mark.xdist_group("ray-2"))
    # The slow tests begin first, so that no process is left with one when the others have finished.
    items.sort(key=lambda item: not (item.get_closest_marker("slow") and item.get_closest_marker("e2e")))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if not sandbox.inside() and _folder(item) in SANDBOXED_FOLDERS:
        pytest.skip(item.config.stash.get(WHY_NO_SANDBOX, "it is not in a sandbox"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if call.excinfo and call.excinfo.errisinstance(Unavailable) and _folder(item) not in SANDBOXED_FOLDERS:
        # A test with no cluster may still need one of the testbed's programs, such as Helm.
        report.outcome, report.longrepr = "skipped", (str(item.path), 0, str(call.excinfo.value))
    if report.failed and report.when != "teardown":
        for cluster in {value for value in getattr(item, "funcargs", {}).values() if isinstance(value, Cluster)}:
            for operator in cluster.operators:
                report.sections.append((f"End of {operator.log_path}", operator.tail(60)))
            try:
                summary = "\n".join(cluster.pod_summary().splitlines()[:60])
            except Exception as error:  # The cluster being down must not hide the test's own failure.
                summary = f"could not list pods: {error}"
            report.sections.append((f"Pods (logs are in {cluster.folder})", summary))
    return report


def _skips_forbidden_in_ci(config: pytest.Config) -> int:
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    return len(reporter.stats.get("skipped", [])) if reporter and os.environ.get("CI") == "true" else 0


def pytest_sessionfinish(session: pytest.Session) -> None:
    if _skips_forbidden_in_ci(session.config) and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    if reports := terminalreporter.stats.get("skipped"):
        left_out = Counter(Path(report.fspath).parent for report in reports)
        counts = ", ".join(f"{count} in {folder}" for folder, count in sorted(left_out.items()))
        why = reports[0].longrepr[2].removeprefix("Skipped: ")
        terminalreporter.write_line(f"Tests left out: {counts}.", yellow=True)
        terminalreporter.write_line(f"The testbed cannot run: {why}", yellow=True)
    if skipped := _skips_forbidden_in_ci(config):
        terminalreporter.write_line(f"Failing the run: {skipped} skipped, and CI=true allows no skips.", red=True)


@pytest.fixture(scope="session")
def control_plane() -> Iterator[SimulatedCluster]:
    with SimulatedCluster(audit=True) as cluster:
        yield cluster


@pytest.fixture
def sim(control_plane: SimulatedCluster) -> Iterator[SimulatedCluster]:
    """The control plane with no nodes yet, in a fresh namespace."""
    with control_plane.scope():
        yield control_plane


@pytest.fixture(scope="session")
def real_cluster() -> Iterator[RealCluster]:
    with RealCluster(audit=True) as cluster:
        yield cluster


@pytest.fixture
def real(real_cluster: RealCluster) -> Iterator[RealCluster]:
    """The two real nodes, in a fresh namespace."""
    with real_cluster.scope():
        yield real_cluster
