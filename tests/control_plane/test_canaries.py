"""A release of an autoscaled model on simulated nodes, as the real Prometheus sees it."""

from testbed.cluster.control_plane import free_port
from testbed.drivers.pools import Pool
from testbed.drivers.prometheus import RULES, Prometheus
from testbed.waiting import wait_for
from tests.control_plane.test_endpoint import IMAGE, model, replicas
from tests.control_plane.test_object_drift import assert_at_rest
from workerpool.api.endpoint_table import Comparison, Results


def test_a_release_that_is_rolled_back_leaves_nothing_running_and_shows_on_the_dashboard(sim, tmp_path):
    sim.add_nodes(1)
    sim.operator(IMAGE, f"--metrics-port={(port := free_port())}")
    spec = model("m") | {"canary": {}, "engines": [{"name": "e", "autoscale": {"min": 1, "max": 2}}]}
    pool = Pool(sim, models=[spec])
    pool.settled()
    old, services = pool.uids(), len(sim.list("services"))
    endpoint = sim.pod_server(replicas(sim)[0])

    with Prometheus(tmp_path, f"127.0.0.1:{port}") as prometheus:
        pool.apply(models=[spec | {"path": "/new"}])
        route = wait_for(lambda: endpoint.table()["routes"]["m"]["canary"], "the canary's share")
        assert (route["url"], route["share"]) == (f"http://pool-m-canary.{sim.namespace}.svc:8000", 0.1)
        counted = Comparison(stable=Results(requests=900), canary=Results(requests=100, errors=20))
        endpoint.set(traffic={"comparisons": {route["release"]: counted.model_dump()}})
        assert pool.stalled("RolledBack").endswith("20.0% of requests failed against 0.0%")
        wait_for(lambda: (pool.uids(), len(sim.list("services"))) == (old, services), "the canary to go")
        wait_for(lambda: not endpoint.table()["routes"]["m"].get("canary"), "the canary's share to go")
        pool.until(lambda body: pool.describes_pods(body["status"]), "without its canary")
        assert_at_rest(sim)

        sim.pod_server("pool-m-e-0-0").set(load=4, waiting=4)  # A cell's capacity is learned while it has a queue.
        prometheus.check_panels(row="Autoscaling")
        prometheus.check_panels(row="Releases and hangs")
        assert prometheus.values('workerpool_canary_releases_total{result="RolledBack"}') == [1]
        prometheus.check_names(" ".join(line for line in RULES.read_text().splitlines() if "autoscaling" in line))
