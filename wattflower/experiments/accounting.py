"""A ledger and a report for an external Flower app, with its own strategy and training code."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path

from flwr.serverapp import Grid
from torch import nn

from wattflower.config.data import TextShape
from wattflower.config.loading import RUN_CONFIG_NAME, ConfigSource, load
from wattflower.config.pricing import PRICING_TABLES
from wattflower.errors import InputError, RunError, format_error, log_warning
from wattflower.experiments.hardware_assumptions import (
    list_hardware_assumptions,
    list_memory_warnings,
)
from wattflower.experiments.single_run import report_run, write_config
from wattflower.flower.external_app import ExternalAppGrid, ExternalRound
from wattflower.flower.messages import wait_for_nodes
from wattflower.meters.session import MeteringSession
from wattflower.models.profile import WorkloadProfile
from wattflower.models.profiler import profile_network
from wattflower.reporting.terminal import print_results
from wattflower.simulation.environment import SimulatedEnvironment
from wattflower.simulation.traces.carbon import load_intensity_series
from wattflower.storage.recorder import Recorder, RoundMetrics
from wattflower.storage.run_directory import RunDirectory, create_directory, resolve_output_path
from wattflower.storage.summary import create_summary
from wattflower.storage.tensorboard_logger import validate_tensorboard

_TABLES = (*PRICING_TABLES, "task", "energy", "evaluate", "runtime")


@contextmanager
def account(
    grid: Grid,
    model: nn.Module,
    input_shape: tuple[int, ...],
    *,
    epochs: float,
    config: ConfigSource | None = None,
    out: str | Path | None = None,
    name: str = "flower-app",
    batch_size: int | None = None,
) -> Iterator[ExternalAppGrid]:
    """Yield a Grid to use instead of `grid`. The ClientApp needs `mods=[energy_mod]`.

    A client is charged `epochs` passes over its `num-examples`, in batches of `batch_size`
    (default: `train.batch-size`), at the cost of `model` on inputs of `input_shape`. `config` sets
    the network, devices, cloud, carbon intensities and `evaluate.target`. `evaluate.metric` is read
    from `evaluate_fn`, or else from the clients. A custom server loop reports it with
    `grid.record_metric(value)` or `grid.record_accuracy(accuracy)` in each round.
    """
    if not 0 < epochs < inf:
        raise InputError(f"epochs: {epochs} should be greater than 0.")
    settings = {} if batch_size is None else {"train.batch-size": batch_size}
    experiment = load(config or {}, {"device.drains": False, **settings})
    if experiment.network.trace:
        raise InputError("network.trace: your own clients decide who is online, so no trace can.")
    if experiment.task.class_weights != "none":
        raise InputError("task.class-weights: your own clients define the loss. Remove the key.")
    if stop_keys := ", ".join(experiment.stop.model_dump(exclude_defaults=True)):
        log_warning(f"account cannot stop your app, so [stop] does not end it: {stop_keys}")
    if target := experiment.target:
        experiment = load(experiment, {"evaluate.target": target})
    profile = _profile_model(model, tuple(input_shape))
    validate_tensorboard(experiment.runtime)
    node_ids = wait_for_nodes(grid)
    environment = SimulatedEnvironment(experiment, len(node_ids), profile)
    hardware = experiment, environment, experiment.train.batch_size
    carbon_series = load_intensity_series(experiment.carbon)
    directory = create_directory(resolve_output_path(out), name, RUN_CONFIG_NAME)
    write_config(experiment, directory, _TABLES)
    metric = experiment.metric
    assumptions = [
        f"Model: {profile.train_flops:,.0f} floating-point operations to train on a sample. "
        f"A client makes {epochs:g} passes over its examples, unless it reports its own count, "
        f"in batches of {experiment.train.batch_size:,}.",
        *list_hardware_assumptions(*hardware),
        "Client i is the SuperNode with partition-id i, or, with none, the i-th by node id.",
        f"{metric.heading} is what the clients report on their own data, "
        "weighted by their examples.",
    ]
    summary = create_summary(
        experiment, name, assumptions=assumptions, warnings=list_memory_warnings(*hardware)
    )
    metering = MeteringSession(RunDirectory(directory).measured, experiment.energy.measure)
    recorder = Recorder(directory, experiment, summary, metering, carbon_series)

    def record_round(result: ExternalRound) -> None:
        recorder.add_rows(result.rows, summary.sim_seconds, result.sim_seconds)
        if result.is_central:
            central = f"{metric.heading} is evaluated on the server."
            recorder.set_assumptions([*assumptions[:-1], central])
        # The app has one value, which therefore also decides when the target is reached.
        values: dict[str, float] = {} if result.value is None else {metric.name: result.value}
        recorder.end_round(result.sim_seconds, None, RoundMetrics(values, values if target else {}))

    with recorder.record_run():
        accounted_grid = ExternalAppGrid(
            grid, node_ids, experiment, profile, epochs, metering, record_round
        )
        metering.start(accounted_grid)
        try:
            yield accounted_grid
        finally:
            accounted_grid.end_round()
        if target and summary.test_value is None:
            method = "record_accuracy" if metric.name == "accuracy" else "record_metric"
            raise RunError(
                f"evaluate.target is {target:g}, but the app reported no {metric.label}. Return a "
                f"metric named {metric.column!r} from evaluate_fn or from the clients' evaluation, "
                f"or call grid.{method}({metric.column}) in each round."
            )
    result = report_run(directory)
    print_results([result], result.report)


def _profile_model(model: nn.Module, input_shape: tuple[int, ...]) -> WorkloadProfile:
    """`input_shape` has no dtype, so a model that rejects floats is retried with token ids."""
    try:
        return profile_network(model, input_shape)
    except Exception as error:
        with suppress(Exception):
            return profile_network(model, TextShape(input_shape))
        raise InputError(
            f"The model cannot take inputs of {input_shape}. {format_error(error)}"
        ) from error
