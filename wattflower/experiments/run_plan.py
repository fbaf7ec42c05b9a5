"""Validates an experiment, and builds its data, model, environment and topology."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from flwr.serverapp.strategy import Strategy as FlowerStrategy

from wattflower.config.experiment import Experiment, RuntimeConfig
from wattflower.data.samples import FederatedDataset, Samples
from wattflower.data.scoring import split_validation
from wattflower.engine.gossip_node import count_slots
from wattflower.engine.model_work import ModelWork, measure_lengths
from wattflower.errors import InputError, WattflowerError, format_error, log_warning_once
from wattflower.experiments.constant_predictor import validate_metric_is_defined
from wattflower.experiments.memory_estimate import MemoryEstimate, estimate_memory
from wattflower.experiments.message_options import validate_message_options
from wattflower.flower.adapter import FlowerAdapter, WrappedFlowerStrategy
from wattflower.flower.server_strategy import ServerStrategy
from wattflower.flower.supernode_clients import SuperNodeGroup
from wattflower.runtime import resources
from wattflower.runtime.input_cache import InputCache
from wattflower.simulation.environment import SimulatedEnvironment
from wattflower.simulation.expected_costs import ExpectedCosts
from wattflower.simulation.traces.carbon import IntensitySeries, load_intensity_series
from wattflower.storage.tensorboard_logger import validate_tensorboard
from wattflower.strategy_api.async_gossip import AsyncGossipStrategy
from wattflower.strategy_api.async_server import AsyncServerStrategy, validate_async_strategy
from wattflower.strategy_api.context import RunConstants
from wattflower.strategy_api.gossip import GossipStrategy, SlotLayout
from wattflower.strategy_api.neighbours import validate_two_way
from wattflower.strategy_api.server import count_training_clients, validate_strategy
from wattflower.strategy_api.topology import Topology
from wattflower.training.jobs import WorkerConfig
from wattflower.training.learning_rate import validate_learning_rate

if TYPE_CHECKING:  # It imports Ray.
    from wattflower.runtime.ray_peers import PeerGroup

AnyGossip = GossipStrategy | AsyncGossipStrategy
type AnyStrategy = ServerStrategy | AsyncServerStrategy | AnyGossip


@dataclass(frozen=True)
class RunPlan:
    """All inputs of a run. Without `supernodes` and `peers`, it can be pickled."""

    experiment: Experiment
    is_estimate: bool
    strategy: AnyStrategy
    source_dataset: FederatedDataset
    dataset: FederatedDataset
    """`source_dataset` with only the evaluator's validation samples."""
    scoring_samples: Samples
    """The validation samples that a strategy's `Scoring` reads."""
    worker_config: WorkerConfig
    environment: SimulatedEnvironment
    slot_layout: SlotLayout | None
    """None except in synchronous gossip."""
    supernodes: SuperNodeGroup | None
    carbon_series: IntensitySeries | None
    topology: Topology | None = None
    peers: "PeerGroup | None" = None

    @property
    def name(self) -> str:
        return self.experiment.strategy.short_name

    @property
    def label(self) -> str:
        label = vars(type(self.strategy)).get("label")
        return f"{self.name} ({label})" if label else self.name

    @property
    def runtime(self) -> RuntimeConfig:
        return _resolve_backend(self.experiment.runtime, self.supernodes)

    @property
    def backend(self) -> str:
        if self.supernodes and not self.slot_count:
            return "deployment" if self.supernodes.client_metadata else "supernodes"
        return self.runtime.backend

    @property
    def has_real_clients(self) -> bool:
        return self.backend in ("deployment", "peers")

    @property
    def slot_count(self) -> int:
        """The number of models that each node holds, which is 0 with a server."""
        if isinstance(self.strategy, AsyncGossipStrategy):
            return count_slots(self.strategy)
        return self.slot_layout.count if self.slot_layout else 0

    @property
    def model_count(self) -> int:
        """The number of models that persist between rounds."""
        return self.environment.node_count * self.slot_count or 1

    @property
    def max_batch_size(self) -> int:
        """The largest batch of a client under the configured training."""
        return min(self.experiment.train.batch_size, int(self.dataset.sizes.max()))

    @property
    def uses_scoring(self) -> bool:
        is_gossip = isinstance(strategy := self.strategy, GossipStrategy)
        return is_gossip and getattr(type(strategy), "score", None) is not GossipStrategy.score

    def list_failure_warnings(self) -> list[str]:
        nodes = self.peers or self.supernodes
        return nodes.failures.list_warnings() if nodes else []

    def create_constants(self) -> RunConstants:
        experiment, shard_sizes = self.experiment, self.dataset.sizes
        token_work = ModelWork(self.environment, shard_sizes).create_token_work(experiment.train)
        codec, quantizer = self.worker_config.codec, self.worker_config.quantizer
        if quantizer and not (codec or self.slot_count):
            codec = quantizer.upload_codec
        model_bytes = quantizer.count_bytes() if quantizer else None
        sizes = self.dataset.bytes_per_sample, codec.size_bytes if codec else None, model_bytes
        return RunConstants(
            experiment.seed,
            experiment.train,
            shard_sizes,
            experiment.max_rounds,
            experiment.uses_shards_once,
            ExpectedCosts(self.environment, experiment.train, shard_sizes, token_work, *sizes),
            self.worker_config.model.layout,
            codec,
            quantizer,
            bool(experiment.stop.server_broadcast),
        )

    def estimate_memory(self) -> MemoryEstimate:
        training_client_count = None
        if isinstance(self.strategy, ServerStrategy) and self.experiment.train.keep_optimizer_state:
            inputs = self.create_constants(), self.environment.devices.battery_joules
            training_client_count = count_training_clients(self.strategy, *inputs)
        sizes = int(self.dataset.sizes.max()), self.model_count, training_client_count
        return estimate_memory(self.experiment, self.environment, self.strategy, *sizes)

    def replace_runtime(self, runtime: RuntimeConfig) -> Self:
        return replace(self, experiment=self.experiment.model_copy(update={"runtime": runtime}))


def create_run_plan(
    experiment: Experiment,
    cache: InputCache,
    supernodes: SuperNodeGroup | None = None,
    peers: "PeerGroup | None" = None,
) -> RunPlan:
    """Raise InputError for invalid input, before any worker starts or any file is written."""
    if experiment.runtime.backend == "peers" and not peers:
        raise InputError(
            "runtime.backend: only `wattflower run` and `resume` can use real peers. Remove the "
            "key to simulate them."
        )
    validate_tensorboard(experiment.runtime)
    strategy, name = build_strategy(experiment), experiment.strategy.short_name
    validate_message_options(experiment, strategy)
    if not cache.estimate:
        resources.validate_capacity(_resolve_backend(experiment.runtime, supernodes))
    if isinstance(strategy, AnyGossip) and cache.client_metadata and not peers:
        raise InputError(
            f"strategy.name: {name} has no server, and real SuperNodes can reach each other only "
            "through one. Use fl or flw, or run on Ray with runtime.backend=peers."
        )
    if experiment.stop.server_broadcast and cache.client_metadata and not peers:
        raise InputError(
            "stop.server-broadcast: real SuperNodes do not receive the final model, so it cannot "
            "be charged. Remove the key."
        )
    is_pretrained = experiment.model.name == "pretrained"
    if is_pretrained and cache.client_metadata:
        raise InputError("model.name: pretrained does not run on real clients. Simulate it.")
    source_dataset = dataset = cache.get_dataset(experiment)
    if is_pretrained and len(dataset.input_shape) == 3 and experiment.data.scale != "symmetric":
        raise InputError(
            "data.scale: set it to symmetric, since a pretrained model standardizes images itself."
        )
    scoring_samples = dataset.validation
    if not (experiment.data.shared_scoring or (cache.client_metadata and not peers)):
        sizes = experiment.evaluate.samples, experiment.data.scoring_samples
        validation, scoring_samples = split_validation(dataset, *sizes)
        dataset = replace(dataset, validation=validation)
    if not len(dataset.test) and experiment.stop.needs_evaluation:
        raise InputError(
            f"stop: to stop by {experiment.metric.label}, give held-out data as data.path."
        )
    if cache.client_metadata and experiment.task.class_weights != "none":
        raise InputError(
            "task.class-weights: real clients do not disclose their class counts. Remove it."
        )
    config, node_count = cache.get_worker_config(experiment), len(dataset.sizes)
    if not cache.estimate:
        validate_metric_is_defined(config.task, dataset, experiment.evaluate.samples)
    config.validate_train(experiment.train)
    if config.loss and config.task.required_features:
        _warn_custom_loss(name, experiment.task.name)
    validate_learning_rate(experiment.train, experiment.max_rounds)
    lengths = measure_lengths(config.model, dataset, scoring_samples)
    slot_layout = None
    if isinstance(strategy, GossipStrategy):
        slot_layout = SlotLayout(strategy, node_count, config.codec is not None)
    plan = RunPlan(
        experiment=experiment,
        is_estimate=cache.estimate,
        strategy=strategy,
        source_dataset=source_dataset,
        dataset=dataset,
        scoring_samples=scoring_samples,
        worker_config=config,
        environment=SimulatedEnvironment(experiment, node_count, config.model.profile, lengths),
        slot_layout=slot_layout,
        supernodes=supernodes,
        peers=peers,
        carbon_series=load_intensity_series(experiment.carbon),
    )
    if plan.uses_scoring and not len(scoring_samples):
        raise InputError(
            f"data.validation-fraction: {name} scores models on validation samples that the "
            "evaluator does not read, and the validation split is too small to have any."
        )
    return _complete_plan(plan)


def recreate_run_plan(plan: RunPlan) -> RunPlan:
    """Rebuild the strategy and topology, which may hold state, after a worker was lost."""
    plan = plan.replace_runtime(resources.fit_to_remaining_capacity(plan.runtime))
    return _complete_plan(replace(plan, strategy=build_strategy(plan.experiment)))


def _complete_plan(plan: RunPlan) -> RunPlan:
    """Validate memory before building the topology, which takes long for many nodes."""
    node_count, experiment = plan.environment.node_count, plan.experiment
    if not plan.is_estimate:
        resources.validate_memory(plan.runtime, node_count, *plan.estimate_memory())
    if not (plan.slot_count and plan.strategy.has_graph):
        return plan
    topology = Topology(experiment.topology, node_count, experiment.seed)
    if isinstance(plan.strategy, AsyncGossipStrategy) and plan.strategy.has_replies:
        validate_two_way(topology.get_snapshot(0, 0))
    return replace(plan, topology=topology)


def _warn_custom_loss(strategy_name: str, task_name: str) -> None:
    key = "task.class-weights" if task_name == "classification" else f"task.name={task_name}"
    log_warning_once(
        f"{strategy_name} replaces the loss, so training follows {key} only if that loss calls "
        "super().loss(batch), or is written for it."
    )


def _resolve_backend(runtime: RuntimeConfig, supernodes: SuperNodeGroup | None) -> RuntimeConfig:
    if runtime.backend != "auto":
        return runtime
    backend = "ray" if supernodes or runtime.address else "local"
    return runtime.model_copy(update={"backend": backend})


def build_strategy(experiment: Experiment) -> AnyStrategy:
    strategy = _instantiate_strategy(experiment)
    strategy.validate_experiment(experiment)
    return strategy


def _instantiate_strategy(experiment: Experiment) -> AnyStrategy:
    name = experiment.strategy.name
    try:
        strategy = experiment.strategy.build()
        if isinstance(strategy, FlowerStrategy):
            return _adapt_flower_strategy(strategy, experiment)
    except WattflowerError:
        raise
    except Exception as error:
        raise InputError(f"strategy.name: {name} cannot be built. {format_error(error)}") from error
    if isinstance(strategy, AsyncServerStrategy):
        validate_async_strategy(strategy, experiment)
        return strategy
    if not isinstance(strategy, AnyGossip):
        hint = " It has Flower's older interface." if hasattr(strategy, "configure_fit") else ""
        raise InputError(
            f"strategy.name: {name} must be a subclass of wattflower.ServerStrategy, "
            "wattflower.AsyncServerStrategy, wattflower.GossipStrategy, "
            f"wattflower.AsyncGossipStrategy or flwr.serverapp.strategy.Strategy.{hint}"
        )
    if experiment.uses_shards_once:
        raise InputError(
            f"protocol: under 'drainakis' a server assigns the shards, and {name} has none. "
            "Set protocol=repeated."
        )
    if experiment.compression.name != "none" and not strategy.compressible:
        raise InputError(
            "compression.name: a compressed message is the difference from the previous one, and "
            f"{name} keeps sending to new partners. Set compression.name=none."
        )
    return strategy


def _adapt_flower_strategy(strategy: FlowerStrategy, experiment: Experiment) -> ServerStrategy:
    if not isinstance(strategy, ServerStrategy):
        options = experiment.strategy.get_adapter_options()
        strategy = WrappedFlowerStrategy.from_strategy(strategy, **options)
    strategy = strategy.given(seed=experiment.seed, train=experiment.train)
    if isinstance(strategy, FlowerAdapter):
        strategy.validate_strategies()
    validate_strategy(strategy, experiment)
    return strategy
