"""Next-character prediction from a window of text. Class and attribute names are stored."""

from typing import Annotated, cast

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from wattflower.models.builder import Width
from wattflower.models.inputs import Shape, require_input_type

LayerCount = Annotated[int, Field(gt=0, le=1000, description="The number of layers.")]


def build_lstm(
    input_shape: Shape,
    class_count: int,
    embedding: Annotated[Width, Field(description="The size of a character's embedding.")] = 16,
    hidden: Annotated[Width, Field(description="The size of the hidden state.")] = 128,
    layers: LayerCount = 1,
) -> nn.Module:
    """A text model: an embedding, an LSTM, and a dense layer on its last hidden state."""
    require_input_type("text", input_shape)
    return Recurrent(class_count, embedding, hidden, layers)


def build_transformer(
    input_shape: Shape,
    class_count: int,
    width: Annotated[Width, Field(description="The model dimension.")] = 64,
    heads: Annotated[Width, Field(description="The attention heads; must divide `width`.")] = 4,
    layers: LayerCount = 2,
) -> nn.Module:
    """A text model: learned positional embeddings, pre-norm attention blocks and a dense layer."""
    require_input_type("text", input_shape)
    if width % heads:
        raise ValueError(f"model.heads={heads} does not divide model.width={width}")
    return Transformer(input_shape[0], class_count, width, heads, layers)


class Recurrent(nn.Module):
    def __init__(self, class_count: int, embedding: int, hidden: int, layer_count: int) -> None:
        super().__init__()
        self.characters = nn.Embedding(class_count, embedding)
        self.lstm = nn.LSTM(embedding, hidden, layer_count, batch_first=True)
        self.head = nn.Linear(hidden, class_count)

    def forward(self, tokens: Tensor) -> Tensor:
        states, _ = self.lstm(self.characters(tokens))
        return cast(Tensor, self.head(states[:, -1]))


class Transformer(nn.Module):
    """No causal mask is needed, because only the last position makes a prediction."""

    def __init__(self, window: int, class_count: int, width: int, heads: int, depth: int) -> None:
        super().__init__()
        self.characters = nn.Embedding(class_count, width)
        self.positions = nn.Parameter(torch.randn(window, width))
        # The last block's other positions are unused, so they are neither computed nor priced.
        query_counts = [window] * (depth - 1) + [1]
        self.blocks = nn.Sequential(*(Block(width, heads, count) for count in query_counts))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, class_count))

    def forward(self, tokens: Tensor) -> Tensor:
        return cast(Tensor, self.head(self.blocks(self.characters(tokens) + self.positions)[:, -1]))


class Block(nn.Module):
    """Computes only the last `query_count` positions, which attend to all positions."""

    def __init__(self, width: int, head_count: int, query_count: int) -> None:
        super().__init__()
        self.head_count, self.query_count = head_count, query_count
        self.norm = nn.LayerNorm(width)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.dense = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        qkv = self.query(normed[:, -self.query_count :]), self.key(normed), self.value(normed)
        query, key, value = (t.unflatten(2, (self.head_count, -1)).transpose(1, 2) for t in qkv)
        attended = scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        x = x[:, -self.query_count :] + self.out(attended)
        return cast(Tensor, x + self.dense(x))
