"""`Predictor`: a trained network with its preprocessing, as `load_model` returns it."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from wattflower.data.dataset import needs_float64
from wattflower.data.samples import TOKEN, TOKEN_ID
from wattflower.errors import InputError
from wattflower.inference.next_token import predict_next_tokens
from wattflower.inference.outputs import build_predictions
from wattflower.inference.raw_inputs import EncodedInputs, InputEncoder
from wattflower.models.tokenization import Tokenizer
from wattflower.storage.model_metadata import ModelMetadata
from wattflower.training.batching import wrap_as_tensor

_BATCH_SIZE = 64
#: A row is so cheap that a batch needs this many values to hide the overhead of a call.
_TABLE_BATCH_VALUE_COUNT = 2**15


class Predictor(nn.Module):
    """`predict` takes raw data. A call maps unscaled, channels-first inputs to network outputs.

    In a call, pass text as indices into `labels`, and float64 or int64 if float32 loses precision.
    """

    offset: Tensor
    scale: Tensor

    def __init__(
        self, network: nn.Module, metadata: ModelMetadata, tokenizer: Tokenizer | None = None
    ) -> None:
        super().__init__()
        self.network, self.labels, self.input_shape = network, metadata.labels, metadata.input_shape
        self.metadata, self._tokenizer = metadata, tokenizer
        self.encoder = InputEncoder(metadata, tokenizer)
        is_float64 = needs_float64(np.array(metadata.centre), np.array(metadata.spread)).any()
        dtype = torch.float64 if is_float64 else torch.float32
        self.register_buffer("offset", torch.tensor(metadata.centre, dtype=dtype), persistent=False)
        self.register_buffer("scale", torch.tensor(metadata.spread, dtype=dtype), persistent=False)

    @property
    def columns(self) -> list[str]:
        """The normalized names of the columns that `predict` needs in a table."""
        return self.metadata.preprocessor.input_columns if self.metadata.preprocessor else []

    def forward(self, x: Tensor) -> Tensor:
        if self.metadata.text:
            x = x.long()
        else:
            x = (x.to(self.offset.dtype) - self.offset) / self.scale
            x = x.to(next(self.network.parameters()).dtype)
        outputs: Tensor = self.network(x)
        return outputs

    def predict(self, inputs: object, *, probabilities: bool = False) -> pd.DataFrame:
        """Return a row for each sample, whose `prediction` is in the labels or units of training.

        `inputs` is a DataFrame, the path of a file or of a directory of images, a list of texts or
        images, or an array. `probabilities` adds a column for each class.
        """
        return self.predict_encoded(self.encoder.encode(inputs), probabilities)

    def predict_encoded(self, inputs: EncodedInputs, has_probabilities: bool) -> pd.DataFrame:
        task, index = self.metadata.task, inputs.records.index
        if has_probabilities and task in ("regression", "causal-lm"):
            raise InputError(f"probabilities does not apply to {task}.")
        if task == "causal-lm":
            assert self._tokenizer
            return predict_next_tokens(self, inputs.x, self._tokenizer, index)
        outputs = compute_outputs(self, inputs.x, self.offset.device)
        return build_predictions(outputs, self.metadata, index, has_probabilities)


@torch.no_grad()
def compute_outputs(
    network: nn.Module, x: NDArray[Any], device: torch.device | str = "cpu"
) -> Tensor:
    """Call `network` on `x` in batches."""
    is_table = x.ndim == 2 and x.dtype not in (TOKEN, TOKEN_ID)
    batch_size = max(_BATCH_SIZE, _TABLE_BATCH_VALUE_COUNT // x.shape[1] if is_table else 0)
    batches = wrap_as_tensor(np.ascontiguousarray(x)).split(batch_size)
    return torch.cat([network(batch.to(device)).cpu() for batch in batches])
