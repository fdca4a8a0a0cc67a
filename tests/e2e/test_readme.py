"""The README's pool with a stand-in engine. tests/engines/test_readme.py runs it with the real vLLM."""

import pytest

from tests.e2e import readme


@pytest.mark.timeout(600)
def test_the_readmes_pool_answers_through_the_endpoint(real, tmp_path):
    weights = {"config.json": b"{}", "model.safetensors": bytes(100_000)}
    assert readme.follow(real, tmp_path, weights, timeout=400).startswith("0 1 2 ")
