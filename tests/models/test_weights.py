import torch
from torch import nn

from wattflower.models.weights import flatten_tensors, get_state_tensors, unflatten_tensors


def test_batch_norm_statistics_are_averaged_and_its_counter_is_rounded():
    first, second, mean = nn.BatchNorm1d(1), nn.BatchNorm1d(1), nn.BatchNorm1d(1)
    first.num_batches_tracked.fill_(3)
    second.num_batches_tracked.fill_(8)
    second.running_mean.fill_(4)
    first_flat, second_flat = (flatten_tensors(get_state_tensors(n)) for n in (first, second))
    unflatten_tensors(first_flat / 4 + 3 * second_flat / 4, get_state_tensors(mean))
    assert mean.running_mean.item() == 3
    torch.testing.assert_close(mean.num_batches_tracked, torch.tensor(7))
