"""Runs examples/trl_grpo.py without a GPU, and keeps each adapter that it publishes and each sample that it trains on.

TRL is as released. Its attention kernel, which needs a GPU, is swapped through transformers' registry.
"""

import itertools
import json
import shutil
import time
from pathlib import Path

import torch
import trl_grpo
from trl.trainer import async_grpo_trainer as trl

AUDIT = Path("/data/audit") / str(time.time_ns())


def attention(module, query, key, value, attention_mask, tree_kv_index, scaling=None, **segments):
    """Each segment's queries see all of its ancestors' keys, and their own causal past."""
    key, value = key[:, :, tree_kv_index], value[:, :, tree_kv_index]
    queries = itertools.pairwise(segments["tree_cu_seqlens_q"].tolist())
    keys = itertools.pairwise(segments["tree_cu_seqlens_k"].tolist())
    outputs = []
    for asking, seen in zip(queries, keys, strict=True):
        parts = query[:, :, slice(*asking)], key[:, :, slice(*seen)], value[:, :, slice(*seen)]
        rows, columns = parts[0].shape[2], parts[1].shape[2]
        mask = torch.ones(rows, columns, dtype=torch.bool).tril(columns - rows)
        outputs.append(torch.nn.functional.scaled_dot_product_attention(*parts, mask, scale=scaling, enable_gqa=True))
    return torch.cat(outputs, 2).transpose(1, 2), None


def keep_adapters():
    save = trl.save_lora_adapter

    def save_and_keep(model, accelerator, name, folder):
        save(model, accelerator, name, folder)
        shutil.copytree(folder, AUDIT / folder.rpartition("-")[2])

    trl.save_lora_adapter = save_and_keep


def keep_samples():
    samples = trl.RolloutQueueDataset.__iter__

    def noted(self):
        for sample in samples(self):
            fields = {name: sample[name].tolist() for name in ("input_ids", "completion_mask", "old_log_probs")}
            with (AUDIT / "samples").open("a") as file:
                print(json.dumps(fields | {"version": self.model_version_fn()}), file=file)
            yield sample

    trl.RolloutQueueDataset.__iter__ = noted


if __name__ == "__main__":
    torch.cuda.get_device_name = lambda *_: "cpu"  # TRL asks only in order to report its FLOP utilisation.
    trl.tree_attention = attention
    keep_adapters()
    keep_samples()
    trl_grpo.main()
