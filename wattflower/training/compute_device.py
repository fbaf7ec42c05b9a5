"""The device on which a worker computes, and the constants that are tuned for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import RLock

import torch
import torch.utils.deterministic

_RNG_LOCK = RLock()


@dataclass(frozen=True)
class ComputeDevice:
    name: str
    is_gpu: bool
    max_group_values: int  # Weights and activations per step: a core's caches, or 1 GB on a GPU.
    min_vmap_clients: int  # Per average step. Fewer clients do not amortize vmap's overhead.
    mix_block_values: int  # Values per column block of a mix. On a CPU they fit a core's cache.

    @contextmanager
    def seed_rng(self, seed: int) -> Iterator[None]:
        """Seed torch's global generators, and restore their state on exit. Other threads wait."""
        gpus = [torch.cuda.current_device()] if self.name == "cuda" else []
        with _RNG_LOCK, torch.random.fork_rng(gpus):
            # `torch.manual_seed` visits every back end, which takes a millisecond.
            torch.default_generator.manual_seed(seed)
            for index in gpus:
                torch.cuda.default_generators[index].manual_seed(seed)
            yield


@contextmanager
def prefer_deterministic_kernels() -> Iterator[None]:
    """Avoid atomic additions, as in an embedding's gradient. torch warns where it cannot."""
    previous_mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(previous_mode or "warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(previous_mode)


CPU = ComputeDevice("cpu", False, 3 * 2**19, min_vmap_clients=8, mix_block_values=2**17)
CUDA = ComputeDevice("cuda", True, 2**28, min_vmap_clients=1, mix_block_values=2**26)


def initialize_device(requested: str) -> ComputeDevice:
    if requested == "cpu" or not torch.cuda.is_available():
        return CPU
    # By default, cuDNN rounds to TF32 and selects nondeterministic kernels.
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic = False, True
    # The fused float32 attention also uses TF32, and its backward pass is nondeterministic.
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    # In deterministic mode, torch would otherwise launch a kernel to fill each new tensor.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    return CUDA
