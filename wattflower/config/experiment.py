"""`Experiment`, the complete configuration of a run, and its smaller tables."""

import re
from collections.abc import Container
from math import inf
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from wattflower.config import registry
from wattflower.config.carbon import CarbonConfig
from wattflower.config.component import ComponentConfig
from wattflower.config.data import DataConfig
from wattflower.config.limits import Watts
from wattflower.config.network import CloudConfig, CoreConfig, TraceOptions
from wattflower.config.options import Options
from wattflower.config.task import ACCURACY, METRICS, Metric, MetricName, TaskConfig
from wattflower.config.train import Train

Scope = Literal["compute", "client", "total"]
IdleAccounting = Literal["excluded", "included"]
TARGET_KEYS = ("evaluate.target", "stop.target", "stop.accuracy")
FULL_PRECISION_BITS = 32
_REGRESSION_CLIP_NORM = 1.0
_ADDRESS_PATTERN = r"auto|([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}"


class StopConfig(Options):
    """A run ends after the first round that meets any of these criteria, or after `rounds`."""

    target: PositiveFloat | None = None
    """The validation value of `evaluate.metric` to stop at. Overrides `evaluate.target`."""
    accuracy: PositiveFloat | None = None
    """Another name for `target`, valid only if the metric is accuracy."""
    patience: PositiveInt | None = None
    """The number of consecutive evaluations without a gain in the validation metric."""
    min_gain: NonNegativeFloat | None = None
    """The gain that resets `patience` must exceed this. Unset: 0.001, or 0.1% of an error."""
    joules: PositiveFloat | None = None
    """The energy budget, counted in `energy.scope`."""
    seconds: PositiveFloat | None = None
    """The deadline in simulated time. Unset: none, or 24 hours under `drainakis`."""
    spreading_seconds: PositiveFloat | None = None
    """The timeout for offline nodes while the result is disseminated. Unset: no timeout."""
    server_broadcast: bool | None = None
    """Whether a server finally sends its model to all clients, as gossip does. Unset: no."""

    @property
    def target_value(self) -> float | None:
        return self.target or self.accuracy

    @property
    def needs_evaluation(self) -> bool:
        return bool(self.target_value or self.patience)


class StrategyConfig(ComponentConfig):
    registry = registry.STRATEGIES
    name: str = "flw"
    """The learning algorithm."""


class ModelConfig(ComponentConfig):
    registry = registry.MODELS
    name: str = "mlp"
    """A built-in network, a torchvision classifier, `file.py:function` or `module:function`."""
    send_frozen: bool | None = None
    """Whether frozen parameters are sent and saved like the others. Unset: they are not."""


class TopologyConfig(ComponentConfig):
    registry = registry.TOPOLOGIES
    name: str = "regular"
    """The graph of a peer-to-peer run. Setting `path` implies `file`."""

    @classmethod
    def _resolve_table(cls, table: dict[str, Any], directory: Path) -> dict[str, Any]:
        # A run with a server keeps the default, and need not import the topologies or networkx.
        default = {"name": cls.get_default_name()}
        return default if table in ({}, default) else super()._resolve_table(table, directory)


class NetworkConfig(TraceOptions, ComponentConfig):
    registry = registry.NETWORKS
    name: str = "wlan"
    """The clients' access network."""


class DeviceConfig(ComponentConfig):
    registry = registry.DEVICES
    name: str = "meizu-16t"
    """The clients' hardware. Setting `path` implies `file`, and `samples-per-second` `phone`."""
    idle_watts: Watts | None = None
    """The idle power of an online client. Unset: that of its device."""
    charge: Annotated[float, Field(gt=0, le=1)] = 1
    """The initial state of charge of the batteries, from 0 to 1."""
    drains: bool = True
    """Whether batteries drain. A client whose battery is empty drops out."""

    @classmethod
    def get_default_name(cls, keys: Container[str] = ()) -> str:
        """A measured device has no single speed, so that key selects the paper's phone."""
        return "phone" if "samples-per-second" in keys else super().get_default_name()


class CodecConfig(ComponentConfig):
    registry = registry.CODECS
    name: str = "none"
    """The codec that compresses clients' trained models for transmission."""
    model_bits: Annotated[int, Field(ge=2, le=FULL_PRECISION_BITS)] | None = None
    """The bits per weight of every whole model that is sent. Unset: 32, or the strategy's own."""


class EnergyConfig(Options):
    scope: Scope = "total"
    """The energy that rankings count: all computation, all client energy, or the total."""
    idle: IdleAccounting | None = None
    """Whether idle power is charged. Unset: `excluded`, or `included` with `device.idle-watts`."""
    measure: bool = True
    """Whether to also read the hosts' hardware energy counters, where available."""


class EvaluateConfig(Options):
    every: Annotated[int, Field(ge=0)] = 1
    """The number of rounds between evaluations. 0: only after the last round."""
    samples: PositiveInt = 2000
    """Test and validation samples per evaluation. The final one uses the whole test set."""
    final_samples: PositiveInt | None = None
    """Without a server, the maximum test samples of the final evaluation, summed over nodes.
    Unset: a third of the trained samples, but from 50,000 to 2,000,000."""
    metric: MetricName | None = None
    """What targets, stopping and rankings use. Unset: the default of `task.name`."""
    target: PositiveFloat | None = None
    """A value of `metric`. Results report the cost of first reaching it on validation data."""

    def get_final_sample_count(self, trained_sample_count: int) -> int:
        return self.final_samples or min(max(trained_sample_count // 3, 50_000), 2_000_000)


class RuntimeConfig(Options):
    backend: Literal["auto", "local", "ray", "peers"] = "auto"
    """Where workers run. `auto` is Ray with `address` or under `flwr run`, and otherwise this
    process, with child processes where they are faster. `local` starts no process. With `peers`,
    each Ray node that declares a data path is one node of a gossip strategy."""
    address: str | None = None
    """A Ray head node as HOST:PORT, or `auto` for the one on this host. Unset: no cluster."""
    workers: Annotated[int, Field(gt=0, le=10_000)] | None = None
    """The number of threads or Ray actors. Unset: from the available cores, or the cluster's."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """The compute device of the simulation itself. `auto` is CUDA if available."""
    cuda_graphs: bool = True
    """On a GPU, whether clients train concurrently as CUDA graphs."""
    checkpoint_seconds: NonNegativeFloat = 10
    """The minimum interval between checkpoints, longer if saving is slow. 0: every round."""
    tensorboard: bool = False
    """Whether to log each round to tensorboard/ in the run directory. Requires that package."""

    @model_validator(mode="after")
    def _validate_address(self) -> Self:
        # The message omits the address, since an invalid one may contain a secret.
        if self.address is not None and not re.fullmatch(_ADDRESS_PATTERN, self.address):
            raise ValueError("address should be 'auto' or HOST:PORT, with no ray:// and no token")
        if self.address and self.backend == "local":
            raise ValueError("address needs the ray backend, not local")
        if self.workers and self.backend == "peers":
            raise ValueError("workers has no effect, because each peer uses the CPUs of its node")
        return self


class Experiment(Options):
    seed: Annotated[int, Field(ge=0, lt=2**128)] = 0
    """The seed from which all random streams are derived."""
    rounds: Annotated[int, Field(gt=0, le=10**9)] | None = None
    """The maximum number of rounds. Unset: 100, or unlimited under `drainakis`."""
    protocol: Literal["repeated", "drainakis"] = "repeated"
    """`repeated` lets a client train on its shard again; `drainakis` uses each shard once."""

    strategy: StrategyConfig = Field(default_factory=StrategyConfig)
    task: TaskConfig = TaskConfig()
    data: DataConfig = Field(default_factory=DataConfig)
    model: ModelConfig = Field(default_factory=ModelConfig)
    train: Train = Field(default_factory=Train)
    topology: TopologyConfig = Field(default_factory=TopologyConfig)
    compression: CodecConfig = Field(default_factory=CodecConfig)
    network: NetworkConfig = Field(default_factory=NetworkConfig)
    device: DeviceConfig = Field(default_factory=DeviceConfig)
    core: CoreConfig = CoreConfig()
    cloud: CloudConfig = CloudConfig()
    energy: EnergyConfig = EnergyConfig()
    evaluate: EvaluateConfig = EvaluateConfig()
    stop: StopConfig = StopConfig()
    carbon: CarbonConfig = CarbonConfig()
    runtime: RuntimeConfig = RuntimeConfig()

    @property
    def metric(self) -> Metric:
        return METRICS[self.evaluate.metric or self.task.metric_names[0]]

    @property
    def target(self) -> float | None:
        return self.stop.target_value or self.evaluate.target

    @property
    def idle_accounting(self) -> IdleAccounting:
        return self.energy.idle or ("included" if self.device.idle_watts else "excluded")

    @property
    def uses_shards_once(self) -> bool:
        return self.protocol == "drainakis"

    @property
    def max_rounds(self) -> int | None:
        return self.rounds or (None if self.uses_shards_once else 100)

    @property
    def model_bits(self) -> int:
        return self.compression.model_bits or FULL_PRECISION_BITS

    @property
    def deadline_seconds(self) -> float:
        return self.stop.seconds or (24 * 3600 if self.uses_shards_once else inf)

    def dump_resolved_table(self) -> dict[str, Any]:
        """Return `dump_table()` with `rounds` set to `max_rounds`."""
        return self.model_copy(update={"rounds": self.max_rounds}).dump_table()

    @model_validator(mode="after")
    def _apply_train_defaults(self) -> Self:
        """Apply the defaults of the task, and then those of the strategy."""
        defaults: dict[str, Any] = {}
        # A squared error's gradient is unbounded, so SGD diverges at rates that suit classes.
        if self.task.name == "regression" and self.train.optimizer == "sgd":
            defaults["clip_norm"] = _REGRESSION_CLIP_NORM
        if get_defaults := getattr(self._find_strategy(), "get_train_defaults", None):
            defaults |= get_defaults(self)
        if defaults:
            vars(self)["train"] = self.train.replace_defaults(defaults)
        return self

    @model_validator(mode="after")
    def _apply_default_model_bits(self) -> Self:
        """The key stays unset, for later overrides. Real peers can send only float32."""
        bits = getattr(self._find_strategy(), "default_model_bits", None)
        if bits and not self.compression.model_bits and self.runtime.backend != "peers":
            vars(self)["compression"] = compression = self.compression.model_copy()
            vars(compression)["model_bits"] = bits
        return self

    def _find_strategy(self) -> object:
        return self.strategy.registry.find_component(self.strategy.name)

    @model_validator(mode="after")
    def _validate_stop_criteria(self) -> Self:
        if not self.evaluate.every and self.stop.needs_evaluation:
            raise ValueError(
                "stop.target, stop.accuracy and stop.patience need evaluate.every above 0"
            )
        if self.stop.target and self.stop.accuracy:
            raise ValueError("stop: set target or accuracy, not both")
        return self

    @model_validator(mode="after")
    def _validate_metric(self) -> Self:
        metric, stop = self.metric, self.stop
        if metric.name not in self.task.metric_names:
            raise ValueError(
                f"evaluate.metric: the task {self.task.name} has no {metric.name}. Set task.name, "
                f"or choose from: {', '.join(self.task.metric_names)}"
            )
        if stop.accuracy and metric != ACCURACY:
            raise ValueError(f"stop.accuracy: the metric is {metric.name}. Set stop.target instead")
        if metric.is_maximized and (stop.min_gain or 0) >= 1:
            raise ValueError(f"stop.min-gain: {stop.min_gain:g} should be less than 1")
        targets = self.evaluate.target, stop.target, stop.accuracy
        for key, target in zip(TARGET_KEYS, targets, strict=True):
            if target:
                metric.validate_target(key, target)
        return self
