"""The job of trl-grpo.yaml: TRL's AsyncGRPOTrainer teaches a LoRA adapter to answer briefly.

It takes `--model`, and every field of AsyncGRPOConfig as a flag. Replace `prompts` and `brevity` with your own task.
"""

from dataclasses import dataclass
from pathlib import Path

import pyarrow
from datasets import Dataset
from peft import LoraConfig
from trl import AsyncGRPOConfig, AsyncGRPOTrainer, TrlParser

WANTED_CHARACTERS = 20


@dataclass
class Options:
    model: str


def prompts() -> Dataset:
    questions = [f"Name {count} animals." for count in range(2, 66)]
    rows = [{"prompt": [{"role": "user", "content": question}]} for question in questions]
    return Dataset(pyarrow.Table.from_pylist(rows), fingerprint="animals")  # datasets 5.2 fails to hash the table.


def brevity(completions: list[list[dict[str, str]]], **_: object) -> list[float]:
    return [-abs(len(messages[0]["content"]) - WANTED_CHARACTERS) / WANTED_CHARACTERS for messages in completions]


def last_checkpoint(folder: str) -> str | None:
    """An attempt may have ended while it saved one. Its state is written last."""
    whole = [state.parent for state in Path(folder).glob("checkpoint-*/trainer_state.json") if state.stat().st_size]
    if not whole:
        return None
    return str(max(whole, key=lambda checkpoint: int(checkpoint.name.removeprefix("checkpoint-"))))


def main() -> None:
    options, config = TrlParser((Options, AsyncGRPOConfig)).parse_args_and_config()
    adapter = LoraConfig(r=8, target_modules=["q_proj", "v_proj"])
    trainer = AsyncGRPOTrainer(options.model, brevity, config, prompts(), peft_config=adapter)
    trainer.train(resume_from_checkpoint=last_checkpoint(config.output_dir))
    print(f"trained up to step {trainer.state.global_step}")


if __name__ == "__main__":
    main()
