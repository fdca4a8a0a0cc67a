"""The oldest Kubernetes that the chart accepts, on simulated nodes. The imported tests run again, against that one."""

import pytest
import yaml

from testbed.artifacts import ecosystem
from testbed.cluster.client import is_true
from testbed.cluster.simulated.cluster import SimulatedCluster
from testbed.drivers import helm
from testbed.drivers.pools import Pool
from testbed.waiting import wait_for
from tests.control_plane.test_admission import test_the_api_server_and_the_operator_refuse_alike  # noqa: F401
from tests.control_plane.test_endpoint import IMAGE, model
from tests.control_plane.test_examples import (  # noqa: F401
    test_the_api_server_accepts_an_example_and_all_that_it_renders_to,
)
from tests.control_plane.test_object_drift import assert_at_rest
from tests.control_plane.test_route_policy import (  # noqa: F401
    editor,
    test_only_those_who_may_create_routes_can_give_a_pool_one_or_change_it,
)

PATIENCE = 180


@pytest.fixture(scope="module")
def control_plane():
    with SimulatedCluster(audit=True, kubernetes=ecosystem.programs()) as cluster:
        yield cluster


def test_it_is_the_version_that_the_chart_promises(control_plane):
    version = control_plane.request("GET", "/version")["gitVersion"]
    major, minor, _ = version.removeprefix("v").split(".", 2)
    assert yaml.safe_load((helm.CHART / "Chart.yaml").read_text())["kubeVersion"] == f">={major}.{minor}.0-0"


def test_the_chart_installs_and_a_pool_becomes_ready_and_rolls(sim):
    sim.add_nodes(2)
    system = sim.create_namespace(labels=helm.RESTRICTED)
    helm.install(sim, system, "--take-ownership", "--force-conflicts")
    wait_for(lambda: is_true(sim.get("deployment", "workerpool", namespace=system), "Available"), "its pods", PATIENCE)
    helm.uninstall(sim, system)

    sim.operator(IMAGE)
    endpoint = {"host": "llm.example.com", "allowAnonymous": True}
    pool = Pool(sim, endpoint=endpoint, models=[model("m") | {"router": {"replicas": 2}}])
    pool.settled(PATIENCE)
    before = pool.uids(component="engine")

    pool.spec["models"][0]["path"] = "/new"
    pool.apply()
    pool.settled(PATIENCE)
    assert set(pool.uids(component="engine").values()).isdisjoint(before.values())
    assert_at_rest(sim)
