"""What the operator can tell about the real engines while they work, hang or serve a trainer."""

import contextlib
from functools import partial

import pytest

from tests.e2e.standin_pools import url
from tests.engines import reports
from tests.engines.real_pools import (
    ENVIRONMENTS,
    LORA_ARGS,
    LORA_SITES,
    PATIENCE,
    leaders,
    let_the_test_in,
    serve,
    signal_scheduler,
)

pytestmark = pytest.mark.timeout(2 * PATIENCE)


@contextlib.contextmanager
def frozen(real, engine):
    signal_scheduler(real, engine, "STOP")
    try:
        yield
    finally:
        signal_scheduler(real, engine, "CONT")


@pytest.fixture(scope="module", params=ENVIRONMENTS)
def subject(request, real_cluster, tmp_path_factory):
    runtime, folder = request.param, tmp_path_factory.mktemp("adapters")
    args = [*reports.ARGS[runtime].split(), *LORA_ARGS[runtime]]
    with real_cluster.scope():
        pool = serve(
            real_cluster,
            runtime,
            {},
            args=args,
            env=reports.VARIABLES,
            site=LORA_SITES[runtime],
            adapter_folder=folder,
            hangSeconds=0,
        )
        let_the_test_in(pool)
        [engine] = leaders(pool)
        yield reports.Subject(runtime, url(engine), folder, partial(frozen, real_cluster, engine))


class TestRealEngine(reports.Checks):
    pass
