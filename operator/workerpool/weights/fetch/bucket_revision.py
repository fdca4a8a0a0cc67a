"""A bucket has no commits, so a revision is made from its listing: `<digest>`, or `<digest>-<digest>`.

The first digest is of the files that are known to make up a model, and a download stops if they have changed. The
second is of the other files that are taken. It lets `weights.refreshId` bring their new versions, but stops nothing:
most such files are notes that no engine reads.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import get_args

from workerpool.api.downloads import Files
from workerpool.weights.fetch import selection, training
from workerpool.weights.fetch.remote import File

_OF_THE_MODEL = re.compile(
    r".*\.(safetensors|bin|pt|pth|gguf|index\.json|py|jinja|tiktoken|spm|model(\.v\w+)?)"
    r"|(config|params|modules|tekken|added_tokens|special_tokens_map|chat_template)\.json|merges\.txt"
    r"|(generation|tokenizer|adapter|.*processor|.*quant.*|sentence_\w+)_config\.json|(tokenizer|vocab)\.(json|txt)"
)


def of(listing: Sequence[File], gguf: str, chosen: Sequence[File]) -> str:
    """`gguf` is the file that the path names, if any. The first digest does not depend on what is chosen."""
    own = _of_the_model(listing, gguf)
    others = set(chosen) - own
    return f"{_digest(own)}-{_digest(others)[:12]}" if others else _digest(own)


def holds(listing: Sequence[File], gguf: str, revision: str) -> bool:
    if revision.partition("-")[0] == _digest(_of_the_model(listing, gguf)):
        return True
    # Revisions that were stored with one digest of all that was taken, which included a trainer's output.
    kinds: Sequence[Files] = ("gguf",) if gguf else get_args(Files)
    before_output = training.without_output(listing)
    return revision in (_digest(_taken(listing, gguf, kinds)), _digest(_taken(before_output, gguf, kinds)))


def _of_the_model(listing: Sequence[File], gguf: str) -> set[File]:
    """For any kind of pod and either of Mistral's layouts, so that all pods share a revision."""
    if gguf:
        return _taken(listing, gguf, ["gguf"])
    candidates = training.without_output(listing)
    taken = _taken(candidates, "", ["safetensors", "tokenizer", "adapter"])
    taken.update(selection.weights_in(candidates, "mistral"))
    return {file for file in taken if _OF_THE_MODEL.fullmatch(file.name.rpartition("/")[2])}


def _taken(listing: Sequence[File], gguf: str, kinds: Sequence[Files]) -> set[File]:
    return {file for kind in kinds for file in selection.usual(listing, kind, gguf)}


def _digest(files: Iterable[File]) -> str:
    text = "".join(f"{name}\0{size}\0{tag}\0" for name, size, tag in sorted(files))
    return hashlib.sha256(text.encode()).hexdigest()[:40]
