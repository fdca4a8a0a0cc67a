import contextlib

import pytest

from testbed.stores.hub import Hub
from tests.weights.containers import Container


@pytest.fixture
def hub():
    with Hub() as hub:
        yield hub


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def start(cache, hub, tmp_path):
    """Starts a container on the test's cache and hub."""
    with contextlib.ExitStack() as started:

        def start(path=None, *flags, files="safetensors", namespace="team", env=None, wrapper=()):
            flags = [f"--path={path}", f"--files={files}", *flags] if path else flags
            container = Container(cache, namespace, flags, hub.variables() | (env or {}), tmp_path, wrapper)
            started.callback(lambda: print(container.log()))
            return started.enter_context(container)

        yield start
