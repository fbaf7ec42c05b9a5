"""The partitioned data set and the built model of an experiment."""

from collections.abc import Sequence
from functools import lru_cache

from wattflower.config.data import DataConfig
from wattflower.config.experiment import FULL_PRECISION_BITS, CodecConfig, Experiment, ModelConfig
from wattflower.data.client_metadata import ClientMetadata, federate_metadata
from wattflower.data.federation import federate, federate_placeholders
from wattflower.data.samples import FederatedDataset, Scaling
from wattflower.errors import InputError, format_location, suppress_repeated_warnings
from wattflower.models.builder import Model, build_model
from wattflower.models.tokenization import Tokenizer, create_tokenizer
from wattflower.training.algorithm import ClientAlgorithm
from wattflower.training.codec import Codec, ModelCodec
from wattflower.training.jobs import WorkerConfig
from wattflower.training.quantization import ModelQuantizer
from wattflower.training.task import Objective
from wattflower.training.task_factory import create_task


def create_worker_config(
    experiment: Experiment, model: Model, scaling: Scaling, dataset: FederatedDataset | None = None
) -> WorkerConfig:
    strategy, codec = experiment.strategy, _build_codec(experiment.compression, model)
    component = strategy.registry.find_component(strategy.name)
    strategy_class = component if isinstance(component, type) else type(strategy.build())
    has_custom_loss = issubclass(strategy_class, Objective) and strategy_class.has_custom_loss()
    loss = strategy.build().loss if has_custom_loss else None
    has_offset = getattr(strategy_class, "has_gradient_offset", lambda: False)()
    seed, batch_size, runtime = experiment.seed, experiment.train.batch_size, experiment.runtime
    bits = experiment.model_bits
    return WorkerConfig(
        seed,
        model,
        scaling,
        batch_size,
        runtime.device,
        loss,
        codec,
        create_task(experiment, dataset),
        ClientAlgorithm.from_train(experiment.train, has_offset),
        cuda_graphs=runtime.cuda_graphs,
        allows_processes=runtime.backend == "auto",
        quantizer=ModelQuantizer(bits, model) if bits < FULL_PRECISION_BITS else None,
    )


def _build_codec(config: CodecConfig, model: Model) -> ModelCodec | None:
    prefix = f"compression.name: {config.name}"
    try:
        if isinstance(codec := config.build(), Codec | None):
            return ModelCodec(codec, model) if codec else None
    except Exception as error:
        raise InputError(f"{prefix} failed {format_location(error)}") from error
    raise InputError(f"{prefix} is not a wattflower.Codec.")


class InputCache:
    """Caches the most recent data set and model, which the runs of a comparison often share.

    Samples are placeholders in an `estimate`, and if remote clients have sent only metadata.
    """

    def __init__(
        self, estimate: bool = False, client_metadata: Sequence[ClientMetadata] = ()
    ) -> None:
        self.estimate, self.client_metadata = estimate, list(client_metadata)
        self._cached_dataset = lru_cache(maxsize=1)(self._load_dataset)
        self._cached_model = lru_cache(maxsize=1)(self._build_model)
        self._logged_messages: set[str] = set()

    def get_dataset(self, experiment: Experiment) -> FederatedDataset:
        config_json = experiment.data.model_dump_json(exclude_none=True)
        # The batch size affects only the minimum of Zipf shard sizes.
        batch_size = experiment.train.batch_size if experiment.data.zipf_exponent else 1
        task, tokenizer = experiment.task.name, create_tokenizer(experiment.model)
        with suppress_repeated_warnings(self._logged_messages):  # Each seed loads the data again.
            return self._cached_dataset(config_json, experiment.seed, batch_size, task, tokenizer)

    def get_worker_config(self, experiment: Experiment) -> WorkerConfig:
        dataset = self.get_dataset(experiment)
        config_json = experiment.model.model_dump_json(exclude_none=True)
        seed = 0 if self.estimate else experiment.seed
        model = self._cached_model(config_json, dataset.input_shape, len(dataset.labels), seed)
        return create_worker_config(experiment, model, dataset.scaling, dataset)

    def _load_dataset(
        self, config_json: str, seed: int, batch_size: int, task: str, tokenizer: Tokenizer | None
    ) -> FederatedDataset:
        config = DataConfig.model_validate_json(config_json)
        if self.client_metadata:
            return federate_metadata(self.client_metadata, config, seed, task)
        return (federate_placeholders if self.estimate else federate)(
            config, seed, batch_size, task, tokenizer
        )

    @staticmethod
    def _build_model(config: str, shape: tuple[int, ...], class_count: int, seed: int) -> Model:
        return build_model(ModelConfig.model_validate_json(config), shape, class_count, seed)
