"""Which files are downloaded, and what a message may repeat."""

import pytest

from workerpool.weights.failure import Failure, quote
from workerpool.weights.fetch.remote import File
from workerpool.weights.fetch.selection import select


def listing(names):
    return [File(name, 2**30 if "large" in name else 1, "") for name in names.split()]


@pytest.mark.parametrize(
    ("kind", "named", "taken", "left"),
    [
        (
            "safetensors",
            "",
            "config.json model-1.safetensors model.safetensors.index.json modeling_x.py tokenizer.model merges.txt",
            "README.md .gitattributes pytorch_model-1.bin pytorch_model.bin.index.json tf_model.h5 flax_model.msgpack "
            "original/params.json onnx/config.json q4.gguf training_args.bin large.pth checkpoint-5/model.safetensors",
        ),
        ("safetensors", "", "config.json pytorch_model.bin", "optimizer.pt rust_model.ot"),
        ("safetensors", "", "model.safetensors params.json", "consolidated.safetensors"),
        ("safetensors", "", "consolidated.safetensors params.json", "consolidated.00.pth"),
        ("safetensors", "", "model.safetensors sparse_linear.pt 2_Dense/pytorch_model.bin", ""),
        ("safetensors", "q4.gguf", "q4.gguf", "model.safetensors config.json"),
        ("tokenizer", "", "config.json tokenizer.json chat_template.jinja", "model.safetensors a.bin q4.gguf"),
        (
            "adapter",
            "",
            "adapter_config.json adapter_model.safetensors",
            "adapter_model.bin model.safetensors a/b.json",
        ),
        ("adapter", "", "adapter_config.json adapter_model.bin", "optimizer.pt"),
        ("gguf", "", "q4.gguf", "config.json"),
        (
            "gguf",
            "a-00001-of-00002.gguf",
            "a-00001-of-00002.gguf a-00002-of-00002.gguf",
            "b-00001-of-00002.gguf a.gguf",
        ),
    ],
)
def test_only_what_the_runtime_needs_is_taken(kind, named, taken, left):
    assert select(listing(f"{taken} {left}"), kind, named) == listing(taken)


@pytest.mark.parametrize(
    ("kind", "named", "names", "words"),
    [
        ("safetensors", "", "config.json fp8/model.safetensors", "no weights"),
        ("gguf", "", "q4.gguf q8.gguf", "end path with one, such as q4.gguf, q8.gguf"),
        ("gguf", "q5.gguf", "q4.gguf", "such as q4.gguf"),
        ("gguf", "", "model.safetensors", "no .gguf file"),
        ("adapter", "", "config.json model.safetensors", "no adapter_config.json"),
    ],
)
def test_a_path_with_nothing_to_load_is_not_found(kind, named, names, words):
    with pytest.raises(Failure, match=words) as raised:
        select(listing(names), kind, named)
    assert raised.value.reason == "WeightsNotFound"


def test_a_quoted_error_holds_no_credential(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_abcdef\n")
    error = OSError("b'Bearer hf_abcdef\\n' via http://me:pass@proxy:3128 for 'https://cdn/file?Signature=xyz'")
    assert quote(error) == "OSError: b'Bearer ***\\n' via http://proxy:3128 for 'https://cdn/file'"
