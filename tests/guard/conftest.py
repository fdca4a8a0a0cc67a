import socket

import pytest

from testbed.cluster.control_plane import free_port
from testbed.drivers.guard import Guard
from tests.guard.program import PATIENCE


@pytest.fixture
def program():
    with socket.create_server(("127.0.0.1", free_port())) as listener:
        listener.settimeout(PATIENCE)
        yield listener


@pytest.fixture
def start_guard(tmp_path, program):
    """A guard reads its files at its first request, so a policy that is set before that holds at once."""
    started = []

    def start(*flags, env=None):
        started.append(Guard(tmp_path, program.getsockname()[1], "--health=/health", *flags, env=env))
        return started[-1]

    yield start
    for guard in started:
        guard.kill()
        assert "Traceback" not in guard.log()


@pytest.fixture
def guard(start_guard):
    return start_guard()
