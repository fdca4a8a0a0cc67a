import contextlib
import sys

import pytest

from testbed.stores.hub import Hub
from testbed.stores.s3 import S3
from tests.weights.containers import Container, own_disk
from workerpool.api.downloads import Namespace


@pytest.fixture
def hub():
    with Hub() as hub:
        yield hub


@pytest.fixture(scope="module")
def s3_server():
    with S3() as server:
        yield server


@pytest.fixture
def s3(s3_server):
    s3_server.outflow.sent, s3_server.outflow.stop_at, s3_server.outflow.corrupt = 0, None, False
    return s3_server


@pytest.fixture
def cache(tmp_path):
    with own_disk(tmp_path / "disk") as disk:
        yield disk / "cache"


@pytest.fixture
def start(cache, hub, tmp_path):
    """Starts a container on the test's cache and hub."""
    with contextlib.ExitStack() as started:

        def start(
            path=None, *flags, files="safetensors", namespace="team", env=None, wrapper=(), python=sys.executable, **own
        ):
            """`own` is the namespace's `uid` and when it was `created`. Without them, the cache is as on a claim."""
            flags = [*flags, *(f"--namespace-{name}={value}" for name, value in own.items())]
            flags = [f"--path={path}", f"--files={files}", *flags] if path else flags
            container = Container(cache, namespace, flags, hub.variables() | (env or {}), tmp_path, [*wrapper, python])
            if own:
                container.root = cache / Namespace(**own).folder
            started.callback(lambda: print(container.log()))
            return started.enter_context(container)

        yield start
