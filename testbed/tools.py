"""Finds the testbed's programs. `python -m testbed.tools` fetches all that it needs, and prints their folder."""

import contextlib
import shutil
import sys
from pathlib import Path

from testbed.artifacts import conda, debian, model, releases, wheels
from testbed.cache import Unavailable


def path(name: str) -> Path:
    """The path of a program such as helm, kubectl, kustomize or prometheus, fetched if need be."""
    found = shutil.which(name, path=conda.programs() / "bin") or shutil.which(name, path=debian.system_path())
    if found is None:
        raise Unavailable(f"{name} is neither one of the testbed's tools nor on PATH")
    return Path(found)


def fetch() -> None:
    """Get everything that a cluster needs. There is no network in the sandbox, so this comes first."""
    debian.install_packages()
    conda.programs()
    model.fetch()
    wheels.fetch()
    # Only a few tests need the rest, and they say so if it is missing.
    with contextlib.suppress(Unavailable):
        debian.promtool()
    with contextlib.suppress(Unavailable):
        conda.s3_server()
    for commit in releases.RELEASES:
        with contextlib.suppress(Unavailable):
            releases.install(commit)


if __name__ == "__main__":
    try:
        fetch()
    except Unavailable as reason:
        sys.exit(f"testbed: {reason}")
    print(conda.programs() / "bin")
