"""Downloads the small model that llama.cpp serves in the demo and the tests."""

import os
import tempfile
from pathlib import Path

from testbed import paths
from testbed.cache import Unavailable, fetch_once, say

MODEL_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL_FILE = "smollm2-135m-instruct.gguf"


def fetch() -> None:
    """Downloads and converts the model if need be. Where that fails, an untrained one stands in until it succeeds."""
    try:
        fetch_once(paths.cache() / "models", MODEL_REPOSITORY, _download_model)
    except Unavailable as reason:
        say(f"{reason}\nAn untrained model takes its place, and answers with question marks.")
        untrained()


def untrained() -> Path:
    """The GGUF file of a model that costs almost no CPU. Each byte of a prompt is a token."""
    return fetch_once(paths.cache() / "untrained-model", "an untrained model", make_untrained_model) / MODEL_FILE


def is_trained() -> bool:
    return (paths.cache() / "models" / MODEL_FILE).exists()


def gguf_file() -> Path:
    """The GGUF file that `fetch` has left."""
    return paths.cache() / ("models" if is_trained() else "untrained-model") / MODEL_FILE


def make_untrained_model(folder: Path) -> None:
    from testbed.artifacts import gguf_conversion, untrained_model

    untrained_model.write(folder)
    gguf_conversion.convert(folder, folder / MODEL_FILE)


def _download_model(folder: Path) -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from huggingface_hub import hf_hub_download

    from testbed.artifacts import gguf_conversion

    with tempfile.TemporaryDirectory(dir=folder) as downloads:
        for name in gguf_conversion.SOURCE_FILES:
            hf_hub_download(MODEL_REPOSITORY, name, local_dir=downloads)
        gguf_conversion.convert(Path(downloads), folder / MODEL_FILE)
