"""Runs the commands of a page of the manual in one shell, as its reader would."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from testbed import paths, tools


def blocks(page):
    """The language and the text of each block of code."""
    return re.findall(r"```(\w+)\n(.*?)```", (paths.CHECKOUT / page).read_text(), re.DOTALL)


def run(cluster, script, home, timeout):
    """Returns what the commands printed. They start in the checkout, and the first that fails ends them."""
    search_path = os.pathsep.join(map(str, [Path(sys.executable).parent, tools.path("helm").parent, os.defpath]))
    environment = {
        "PATH": search_path,
        "KUBECONFIG": shutil.copy(cluster.kubeconfig, home),
        "HOME": home,
        "TMPDIR": home,
        "COLUMNS": "200",
    }
    log = home / "output"
    with log.open("w") as output:
        options = {"cwd": paths.CHECKOUT, "env": environment, "stdout": output, "stderr": output}
        shell = subprocess.Popen(["bash", "-e", "-c", script], start_new_session=True, **options)
    try:
        shell.wait(timeout)
    finally:
        print(log.read_text())
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)  # A port-forward may still run.
    assert shell.returncode == 0
    return log.read_text()
