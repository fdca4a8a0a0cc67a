import itertools

import pytest

from testbed.drivers.replica import Replica, table
from testbed.waiting import wait_for
from tests.endpoint import engines
from tests.endpoint.servers import KEY, Router

versions = itertools.count(2)


@pytest.fixture(scope="session")
def shared_replica(tmp_path_factory):
    limits = ["--max-body-bytes=4000000", "--max-held-requests=8", "--max-held-bytes=1000000", "--stall-seconds=3"]
    replica = Replica(tmp_path_factory.mktemp("endpoint"), table({}), {"alice": KEY}, *limits)
    yield replica
    replica.kill()


@pytest.fixture
def router():
    with Router() as started:
        yield started


@pytest.fixture
def route(shared_replica):
    """Gives the shared replica a new table."""
    return lambda urls, **fields: shared_replica.push(table(urls, next(versions), **fields))


@pytest.fixture
def replica(shared_replica, router, route):
    """A replica with small limits, which sends the model `m` to `router`."""
    route({"m": router.url})
    logged = len(shared_replica.log())
    yield shared_replica
    assert "Traceback" not in shared_replica.log()[logged:]


@pytest.fixture
def start_replica(tmp_path, router):
    """Starts a replica for one test alone."""
    started = []

    def start(*flags, keys=None):
        started.append(Replica(tmp_path, table({"m": router.url}), keys, *flags))
        return started[-1]

    yield start
    for replica in started:
        replica.kill()


@pytest.fixture
def canary(replica, route):
    with Router() as started:
        started.default = lambda exchange: exchange.answer(200, b"canary")
        yield started
        route({})


@pytest.fixture(scope="session")
def choosing_replica(tmp_path_factory):
    replica = engines.start(tmp_path_factory.mktemp("choosing"))
    yield replica
    replica.kill()


@pytest.fixture
def scene(choosing_replica):
    """A replica with the default limits and three clients, for engines of the test's own."""
    logged = len(choosing_replica.log())
    with engines.Scene(choosing_replica) as made:
        yield made
    wait_for(lambda: not choosing_replica.metric("requests_in_flight"), "every request to end", 60)
    assert choosing_replica.metric("engine_requests") == choosing_replica.metric("requests_queued") == 0
    assert "Traceback" not in choosing_replica.log()[logged:]
