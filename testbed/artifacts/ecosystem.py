"""Installs the programs that only `make test-ecosystem` runs: Argo CD, Traefik and the oldest Kubernetes."""

from functools import partial
from pathlib import Path

from testbed import paths
from testbed.artifacts import conda
from testbed.cache import digest, fetch_once

# The package `argocd-cli` is the whole of Argo CD.
PROGRAMS = ("argocd-cli ==3.4.3", "kubernetes-server ==1.30.3", "redis-server ==8.8.0", "traefik ==3.7.1")


def programs() -> Path:
    """The folder that holds them, fetched if need be."""
    folder = paths.cache() / f"ecosystem-{digest(*PROGRAMS)}"
    what = "Argo CD, Traefik and Kubernetes 1.30 from conda-forge"
    return fetch_once(folder, what, partial(conda.install, PROGRAMS)) / "bin"


if __name__ == "__main__":
    print(programs())
