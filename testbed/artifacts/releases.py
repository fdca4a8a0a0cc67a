"""The released versions of the project, taken from git history, to compare with and to upgrade from."""

import subprocess
import sys
from pathlib import Path

from testbed import paths
from testbed.cache import fetch_once

# Add the commit of each release here. The tests in tests/releases then cover it.
RELEASES = ("613a72e", "b1cb5e4")


def source(commit: str) -> Path:
    """The release's files, as in a checkout of it."""
    return install(commit) / "source"


def command(commit: str) -> Path:
    """The release's `workerpool` command."""
    return install(commit) / "venv" / "bin" / "workerpool"


def install(commit: str) -> Path:
    """Unpack the release and install it with its own locked dependencies, unless the cache has it already."""

    def fill(folder: Path) -> None:
        tree, venv = folder / "source", folder / "venv"
        tree.mkdir()
        _run("git", "-C", paths.CHECKOUT, "archive", f"--output={folder}/source.tar", commit)
        _run("tar", "--extract", f"--file={folder}/source.tar", f"--directory={tree}")
        uv = Path(sys.executable).with_name("uv")
        _run(uv, "venv", f"--python={sys.executable}", venv)
        _run(uv, "pip", "install", f"--python={venv}", "--requirement", tree / "requirements" / "operator.lock")
        _run(uv, "pip", "install", f"--python={venv}", "--no-deps", tree)

    return fetch_once(paths.cache() / f"release-{commit}", f"the release {commit} from git history", fill)


def _run(*argv: str | Path) -> None:
    done = subprocess.run(argv, capture_output=True, text=True)
    if done.returncode:
        advice = "; a shallow clone needs `git fetch --unshallow`" if argv[0] == "git" else ""
        raise OSError(f"{done.stderr.strip()}{advice}")
