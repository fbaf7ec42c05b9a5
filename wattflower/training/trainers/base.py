"""The `Trainer` protocol, and the context that the trainers of one worker share."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cached_property
from typing import ClassVar, Protocol

from torch import Tensor, nn

from wattflower.config.train import Train
from wattflower.training.batching import BatchLoader, BatchSchedule
from wattflower.training.compute_device import ComputeDevice
from wattflower.training.jobs import WorkerConfig
from wattflower.training.logit_adjustment import find_output_bias
from wattflower.training.model_analysis import ModelAnalysis

# A smaller step is mostly Python overhead, so more threads would only contend for the GIL.
_MIN_COMPUTE_BOUND_FLOPS = 2e7
_MAX_GROUP_SIZE = 128

type Schedules = Sequence[BatchSchedule]
type Trial = Callable[[TrainingContext], bool]


class TrainingContext:
    def __init__(self, config: WorkerConfig, device: ComputeDevice) -> None:
        self.config, self.model, self.device = config, config.model, device
        self.loader = BatchLoader(config.scaling, device.name, config.task)
        analysis = ModelAnalysis.from_model(self.model, config.batch_size, config.task)
        self.analysis = analysis
        # Otherwise each client has a `MaskStream`. A custom loss may draw random numbers too.
        self.needs_global_rng = analysis.uses_rng and bool(
            device.is_gpu
            or config.loss
            or analysis.uses_other_rng
            or analysis.uses_rng_in_evaluation
        )
        activations = 0 if analysis.mlp_widths else config.batch_size * analysis.activation_count
        capacity = device.max_group_values // (self.model.profile.parameter_count + activations)
        self.max_group_size = min(max(capacity, 1), _MAX_GROUP_SIZE)
        self._trial_results: dict[Trial, bool] = {}

    @cached_property
    def shared_network(self) -> nn.Module:
        """Trainers copy it, and their copies share its frozen parameters on the device."""
        network = self.model.network
        return deepcopy(network).to(self.device.name) if self.model.frozen_state else network

    def run_trial(self, trial: Trial) -> bool:
        """Return the result of `trial`, which runs only once."""
        if trial not in self._trial_results:
            self._trial_results[trial] = trial(self)
        return self._trial_results[trial]

    def is_compute_bound(self, batch_size: int) -> bool:
        """Return whether a step on `batch_size` samples justifies a separate CPU thread."""
        flops = self.model.profile.train_flops * batch_size
        return not self.device.is_gpu and flops >= _MIN_COMPUTE_BOUND_FLOPS

    def get_shifted_bias(self, train: Train) -> slice | None:
        """Return the weights that carry the logit offsets. Weight decay would shrink those."""
        return self._output_bias if train.logit_adjustment and not train.weight_decay else None

    @cached_property
    def _output_bias(self) -> slice | None:
        return None if self.config.loss else find_output_bias(self.model, self.config.task)

    def get_required_features(self, train: Train) -> frozenset[str]:
        """Return every deviation from plain SGD on the default task."""
        config = self.config
        features = config.algorithm.get_required_features(train) | config.task.required_features
        if self.get_shifted_bias(train):
            features -= {"logit_adjustment"}
        return features | {"custom_loss"} if config.loss else features


class Trainer(Protocol):
    """An implementation of local training. Each thread has a separate instance."""

    devices: ClassVar[frozenset[str]] = frozenset({"cpu", "cuda"})
    supported_features: ClassVar[frozenset[str] | None] = frozenset()
    """The allowlist for `TrainingContext.get_required_features`. None allows every feature."""
    is_vectorized: ClassVar[bool] = False
    """Whether each step processes all clients of a group at once."""
    context: TrainingContext

    def __init__(self, context: TrainingContext) -> None:
        self.context = context

    @classmethod
    def get_max_group_size(cls, context: TrainingContext, train: Train, sizes: list[int]) -> int:
        """Return how many clients with the shard `sizes` fit one group, or 0 if not applicable."""

    def train_group(
        self, initial: Tensor, results: Tensor, schedules: Schedules, train: Train
    ) -> Tensor:
        """Train each row of `initial` into that row of `results`. Return each row's summed loss."""
