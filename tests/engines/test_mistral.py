"""The real vLLM chooses Mistral's tokenizer and weights by the files that a pool's download leaves for it."""

import json
import subprocess
import sys

import pytest

from testbed.artifacts import real_engines
from testbed.stores.hub import Hub
from tests.specs.launches import blueprint, cell
from tests.weights.containers import Container, own_disk

pytestmark = pytest.mark.timeout(900)
SHAPE = {"dim": 64, "n_layers": 1, "head_dim": 16, "hidden_dim": 128, "n_heads": 4, "n_kv_heads": 4, "norm_eps": 1e-5}
NO_TENSORS = (8).to_bytes(8, "little") + b"{}      "
BOTH_LAYOUTS = {
    "config.json": b'{"model_type": "mistral", "architectures": ["MistralForCausalLM"]}',
    "params.json": json.dumps(SHAPE | {"vocab_size": 131072, "max_position_embeddings": 128}).encode(),
    "model.safetensors": NO_TENSORS,
    "consolidated.safetensors": NO_TENSORS,
}
ASK_VLLM = """
import os, sys
from vllm.config import LoadConfig
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader
from vllm.tokenizers import get_tokenizer

folder = sys.argv[1]
print(type(get_tokenizer(folder)).__name__)
for load_format in ("auto", "mistral"):
    files = DefaultModelLoader(LoadConfig(load_format=load_format))._prepare_weights(folder, None, None, True, None)[1]
    print(*map(os.path.basename, files))
"""


@pytest.fixture
def disk(tmp_path):
    with own_disk(tmp_path / "disk") as disk:
        yield disk


def test_vllm_finds_mistrals_tokenizer_and_weights_with_no_flag(disk, tmp_path):
    engine = real_engines.vllm()
    tokenizer = next(engine.glob("lib/*/site-packages/mistral_common/data/tekken_*.json"))
    with Hub() as hub:
        commit = hub.publish("acme/m", BOTH_LAYOUTS | {"tekken.json": tokenizer})
        [worker] = cell(blueprint("vllm", path=f"hf://acme/m@{commit}"))
        [sidecar] = worker.pod["spec"]["initContainers"]
        flags = [
            word for word in sidecar["command"] if word.startswith(("--path", "--files", "--layout", "--revision"))
        ]
        with Container(disk / "cache", "team", flags, hub.variables(), tmp_path, [sys.executable]) as container:
            folder = container.folder()
    said = subprocess.check_output([engine / "bin" / "python", "-c", ASK_VLLM, folder], text=True)
    assert said.splitlines()[-3:] == ["MistralTokenizer", "consolidated.safetensors", "consolidated.safetensors"]
