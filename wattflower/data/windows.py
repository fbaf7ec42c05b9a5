"""Sliding windows over a `Text`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from wattflower.config.data import TextShape
from wattflower.data.label_encoding import Indices
from wattflower.data.samples import TOKEN
from wattflower.data.text import Text
from wattflower.errors import InputError

type Encodings = list[tuple[NDArray[Any], NDArray[Any]]]
"""For each text, its tokens and their sizes in bytes."""


class Tokenizer(Protocol):
    def __call__(self, texts: Sequence[str], /) -> NDArray[np.int32]: ...

    def encode_documents(self, texts: Sequence[str], /) -> Encodings: ...


@dataclass(frozen=True, eq=False)
class Windows:
    """The windows of one split, ordered by role and position. No window spans two roles."""

    tokens: NDArray[Any]
    token_bytes: NDArray[Any]
    """The UTF-8 size of each entry of `tokens`."""
    starts: Indices
    writers: Indices
    shape: TextShape
    stride: int

    @property
    def overlap(self) -> int:
        """The number of later windows that share a token with a window or its label."""
        return self.shape[0] // self.stride

    @cached_property
    def y(self) -> Indices:
        return np.asarray(self.tokens[self.starts + self.shape[0]], np.int64)

    def gather_inputs(self, rows: Indices) -> NDArray[Any]:
        return sliding_window_view(self.tokens, self.shape[0])[self.starts[rows]]

    def count_text_bytes(self, rows: Indices, client_indices: Indices) -> int:
        """Return the UTF-8 size of the windows `rows`, counting each character once per client."""
        byte_offsets = np.r_[0, self.token_bytes.cumsum(dtype=np.float64)]
        order = np.lexsort((rows, client_indices))
        starts = self.starts[rows[order]]
        ends = starts + self.shape[0] + 1
        previous_ends = np.r_[0, np.where(np.diff(client_indices[order]) == 0, ends[:-1], 0)]
        return int((byte_offsets[ends] - byte_offsets[np.maximum(starts, previous_ends)]).sum())


def create_windows(source: Text, alphabet: Sequence[str]) -> dict[str, Windows]:
    """Return the windows of each split of `source`, encoded as indices into `alphabet`."""
    if len(alphabet) > (limit := np.iinfo(TOKEN).max):
        raise InputError(f"the text has {len(alphabet):,} distinct characters, over {limit:,}.")
    indices = {ord(character): index for index, character in enumerate(alphabet)}
    sizes = np.array([len(character.encode()) for character in alphabet], np.uint8)

    def encode_texts(texts: Sequence[str]) -> Encodings:
        rows = [np.frombuffer(text.translate(indices).encode("utf-16-le"), TOKEN) for text in texts]
        return [(tokens, sizes[tokens]) for tokens in rows]

    return _encode_splits(source, encode_texts, source.stride or 1, "characters")


def create_token_windows(source: Text, tokenizer: Tokenizer) -> dict[str, Windows]:
    """A language model learns from every position, so by default its windows do not overlap."""
    stride = source.stride or source.window
    return _encode_splits(source, tokenizer.encode_documents, stride, "tokens")


def _encode_splits(
    source: Text, encode_texts: Callable[[Sequence[str]], Encodings], stride: int, unit: str
) -> dict[str, Windows]:
    window, splits = source.window, {}
    for name, text_by_role in source.get_disjoint_texts().items():
        min_length = source.least_characters if name == "train" else 0
        texts = [text for text in text_by_role.values() if len(text) >= min_length]
        all_encodings = encode_texts(texts or [max(text_by_role.values(), key=len)])
        if not (encodings := [pair for pair in all_encodings if texts and len(pair[0]) > window]):
            longest = max(len(tokens) for tokens, _ in all_encodings)
            key, required = "window", f"{window + 1:,} {unit}"
            if not texts and min_length > window + 1:
                key, required = "least-characters", f"{min_length:,} characters"
                longest = max(map(len, text_by_role.values()))
            raise InputError(
                f"a role needs {required}, but the longest in the {name} split has {longest:,}. "
                f"Lower data.{key}."
            )
        bounds = np.cumsum([0, *(len(tokens) for tokens, _ in encodings)])
        starts = [np.arange(start, end - window, stride) for start, end in pairwise(bounds)]
        writers = np.repeat(np.arange(len(starts)), list(map(len, starts)))
        tokens, token_bytes = map(np.concatenate, zip(*encodings, strict=True))
        shape = TextShape((window,))
        splits[name] = Windows(tokens, token_bytes, np.concatenate(starts), writers, shape, stride)
    return splits
