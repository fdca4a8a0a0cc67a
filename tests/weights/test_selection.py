"""Which files are downloaded, and what a message may repeat."""

import contextlib
import json
from types import SimpleNamespace

import pytest

from workerpool.api.downloads import Source
from workerpool.weights.failure import DownloadError, quote
from workerpool.weights.fetch import bucket_revision, completeness
from workerpool.weights.fetch.remote import File
from workerpool.weights.fetch.selection import select

MODEL = "config.json model.safetensors tokenizer.json"
MISTRAL = "consolidated.safetensors params.json tekken.json"
TRAINERS_OUTPUT = (
    "train.log nohup.out slurm-1.err events.out.tfevents.1.host tensorboard/a trainer_log.jsonl all_results.json "
    "global_step_100/model.safetensors iter_0000100/__0_0.distcp step-20/config.json epoch_1/adapter_model.bin latest "
    "latest_checkpointed_iteration.txt checkpoints/a/b.pt model_step_5.pt optimizer.safetensors eval/scores.json"
)


def listing(names):
    return [File(name, 2**30 if "large" in name else 1, name) for name in names.split()]


def source(kind="safetensors", gguf="", **asked):
    return Source(f"hf://a/b/{gguf}", kind, **asked)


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
        (
            "safetensors",
            "",
            f"{MODEL} speech_tokenizer/config.json speech_tokenizer/model.safetensors",
            TRAINERS_OUTPUT,
        ),
        ("safetensors", "", "config.json checkpoint-5.safetensors", ""),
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
    assert select(listing(f"{taken} {left}"), source(kind, named)) == listing(taken)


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
    with pytest.raises(DownloadError, match=words) as raised:
        select(listing(names), source(kind, named))
    assert raised.value.reason == "WeightsNotFound"


def test_a_folder_with_the_models_own_config_is_another_checkpoint():
    best = [File("best/config.json", 1, "config.json"), *listing("best/model.safetensors")]
    assert select([*listing(MODEL), *best], source()) == listing(MODEL)


@pytest.mark.parametrize(
    ("asked", "taken", "left"),
    [
        ({"layout": "prefer-mistral"}, f"{MISTRAL} config.json", "model.safetensors model.safetensors.index.json"),
        ({"layout": "prefer-mistral"}, MODEL, "consolidated.safetensors"),
        ({"layout": "mistral"}, "consolidated-1.safetensors consolidated.safetensors.index.json", "model.safetensors"),
        ({"layout": "pt"}, "config.json large.pt", "model.safetensors optimizer.pt"),
        ({"layout": "tensorizer"}, "config.json model.tensors", "model.safetensors"),
        ({"named": ("original/tokenizer.model",)}, f"{MODEL} original/tokenizer.model", "original/params.json"),
        ({"named": ("step_5",)}, f"{MODEL} step_5/model.safetensors", "step_5/optimizer.pt step_50/config.json"),
        ({"kind": "gguf", "gguf": "q4.gguf", "named": ("mmproj.gguf",)}, "q4.gguf mmproj.gguf", "q8.gguf"),
        (
            {"kind": "gguf", "gguf": "q4.gguf", "named": ("d/a-00001-of-00002.gguf",)},
            "q4.gguf d/a-00001-of-00002.gguf d/a-00002-of-00002.gguf",
            "d/b.gguf",
        ),
    ],
)
def test_what_args_ask_for_is_taken(asked, taken, left):
    assert sorted(select(listing(f"{taken} {left}"), source(**asked))) == sorted(listing(taken))


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"layout": "mistral"}, "no weights for --load-format=mistral; remove that flag"),
        ({"named": ("mmproj.gguf",)}, "args name mmproj.gguf, which it does not have; .* such as mmproj-f16.gguf"),
    ],
)
def test_what_args_ask_for_in_vain_is_named(asked, words):
    with pytest.raises(DownloadError, match=words):
        select(listing(f"{MODEL} mmproj-f16.gguf"), source(**asked))


@pytest.mark.parametrize(
    ("asked", "names", "indexed", "words"),
    [
        ({}, "model.safetensors.index.json", "a.safetensors", "lacks 1 of the 1 files"),
        ({}, "model.safetensors.index.json a.safetensors", "a.safetensors b.safetensors", "such as b.safetensors"),
        ({}, "pytorch_model.bin.index.json a.bin", "a.bin b.bin", "such as b.bin"),
        ({}, "model-00002-of-000003.safetensors", "", "1 of the 3 shards of model.safetensors"),
        ({"named": ("draft",)}, f"{MODEL} draft/model-00001-of-00002.safetensors", "", "shards of draft/model"),
        ({"kind": "gguf", "gguf": "a-00001-of-00002.gguf"}, "a-00001-of-00002.gguf", "", "1 of the 2 shards"),
        ({"kind": "adapter"}, "adapter_config.json", "", "no adapter_model file"),
        ({"kind": "adapter"}, "adapter_model.safetensors", "", "no adapter_config.json"),
        ({}, "model.safetensors.index.json a-00001-of-00002.safetensors", "a-00001-of-00002.safetensors", None),
        ({}, "model.safetensors.index.json pytorch_model.bin", "a.safetensors", None),
        ({}, f"{MODEL} other/model-00001-of-00002.safetensors", "", None),
    ],
)
def test_only_a_whole_model_passes(asked, names, indexed, words):
    index = json.dumps({"weight_map": {name: name for name in indexed.split()}}).encode()
    remote, files = SimpleNamespace(read=lambda *_: [index]), listing(names)
    with pytest.raises(DownloadError, match=words) if words else contextlib.nullcontext():
        completeness.check(remote, files, select(files, source(**asked)), source(**asked))


@pytest.mark.parametrize(
    ("added", "holds", "refreshed"),
    [
        (f"{TRAINERS_OUTPUT} q4.gguf README.md", True, False),
        ("notes.txt", True, True),
        ("outputs/anything.json", True, True),
        *((name, False, True) for name in ("chat_template.jinja", "modeling_x.py", "1_Pooling/config.json")),
    ],
)
def test_only_the_models_own_files_break_a_buckets_revision(added, holds, refreshed):
    before, after = listing(MODEL), listing(f"{MODEL} {added}")
    revision, newer = (bucket_revision.of(files, "", select(files, source())) for files in (before, after))
    assert (bucket_revision.holds(after, "", revision), newer != revision) == (holds, refreshed)
    assert bucket_revision.holds(before, "", newer) == holds


@pytest.mark.parametrize("overwritten", ["model.safetensors", "consolidated.safetensors"])
def test_a_buckets_revision_covers_both_of_mistrals_layouts(overwritten):
    before = listing(f"{MODEL} {MISTRAL}")
    after = [file._replace(tag="new") if file.name == overwritten else file for file in before]
    assert not bucket_revision.holds(after, "", bucket_revision.of(before, "", select(before, source())))


def test_a_quoted_error_holds_no_credential(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_abcdef\n")
    error = OSError("b'Bearer hf_abcdef\\n' via http://me:pass@proxy:3128 for 'https://cdn/file?Signature=xyz'")
    assert quote(error) == "OSError: b'Bearer ***\\n' via http://proxy:3128 for 'https://cdn/file'"
