"""Saves a changed copy of a model. Usage: other_weights.py MODEL TARGET

It prints the log-probability of reload_sglang.py's text under the model and under the copy.
"""

import json
import sys

import torch
from reload_sglang import TOKENS
from transformers import AutoModelForCausalLM


def log_probability(model):
    tokens = torch.tensor([TOKENS])
    return -model(input_ids=tokens, labels=tokens).loss.item() * (len(TOKENS) - 1)


with torch.no_grad():
    model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
    before = log_probability(model)
    model.model.norm.weight.mul_(0.5)
    model.save_pretrained(sys.argv[2])
    print(json.dumps({"before": before, "after": log_probability(model)}))
