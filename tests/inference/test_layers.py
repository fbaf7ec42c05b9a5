import torch
from torch import nn
from torchvision.models import swin_transformer

from wattflower.inference.factorization import apply_factors, get_uniform_ranks
from wattflower.inference.layers import inspect_layers


class MixedLayerNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.depthwise = nn.Conv1d(4, 4, 3, padding=1, groups=4)
        self.norm = nn.BatchNorm1d(4)
        self.lstm = nn.LSTM(16, 16, batch_first=True)
        self.encoder = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.windows = swin_transformer.ShiftedWindowAttention(16, [2, 2], [0, 0], 2)
        self.tied, self.tied_copy, self.read_directly, self.reused = (
            nn.Linear(16, 16) for _ in range(4)
        )
        self.tied_copy.weight = self.tied.weight
        self.hooked = nn.utils.spectral_norm(nn.Linear(16, 16))

    def forward(self, x):
        x = self.encoder(self.lstm(self.norm(self.depthwise(x)))[0])
        x = self.windows(x.unflatten(1, (2, 2))).mean((1, 2))
        x = self.read_directly(self.tied_copy(self.tied(x))) @ self.read_directly.weight
        return self.hooked(self.reused(self.reused(x)))


def test_unsupported_layers_are_skipped_with_a_reason_and_the_rest_are_factorized(fit_factors):
    network, inputs = MixedLayerNetwork().eval(), torch.randn(40, 4, 16)
    inventory = inspect_layers(network, inputs[:2])
    positions = {layer.name: layer.position_count for layer in inventory.layers}
    assert positions == {"encoder.linear1": 4, "encoder.linear2": 4, "reused": 2}
    for name, reason in {
        "depthwise": "no rank would reduce",
        "lstm": "LSTM is neither",
        "encoder.self_attn": "MultiheadAttention is neither",
        "encoder.self_attn.out_proj": "does not call it",
        "windows.qkv": "does not call it",
        "tied": "tied",
        "tied_copy": "tied",
        "read_directly": "reads its weights",
        "hooked": "hooks",
    }.items():
        assert reason in inventory.skipped[name]
    assert network.encoder.activation_relu_or_gelu == 1  # The original keeps its fused kernel.
    factorized = apply_factors(
        network, fit_factors(network, inputs), get_uniform_ranks(inventory.layers, 7)
    )
    with torch.no_grad():
        assert (factorized(inputs) - network(inputs)).std() < network(inputs).std(0).mean() / 2
