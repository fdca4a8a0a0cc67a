"""Ways for an old revision to be dead that no engine's container shows. test_canaries.py has those that one does."""

from tests.plan.test_canaries import NO_IMAGE, CanaryWorld, argv
from tests.plan.test_unattended import UnattendedWorld
from workerpool.api.downloads import Download, Source
from workerpool.plan.weights.requests import ReadDownloads


def report(world, name, **status):
    world.pods[name]["status"] |= status
    world.changed(world.pods[name])


def test_a_release_does_not_wait_beside_a_router_whose_image_is_gone():
    world = CanaryWorld(router={})
    world.starts = lambda pod: "m-router" not in pod["metadata"]["name"]
    world.delete("p-m-router-0-0")
    world.run(10)
    report(world, "p-m-router-0-0", containerStatuses=[{"name": "worker", **NO_IMAGE}])
    world.run(60)
    world.edit(path="/new")
    world.run(2)
    assert "the old revision cannot serve: pod p-m-router-0-0 cannot pull" in world.canary.message


def test_a_release_does_not_wait_beside_a_cell_that_is_replaced_again_and_again():
    world = CanaryWorld({"name": "e", "gpus": 1}, gpus=1)
    exited = [{"name": "worker", "state": {"terminated": {"exitCode": 1}}}]
    world.starts = lambda pod: "-e-" not in pod["metadata"]["name"] or "/new" in " ".join(argv(pod))
    for _ in range(2):
        report(world, "p-m-e-0-0", phase="Failed", containerStatuses=exited)
        world.run(30)
    world.edit(path="/new")
    world.run(40)
    assert (world.paths(), world.can_answer()) == (["/new"], True)


class WorldWithoutOldWeights(UnattendedWorld):
    gone = None  # the UID of the pod that cannot get them

    def _answer(self, request):
        if isinstance(request, ReadDownloads) and request.uid == self.gone:
            return (Download(Source("hf://o/m", "safetensors"), "Failed", reason="WeightsNotFound", message="gone"),)
        return super()._answer(request)


def test_a_fix_takes_the_only_gpu_from_a_cell_that_cannot_get_its_weights():
    world = WorldWithoutOldWeights(gpus=1)
    world.broken.add("e:1")
    world.delete("p-m-e-0-0")
    world.run(10)
    world.gone = world.pods["p-m-e-0-0"]["metadata"]["uid"]
    waiting = [{"name": "worker", "state": {"waiting": {"reason": "PodInitializing"}}}]
    report(world, "p-m-e-0-0", containerStatuses=waiting)
    world.run(60)
    world.edit(image="e:2")
    world.run(30)
    assert (world.images(), world.can_answer()) == (["e:2"], True)
    assert "cannot get hf://o/m: gone" in world.canary.message
