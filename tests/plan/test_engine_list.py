"""What the operator publishes, as the trainer's client reads it."""

from tests.plan.world import World
from workerpool.trainer.engine_list import FromVolume

ENGINES = [{"name": "p", "role": "prefill", "gpus": 4, "nodes": 2}, {"name": "d", "role": "decode", "gpus": 1}]
MODEL = {"name": "m", "path": "w", "runtime": "sglang", "image": "engine:1", "engines": ENGINES}


def listed(world, folder):
    for key, text in world.objects["ConfigMap", "p-engines"]["data"].items():
        (folder / key).write_text(text)
    return {engine.group: engine for engine in FromVolume(folder).engines()}


def test_each_cell_is_listed_once_and_only_a_replaced_one_gets_another_incarnation(tmp_path):
    world = World()
    world.apply(models=[MODEL], workers=[{"name": "trainer", "image": "trainer:1"}])
    world.settle()
    before, [leader] = listed(world, tmp_path), world.workers(group="m-p", index=0)
    prefill, decode = before["m-p"], before["m-d"]
    assert (prefill.model, prefill.cell, prefill.role, prefill.gpus, prefill.nodes) == ("m", 0, "prefill", 8, 2)
    assert (prefill.url, prefill.bootstrap_port) == (leader.url(by_name=True), leader.record.ports["bootstrap"])
    assert (prefill.pod, prefill.pod_uid) == (leader.name, leader.uid)
    assert (decode.role, decode.gpus, decode.bootstrap_port, decode.takes_weights) == ("decode", 1, None, True)

    world.delete("p-m-p-0-1")
    world.run(1)
    assert listed(world, tmp_path) == {"m-d": decode}
    world.settle()
    after = listed(world, tmp_path)
    assert after["m-d"] == decode
    assert after["m-p"].incarnation != prefill.incarnation


def test_a_pool_that_only_serves_has_no_list():
    world = World()
    world.apply(models=[MODEL])
    world.settle()
    assert ("ConfigMap", "p-engines") not in world.objects
