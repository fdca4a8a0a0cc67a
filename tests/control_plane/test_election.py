"""More than one operator, with the Lease and without."""

import itertools

from testbed.drivers.faulty_proxy import Proxy
from testbed.drivers.pools import Pool, collisions, workers
from testbed.waiting import wait_for


def holder(sim):
    return sim.get("leases", "workerpool")["spec"].get("holderIdentity")


def candidate(sim, proxy):
    """Returns once it has looked at the Lease twice, and so has either taken it or settled down to wait."""
    operator = sim.operator("--leader-elect", kubeconfig=sim.kubeconfig_for(server=proxy.url))
    wait_for(lambda: sum(path.endswith("/leases/workerpool") for path in proxy.reads) >= 2, "a candidate", 60)
    return operator


def test_a_standby_writes_nothing_until_the_leader_is_killed_and_then_restarts_no_pod(sim):
    sim.add_nodes(1)
    leader = sim.operator("--leader-elect")
    first = wait_for(lambda: holder(sim), "a leader", 60)
    with Proxy(sim) as proxy:
        candidate(sim, proxy)
        pool = Pool(sim, workers=[workers(replicas=2)])
        pool.settled()
        before = pool.uids()
        assert proxy.writes == []

        leader.kill()
        pool.apply(workers=[workers(replicas=3)])
        pool.settled(90)
        assert holder(sim) not in (None, first)
        assert proxy.writes[0].path.endswith("/leases/workerpool")
        assert pool.uids().items() > before.items()


def test_a_clean_stop_releases_the_lease_for_the_standby(sim):
    sim.add_nodes(1)
    leader = sim.operator("--leader-elect")
    pool = Pool(sim, workers=[workers()])
    pool.settled()
    first, leases = holder(sim), sim.watch("leases")
    with Proxy(sim) as proxy:
        standby = candidate(sim, proxy)
        assert leader.stop(30) == 0
        pool.apply(workers=[workers(replicas=2)])
        pool.settled()
        holders = (seen.object["spec"].get("holderIdentity") for seen in leases.events)
        assert list(dict.fromkeys([first, *holders])) == [first, None, holder(sim)]
        assert standby.stop(30) == 0
    assert holder(sim) is None


def test_a_leader_that_is_cut_off_from_the_api_server_exits(sim):
    sim.add_nodes(1)
    with Proxy(sim) as proxy:
        leader = candidate(sim, proxy)
        Pool(sim, workers=[workers()]).settled()
        proxy.cut_off()
        assert leader.process.wait(60) == 1
    assert "lost the Lease" in leader.log()


def test_two_operators_without_election_cause_no_collision_and_come_to_rest(sim):
    sim.add_nodes(4)
    # The ranges are equal, and the order of events alone makes the two ledgers differ.
    operators = [sim.operator("--port-range=20000-20063") for _ in range(2)]
    wait_for(lambda: all("reconciling" in operator.log() for operator in operators), "both operators", 60)
    lone, paired = workers("lone", 4, ports=4, gpus=1), workers("paired", 2, ports=3, gpus=1, workersPerCell=2)
    pools = [Pool(sim, name, workers=[lone, paired]) for name in "abc"]
    for pool in pools:
        pool.settled(120)
    for pool in pools:
        sim.delete("pods", f"{pool.name}-paired-0-1", grace=0)
        pool.apply(workers=[lone | {"replicas": 6}, paired])
    for pool in pools:
        pool.settled(120)
    assert not collisions(sim)

    witness = Pool(sim, "witness", sim.create_namespace(), workers=[workers(replicas=0)])
    sizes = itertools.cycle([1, 0])

    def at_rest():
        """Each change to the witness takes a status write, and those are a second apart, as a fight's would be."""
        earlier = len(sim.writes())
        for size in itertools.islice(sizes, 4):
            witness.apply(workers=[workers(replicas=size)])
            witness.settled()
        others = [write for write in sim.writes()[earlier:] if write.namespace != witness.namespace]
        assert not others
        return True

    wait_for(at_rest, "the operators to stop writing", 60)
    assert [len(pool.settled()["allocations"]) for pool in pools] == [10] * 3
    for operator in operators:
        operator.check()
