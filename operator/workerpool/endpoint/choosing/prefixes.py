"""What an engine is believed to have cached. A prompt is cut into blocks of bytes, so no tokenizer is needed."""

import bisect
import itertools
import zlib
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

BYTES_PER_TOKEN = 4
LONGEST_TEXT_BYTES = 64 * 2**20
# An engine's real cache may be smaller. Believing too much only sends a request to where its prefix last was.
CACHE_TOKENS = 2_000_000


def _block_ends() -> Iterator[int]:
    """Short prompts need small blocks to be told apart, and long ones large blocks to be cheap."""
    end = 0
    while end < LONGEST_TEXT_BYTES:
        end += max(64, min(end // 16, 2048), end // 512)
        yield end


BLOCK_ENDS = tuple(_block_ends())
_BLOCKS = tuple(itertools.pairwise((0, *BLOCK_ENDS)))
_TOKENS_OF_BLOCK = tuple((end - start) // BYTES_PER_TOKEN for start, end in _BLOCKS)
_TOKENS_UP_TO = tuple(end // BYTES_PER_TOKEN for end in (0, *BLOCK_ENDS))  # by the count of blocks


@dataclass(frozen=True, slots=True)
class Prompt:
    tokens: int  # an estimate
    blocks: Sequence[int] = ()  # each is a hash of all that comes before its end


def prompt_of(text: bytes, seed: bytes = b"") -> Prompt:
    """Prompts with different seeds, such as those for two adapters, share no block."""
    view = memoryview(text)
    digest = zlib.crc32(seed)
    blocks = []
    for start, end in _BLOCKS[: bisect.bisect_right(BLOCK_ENDS, len(text))]:
        digest = zlib.crc32(view[start:end], digest)
        blocks.append(digest)
    return Prompt(len(text) // BYTES_PER_TOKEN + 1, blocks)


def tokens_of(blocks: Sequence[int]) -> int:
    return _TOKENS_UP_TO[len(blocks)]


def first_blocks(blocks: Sequence[int], tokens: int) -> Sequence[int]:
    return blocks[: bisect.bisect_right(_TOKENS_UP_TO, tokens) - 1]


class PrefixCache:
    """It forgets the end of a prompt before its beginning, so with any block it has all those before it."""

    def __init__(self, most_tokens: int = CACHE_TOKENS, most_blocks: int = 50_000) -> None:
        self.most_tokens = most_tokens
        self.most_blocks = most_blocks
        self.tokens = 0
        self._blocks: OrderedDict[int, int] = OrderedDict()  # their tokens, the least recently used first

    def cached_tokens(self, prompt: Prompt) -> int:
        known = self._blocks
        if not prompt.blocks or prompt.blocks[0] not in known:
            return 0
        count = bisect.bisect_left(prompt.blocks, True, key=lambda block: block not in known)
        return _TOKENS_UP_TO[count]

    def add(self, blocks: Sequence[int]) -> None:
        self.restore(blocks[::-1], _TOKENS_OF_BLOCK[: len(blocks)][::-1])

    def content(self) -> tuple[list[int], list[int]]:
        """The arguments with which `restore` makes a copy."""
        return list(self._blocks), list(self._blocks.values())

    def restore(self, blocks: Sequence[int], sizes: Sequence[int]) -> None:
        known = self._blocks
        for block, size in zip(blocks, sizes, strict=True):
            if block in known:
                known.move_to_end(block)
            else:
                known[block] = size
                self.tokens += size

        while self.tokens > self.most_tokens or len(known) > self.most_blocks:
            self.tokens -= known.popitem(last=False)[1]
