"""The tokenizer of a pretrained model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wattflower.config.experiment import ModelConfig
from wattflower.errors import InputError, log_warning
from wattflower.models import hub
from wattflower.models.pretrained_networks import PADDING


@dataclass(frozen=True)
class Tokenizer:
    """Loads its files on first use. Tokenizers with equal fields are equal."""

    source: str
    revision: str | None
    max_tokens: int | None

    def __call__(self, texts: Sequence[str]) -> NDArray[np.int32]:
        """Return one row of token ids for each text, padded to the longest."""
        tokenizer, limit = self._tokenizer, self._token_limit
        rows = tokenizer(list(texts), truncation=True, max_length=limit)["input_ids"]
        lengths = np.array([len(row) for row in rows])
        if not self.max_tokens and (count := int((lengths == limit).sum())):
            log_warning(f"{count:,} texts reach the model's limit, and end at {limit:,} tokens.")
        tokens = np.full((len(rows), lengths.max(initial=1)), PADDING, np.int32)
        tokens[np.arange(tokens.shape[1]) < lengths[:, None]] = np.concatenate(rows)
        return tokens

    def encode_documents(self, texts: Sequence[str]) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        """Return each entire text's token ids, and for each of them the mean size in bytes."""
        rows = self._tokenizer(list(texts), add_special_tokens=False, verbose=False)["input_ids"]
        return [
            (np.array(row, np.int32), np.full(len(row), len(text.encode()) / max(1, len(row))))
            for text, row in zip(texts, rows, strict=True)
        ]

    def decode_token(self, token: int) -> str:
        return str(self._tokenizer.decode([token]))

    @cached_property
    def _tokenizer(self) -> Any:
        tokenizer = self._load_part("AutoTokenizer")
        # Without its files, transformers creates one that knows only the special tokens.
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise InputError(f"model.source: {self.source} has no tokenizer.")
        return tokenizer

    @cached_property
    def _token_limit(self) -> int:
        position_count = getattr(self._load_part("AutoConfig"), "max_position_embeddings", 2**20)
        limit = int(min(self._tokenizer.model_max_length, position_count))
        if self.max_tokens and self.max_tokens > limit:
            raise InputError(f"model.max-tokens: {self.source} takes at most {limit:,} tokens.")
        return self.max_tokens or limit

    def _load_part(self, loader_name: str) -> Any:
        directory = hub.find_model_directory(self.source, self.revision)
        loader = getattr(hub.import_extra("transformers"), loader_name)
        with hub.translate_errors(self.source):
            return loader.from_pretrained(directory, trust_remote_code=False)


def create_tokenizer(config: ModelConfig) -> Tokenizer | None:
    """Return None unless the model is `pretrained`."""
    if config.name != "pretrained":
        return None
    # Validation resolves a relative directory, as it does when the network is built.
    table = ModelConfig.model_validate(config.dump_table()).dump_table()
    return Tokenizer(table["source"], table.get("revision"), table.get("max-tokens"))
