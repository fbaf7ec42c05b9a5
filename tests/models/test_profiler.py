import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from wattflower.config.data import TextShape
from wattflower.models.profile import LayerProfile
from wattflower.models.profiler import profile_network


class LstmOutputs(nn.LSTM):
    def forward(self, inputs):
        return super().forward(inputs)[0]


class CheckpointedLinear(nn.Linear):
    def forward(self, inputs):
        return checkpoint(super().forward, inputs, use_reentrant=True)


def test_each_operator_has_a_layer_profile_with_its_backward_flops():
    frozen = nn.Conv1d(1, 2, 3).requires_grad_(False)
    network = nn.Sequential(frozen, nn.Flatten(), nn.Linear(6, 5), nn.Linear(5, 2, bias=False))
    profile = profile_network(network, (1, 5))
    assert profile.layers == (
        # The convolution reads 5 values as 3 patches of 3, and writes 6.
        LayerProfile(
            "convolution", 36, 0, 4 * 8, 4 * 11, False, unfolded_bytes=4 * 9, channel_count=2
        ),
        LayerProfile("dense", 60, 60, weight_bytes=4 * 35, activation_bytes=4 * 11),
        LayerProfile("dense", 20, 40, weight_bytes=4 * 10, activation_bytes=4 * 7),
    )
    assert (profile.trainable_bytes, profile.saved_bytes) == (4 * 45, 4 * (6 + 5))
    # The weights, a gradient and a velocity, and for each sample the saved and the largest layer.
    assert profile.estimate_peak_bytes(10, 1) == 4 * (53 + 2 * 45 + 10 * (11 + 11))
    assert (profile.forward_flops, profile.train_flops, profile.payload_bytes) == (116, 216, 4 * 53)


def test_operators_are_classified():
    convolutions = nn.Conv2d(4, 4, 3), nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 3, groups=4)
    others = nn.BatchNorm2d(4, track_running_stats=False), nn.ReLU(), nn.MaxPool2d(2)
    layers = profile_network(nn.Sequential(*convolutions, *others), (4, 8, 8)).layers
    expected = "convolution pointwise depthwise normalization elementwise pooling"
    assert [layer.operator for layer in layers] == expected.split()
    recurrent = profile_network(nn.GRU(3, 4, batch_first=True), (5, 3))
    assert {layer.operator for layer in recurrent.layers} == {"recurrent"}


def test_computed_weights_are_counted_per_step_and_not_per_sample():
    layer = nn.utils.parametrizations.weight_norm(nn.Linear(30, 20, bias=False))
    normalization, product = profile_network(layer, (30,)).layers
    assert (normalization.activation_bytes, product.activation_bytes) == (0, 4 * 50)
    assert product.weight_bytes == 4 * 600


def test_large_input_is_profiled_without_arithmetic():
    """A real pass would allocate 160 GB for its input."""
    profile = profile_network(nn.Conv2d(2, 3, 1), (2, 100_000, 100_000))
    assert profile.forward_flops == 2 * 2 * 3 * 10**10


def test_large_model_with_value_dependent_control_flow_gets_a_real_pass():
    class GatedLinear(nn.Linear):
        def forward(self, inputs):
            return super().forward(inputs if inputs.sum() > 0 else -inputs)

    assert profile_network(GatedLinear(300_000, 1), (300_000,)).forward_flops == 600_000


def test_recomputation_in_the_backward_pass_is_counted():
    profile = profile_network(nn.Sequential(nn.PReLU(), CheckpointedLinear(4, 3)), (4,))
    assert (profile.forward_flops, profile.train_flops) == (24, 4 * 24)


def test_depthwise_convolution_flops_account_for_groups():
    network = nn.Sequential(nn.PReLU(), nn.Conv2d(32, 32, 3, padding=1, groups=32))
    assert profile_network(network, (32, 16, 16)).train_flops == 442_368


def test_transposed_convolution_flops():
    network = nn.Sequential(nn.PReLU(), nn.ConvTranspose2d(4, 6, 2, stride=2))
    assert profile_network(network, (4, 5, 5)).train_flops == 3 * 2 * (4 * 25) * (6 * 4)


def test_fused_kernel_flops():
    lstm = LstmOutputs(32, 64, batch_first=True)
    assert profile_network(lstm, (10, 32)).forward_flops == 1_966_080 / 4
    encoder = nn.TransformerEncoderLayer(64, 4, 128, dropout=0, batch_first=True).eval()
    assert profile_network(encoder, (128, 64)).forward_flops == 25_165_824 / 2


def test_tied_weights_are_counted_once():
    network = nn.Sequential(nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False))
    network[1].weight = network[0].weight
    assert profile_network(network, (3,)).parameter_count == 9


@pytest.mark.parametrize("max_norm", [None, 1.0])
def test_only_the_gradient_of_a_lookup_depends_on_the_table_size(max_norm):
    small, large = (
        profile_network(nn.Embedding(row_count, 4, max_norm=max_norm), TextShape((5,))).quantities
        for row_count in (300, 1300)
    )
    forward_difference, backward_difference = (large - small).sum(axis=1).tolist()
    assert forward_difference == [0, 0, 0, 0, 0]
    assert backward_difference == [0, 1000 * 4 * 4, 0, 0, 0]


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
def test_sparse_operand_counts_its_stored_values(layout):
    adjacency = torch.eye(6).to_sparse(layout=layout)

    class GraphLinear(nn.Linear):
        def forward(self, inputs):
            return adjacency @ super().forward(inputs).T

    assert profile_network(GraphLinear(3, 6), (3,)).layers[-1].weight_bytes == 4 * 6
