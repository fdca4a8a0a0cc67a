"""Writes a LoRA adapter for the testbed's model in PEFT's format. Its weights are noise, so it garbles the answer."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

WIDTH, LAYERS = 576, 4  # the model's hidden size, and how many of its layers are adapted


def write(folder: Path, seed: int = 0, rank: int = 8) -> Path:
    """A stand-in engine reports the seed as the adapter's `revision`."""
    folder.mkdir(parents=True, exist_ok=True)
    config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "target_modules": ["o_proj"], "bias": "none"}
    config_text = json.dumps({**config, "r": rank, "lora_alpha": rank, "revision": str(seed)})
    (folder / "adapter_config.json").write_text(config_text)
    noise = np.random.default_rng(seed)
    tensors = {
        f"base_model.model.model.layers.{layer}.self_attn.o_proj.lora_{half}.weight": noise.standard_normal(
            shape, np.float32
        )
        for layer in range(LAYERS)
        for half, shape in (("A", (rank, WIDTH)), ("B", (WIDTH, rank)))
    }
    save_file(tensors, folder / "adapter_model.safetensors")
    return folder
