"""Predictions of a language model that was trained with `task.name = "causal-lm"`."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import nn

from wattflower.errors import InputError
from wattflower.inference.outputs import PREDICTION_COLUMN, PROBABILITY_COLUMN
from wattflower.models.pretrained_networks import PADDING
from wattflower.models.tokenization import Tokenizer


def encode_prompts(texts: pd.Series, tokenizer: Tokenizer, window: int) -> NDArray[np.int32]:
    """Return the last `window` tokens of each text, padded on the right."""
    x = np.full((len(texts), window), PADDING, np.int32)
    documents = tokenizer.encode_documents(texts.tolist())
    for tokens, row, (document, _) in zip(x, texts.index, documents, strict=True):
        if not len(document):
            raise InputError(f"row {row}: the text has no token.")
        tokens[: len(document)] = document[-window:]
    return x


@torch.no_grad()
def predict_next_tokens(
    network: nn.Module, x: NDArray[np.int32], tokenizer: Tokenizer, index: pd.Index
) -> pd.DataFrame:
    """Compute one text at a time, since each position has a logit for the whole vocabulary."""
    rows, device = [], next(network.parameters()).device
    for tokens in torch.from_numpy(x).to(device):
        logits = network(tokens[None, tokens != PADDING])[0, -1]
        probability, token = logits.softmax(0).max(0)
        rows.append((tokenizer.decode_token(int(token)), float(probability)))
    return pd.DataFrame(rows, index, [PREDICTION_COLUMN, PROBABILITY_COLUMN])
