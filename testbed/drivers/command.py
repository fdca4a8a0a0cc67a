"""Runs the `workerpool` command as a user would, with nothing but a kubeconfig."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from testbed import tools
from testbed.cluster.base import Cluster
from testbed.waiting import wait_for

BIN = Path(sys.executable).parent
PATIENCE = 240


@dataclass(frozen=True)
class Running:
    process: subprocess.Popen[bytes]
    path: Path

    @property
    def output(self) -> str:
        """Both of its streams, so far."""
        return self.path.read_text()

    def prints(self, text: str, times: int = 1) -> None:
        def printed() -> bool:
            assert self.output.count(text) >= times, self.output[-2000:]
            return True

        wait_for(printed, f"{text!r} to be printed", PATIENCE)

    def exit_code(self) -> int:
        return self.process.wait(PATIENCE)


class Command:
    def __init__(self, kubeconfig: Path) -> None:
        path = os.pathsep.join([str(BIN), str(tools.path("kubectl").parent), os.defpath])
        self.env = {"KUBECONFIG": str(kubeconfig), "PATH": path, "COLUMNS": "200", "HOME": str(kubeconfig.parent)}

    def __call__(self, *args: str, input: str | None = None, code: int = 0) -> str:
        """Returns what it printed: for a failure, on standard error."""
        done = self.run(BIN / "workerpool", *args, input=input)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stderr if code else done.stdout

    def run(self, *argv: str | Path, input: str | None = None) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(argv, input=input, capture_output=True, text=True, env=self.env, timeout=PATIENCE)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    @contextlib.contextmanager
    def start(self, *args: str) -> Iterator[Running]:
        with (
            tempfile.NamedTemporaryFile() as output,
            subprocess.Popen([BIN / "workerpool", *args], stdout=output, stderr=output, env=self.env) as process,
        ):
            try:
                yield Running(process, Path(output.name))
            finally:
                process.kill()


def with_role(cluster: Cluster, role: str) -> Command:
    """As someone with Kubernetes' own `view` or `edit` role in the namespace, and what the chart adds to it."""
    verbs = "get,list,watch,create,patch" if role == "edit" else "get,list,watch"
    account = f"--serviceaccount={cluster.namespace}:{role}"
    cluster.kubectl("create", "serviceaccount", role)
    cluster.kubectl("create", "role", role, f"--verb={verbs}", "--resource=workerpools")
    cluster.kubectl("create", "rolebinding", f"{role}-pools", f"--role={role}", account)
    cluster.kubectl("create", "rolebinding", role, f"--clusterrole={role}", account)
    return Command(cluster.kubeconfig_for(token=cluster.kubectl("create", "token", role).stdout.strip()))
