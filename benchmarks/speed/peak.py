"""A device's peak float32 throughput, measured as that of the fastest matrix product."""

from functools import partial
from timeit import repeat

import torch
from torch.nn.functional import linear

_MATRIX_SIZES, _GPU_MATRIX_SIZE = (1024, 2048), 8192
_REPEAT_COUNT = 6


def measure_peak_flops(device: str) -> float:
    if device == "cuda":
        left, right = torch.randn(2, _GPU_MATRIX_SIZE, _GPU_MATRIX_SIZE, device=device)
        durations = repeat(lambda: (left @ right)[0, 0].item(), number=1, repeat=_REPEAT_COUNT)
        return 2 * _GPU_MATRIX_SIZE**3 / min(durations)
    rates = []
    for size in _MATRIX_SIZES:
        left, right = torch.randn(2, size, size)
        products = [partial(torch.mm, left, right)]
        if torch.backends.mkldnn.is_available():
            # On AMD processors oneDNN is twice as fast as the library behind torch.mm.
            products.append(partial(linear, left.to_mkldnn(), right.to_mkldnn()))
        rates += [
            2 * size**3 / min(repeat(product, number=1, repeat=_REPEAT_COUNT))
            for product in products
        ]
    return max(rates)
