"""Works out anew the log-probabilities of what trl_on_cpu.py kept. Usage: trl_audit.py MODEL FOLDER

For each sample it prints how far the engine's are from those of the initial weights and of the trainer's last adapters.
"""

import json
import sys
from pathlib import Path

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM


@torch.no_grad()
def distance(model, sample):
    """The largest difference over the tokens that the engine chose."""
    tokens = torch.tensor(sample["input_ids"])
    chosen = torch.tensor(sample["completion_mask"]).nonzero()[:, 0]
    logits = model(input_ids=tokens[None], logits_to_keep=chosen - 1).logits[0]
    own = logits.log_softmax(-1).gather(1, tokens[chosen, None])[:, 0]
    return (own - torch.tensor(sample["old_log_probs"])[chosen]).abs().max().item()


def distances(model, attempt, sample):
    found = {}
    for age in range(3):
        adapter = attempt / f"v{sample['version'] - age}"
        name = f"{attempt.name}-{adapter.name}"
        if not adapter.exists():
            continue
        if name not in model.peft_config:
            model.load_adapter(adapter, name)
        model.set_adapter(name)
        found[str(age)] = distance(model.eval(), sample)
    with model.disable_adapter():
        return {"by_age": found, "initial": distance(model, sample)}


def main(weights, folder):
    base = AutoModelForCausalLM.from_pretrained(weights, dtype=torch.float32)
    model = PeftModel.from_pretrained(base, min(folder.glob("*/v1")))
    for number, file in enumerate(sorted(folder.glob("*/samples")), 1):
        for line in file.read_text().splitlines():
            sample = json.loads(line)
            print(json.dumps({"attempt": number, "version": sample["version"]} | distances(model, file.parent, sample)))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
