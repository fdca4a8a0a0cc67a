from types import SimpleNamespace

import pytest

from workerpool.plan.core.observed import parse
from workerpool.plan.core.observed.snapshot import Node, Unplaced
from workerpool.plan.core.placement.node_capacity import node_capacity

TAINT = {"key": "gpu", "value": "h100", "effect": "NoSchedule"}
NODES = [Node("plain", {"zone": "1"}, (), {"cpu": 4}), Node("tainted", {"zone": "2"}, [TAINT], {"cpu": 8})]
ANY = [{"operator": "Exists"}]


def term(key, operator, *values):
    return [{"matchExpressions": [{"key": key, "operator": operator, "values": values}]}]


@pytest.mark.parametrize(
    ("cpu", "demand", "expected"),
    [
        (4, {}, ["plain"]),
        (5, {}, []),
        (5, {"tolerations": [{"key": "gpu", "value": "h100"}]}, ["tainted"]),
        (5, {"tolerations": [{"key": "gpu", "value": "a100"}]}, []),
        (5, {"tolerations": [{"operator": "Exists", "effect": "NoExecute"}]}, []),
        (1, {"tolerations": ANY, "node_selector": {"zone": "2"}}, ["tainted"]),
        (1, {"tolerations": ANY, "node_terms": term("zone", "NotIn", "2")}, ["plain"]),
        (1, {"tolerations": ANY, "node_terms": term("zone", "Gt", "1")}, ["tainted"]),
        (1, {"tolerations": ANY, "node_terms": term("rack", "Exists") + term("zone", "In", "1")}, ["plain"]),
        (
            1,
            {"node_terms": [{"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["plain"]}]}]},
            [],
        ),
    ],
)
def test_which_nodes_have_room(cpu, demand, expected):
    worker = SimpleNamespace(requests={"cpu": cpu})
    assert node_capacity(NODES, ()).with_room(worker, Unplaced(0, "", **demand)) == expected


def test_requests_count_sidecars_and_the_largest_init_container():
    def container(**requests):
        return {"resources": {"requests": requests}}

    sidecar = container(cpu="500m") | {"restartPolicy": "Always"}
    spec = {
        "containers": [container(cpu="1", memory="1Ki")],
        "initContainers": [sidecar, container(cpu="1", memory="2k")],
    }
    assert parse.requests(spec) == {"pods": 1, "cpu": 1.5, "memory": 2000}
