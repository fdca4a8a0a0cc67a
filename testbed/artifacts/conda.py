"""Installs the pinned packages of conda-forge: Kubernetes, its tools, llama.cpp, an S3 server and a Python."""

import asyncio
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from testbed import paths
from testbed.cache import digest, fetch_once

PROGRAMS = (
    "cni-plugins ==1.3.0",
    "coredns ==1.8.4",
    "etcd ==3.4.16",
    "jq ==1.8.2",
    "kubernetes-client ==1.34.3",
    "kubernetes-helm ==4.2.0",
    "kubernetes-node ==1.34.3",
    "kubernetes-server ==1.34.3",
    "kustomize ==5.8.1",
    "llama.cpp ==9222 cpu*",
    "openssl 3.*",
    "prometheus ==2.34.0",
    "runc ==1.4.1",
)
# The Python of the operator's image, in the version of the Dockerfile's default base.
# A manylinux wheel may need libstdc++.
IMAGE_PYTHON_PACKAGES = ("python ==3.12.15", "pip", "libstdcxx")
S3_SERVER = "seaweedfs ==4.18"
RCLONE = "rclone ==1.73.3"


def programs() -> Path:
    """The folder of the programs, fetched if need be. Other pins get another folder."""
    folder = paths.cache() / f"tools-{digest(*PROGRAMS)}"
    return fetch_once(folder, "Kubernetes and llama.cpp from conda-forge", partial(install, PROGRAMS))


def image_python() -> Path:
    """The folder of the Python that the operator's image is built on, fetched if need be."""
    folder = paths.cache() / f"python-{digest(*IMAGE_PYTHON_PACKAGES)}"
    return fetch_once(folder, "Python from conda-forge", partial(install, IMAGE_PYTHON_PACKAGES))


def s3_server() -> Path:
    """SeaweedFS's program, fetched if need be."""
    folder = paths.cache() / f"s3-{digest(S3_SERVER)}"
    return fetch_once(folder, "an S3 server from conda-forge", partial(install, [S3_SERVER])) / "bin" / "weed"


def rclone() -> Path:
    """The program, fetched if need be. Only a benchmark uses it."""
    folder = paths.cache() / f"rclone-{digest(RCLONE)}"
    return fetch_once(folder, "rclone from conda-forge", partial(install, [RCLONE])) / "bin" / "rclone"


def install(packages: Sequence[str], folder: Path) -> None:
    import rattler

    async def solve_and_install(downloads: Path) -> None:
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, folder, cache_dir=downloads / "packages", show_progress=False)

    with tempfile.TemporaryDirectory(dir=folder) as downloads:
        asyncio.run(solve_and_install(Path(downloads)))
