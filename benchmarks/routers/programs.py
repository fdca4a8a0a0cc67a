"""Installs the programs that only this benchmark runs, each in a virtual environment in the testbed's cache."""

import subprocess
import sys
import venv
from pathlib import Path

from testbed import paths
from testbed.cache import fetch_once

AIPERF, SMG = "aiperf==0.13.0", "smg==1.13.0"


def folder_of(requirement: str) -> Path:
    """The folder with its commands, fetched if need be."""

    def install(folder: Path) -> None:
        venv.create(folder, symlinks=True)
        uv = [Path(sys.executable).with_name("uv"), "pip", "install", "--quiet", "--python", folder / "bin" / "python"]
        subprocess.run([*map(str, uv), requirement], check=True)

    return fetch_once(paths.cache() / requirement.replace("==", "-"), requirement, install) / "bin"
