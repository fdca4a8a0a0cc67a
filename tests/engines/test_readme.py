"""The README's pool, with the real vLLM under the name of its default image."""

import pytest

from testbed.artifacts import real_engines
from tests.e2e import readme
from tests.engines.real_pools import PATIENCE, VARIABLES


@pytest.mark.timeout(2 * PATIENCE)
def test_the_readmes_pool_answers_through_the_endpoint(real, tmp_path):
    vllm = real_engines.vllm()
    weights = {name: real_engines.model() / name for name in real_engines.MODEL_FILES}
    variables = VARIABLES["vllm"] | {
        "PATH": f"{vllm}/bin:/usr/bin:/bin",
        "PYTHONPATH": "",  # This hides the stand-ins.
        "OMP_NUM_THREADS": "1",
        "TORCH_COMPILE_DISABLE": "1",  # On a CPU it would take many minutes.
    }
    assert "Paris" in readme.follow(real, tmp_path, weights, PATIENCE, variables, [vllm])
