import pytest
import torch
from torch import nn
from torchvision.models.mobilenetv2 import InvertedResidual
from torchvision.models.resnet import Bottleneck

from wattflower.inference.unit_groups import inspect_groups, select_units
from wattflower.models.language import Block


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Residual(nn.Sequential):
    def forward(self, x):
        hidden = self[0](x)
        return self[1](hidden) + hidden


def list_groups(network, *shape):
    return [g.layers for g in inspect_groups(network.eval(), torch.randn(8, *shape)).groups]


@pytest.mark.parametrize(
    ("network", "shape", "expected"),
    [
        (Bottleneck(16, 4), (16, 3, 3), [("conv1", "bn1", "conv2"), ("conv2", "bn2", "conv3")]),
        (
            InvertedResidual(4, 4, 1, 2),
            (4, 3, 3),
            [("conv.0.0", "conv.0.1", "conv.1.0", "conv.1.1", "conv.2")],
        ),
        (nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), (3, 8), [("linear1", "linear2")]),
        (Block(8, 2, 3), (3, 8), [("dense.1", "dense.3")]),
        (
            nn.Sequential(nn.Conv1d(2, 6, 2), nn.PReLU(6), nn.Flatten(), nn.Linear(18, 2)),
            (2, 4),
            [("0", "1", "3")],
        ),
    ],
)
def test_inner_units_of_common_blocks_are_prunable(network, shape, expected):
    assert list_groups(network, *shape) == expected


@pytest.mark.parametrize(
    "between",
    [
        nn.LayerNorm(6),
        nn.Softmax(1),
        Apply(lambda x: x.view(-1, 6)),
        Apply(lambda x: x.flip(1)),
        Apply(lambda x: x / x.shape[1]),
        Apply(lambda x: x.unflatten(1, (2, -1)).flatten(1)),
    ],
)
def test_units_that_other_code_depends_on_are_skipped(between):
    network = nn.Sequential(nn.Linear(4, 6), between, nn.Linear(6, 2)).eval()
    inventory = inspect_groups(network, torch.randn(8, 4))
    assert inventory.groups == []
    assert "more than the next layer" in inventory.skipped["0"]


def test_residual_shared_and_grouped_layers_are_skipped():
    assert list_groups(Residual(nn.Linear(4, 6), nn.Linear(6, 6)), 4) == []
    shared = nn.Linear(4, 4)
    assert list_groups(nn.Sequential(nn.Linear(4, 4), shared, shared), 4) == []
    assert list_groups(nn.Sequential(nn.Conv1d(4, 8, 1), nn.Conv1d(8, 8, 1, groups=2)), 4, 2) == []


def test_selection_keeps_the_rows_statistics_and_columns_of_each_unit():
    network = nn.Sequential(nn.Conv1d(1, 3, 1), nn.BatchNorm1d(3), nn.Flatten(), nn.Linear(6, 1))
    network[0].weight.data = torch.tensor([1.0, 2, 3]).view(3, 1, 1)
    network[1].running_mean = torch.tensor([4.0, 5, 6])
    network[3].weight.data = torch.tensor([[10.0, 11, 20, 21, 30, 31]])
    select_units(network, ["0", "1", "3"], torch.tensor([2, 0]))
    assert network[0].weight.flatten().tolist() == [3, 1]
    assert network[1].running_mean.tolist() == [6, 4]
    assert network[3].weight.tolist() == [[30, 31, 10, 11]]
    assert (network[0].out_channels, network[1].num_features, network[3].in_features) == (2, 2, 4)
