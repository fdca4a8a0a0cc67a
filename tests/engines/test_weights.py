"""The real vLLM serves a public model by `hf://`. The sandbox has no network, so the local hub republishes it."""

import pytest

from testbed.artifacts import images, real_engines
from testbed.artifacts.model import MODEL_REPOSITORY
from testbed.cluster.real.network import GATEWAY
from testbed.stores.hub import Hub
from testbed.stores.store import secret
from testbed.waiting import wait_for
from tests.e2e.standin_pools import apply, call, model
from tests.engines.real_pools import ARGS, PATIENCE, VARIABLES, answer, service
from tests.engines.recording import MODEL

pytestmark = pytest.mark.timeout(2 * PATIENCE)


def test_vllm_serves_from_the_cache_and_keeps_its_own_caches_there(real):
    engine = str(real_engines.vllm())
    files = {name: real_engines.model() / name for name in real_engines.MODEL_FILES}
    variables = VARIABLES["vllm"] | {"OMP_NUM_THREADS": "1", "PYTHONPATH": ""}  # The last hides the stand-ins.
    template = {
        "volumes": [{"name": "engine", "hostPath": {"path": engine}}],
        "containers": [{"name": "worker", "volumeMounts": [{"name": "engine", "mountPath": engine, "readOnly": True}]}],
    }
    fields = {
        "path": f"hf://{MODEL_REPOSITORY}",
        "weights": {"secret": "hub"},
        "args": [*ARGS["vllm"].split(), "--dtype", "float32"],
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "podTemplate": {"spec": template},
    }
    with Hub(GATEWAY) as hub:
        hub.publish(MODEL_REPOSITORY, files | {"onnx/model.onnx": b"not needed"})
        real.create(secret("hub", hub.variables()))
        real.operator(f"--endpoint-image={images.IMAGE}")
        group = {"name": "engine", "command": [f"{engine}/bin/vllm", "serve"]}
        pool = apply(real, "cpu", model(MODEL, "vllm", group, **fields))
        pool.settled(PATIENCE)
        assert hub.outflow.sent == sum(path.stat().st_size for path in files.values())
    listed = wait_for(lambda: call(f"{service(real)}/v1/models"), "the Service")
    assert [each["id"] for each in listed["data"]] == [MODEL]
    assert "Paris" in answer(real)
    (pod,) = pool.pods(component="engine")
    assert real.kubectl("exec", pod, "-c", "worker", "--", "ls", "/mnt/workerpool/compiled/vllm").stdout
