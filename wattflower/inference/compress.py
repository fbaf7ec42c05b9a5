"""`compress`: prunes or factorizes the model of a finished run, and compares the results."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from math import nan
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor, nn

from wattflower.config.options import resolve_path
from wattflower.inference import benchmark, formatting
from wattflower.inference.compress_options import CompressOptions, parse_options
from wattflower.inference.compressor import Compressor
from wattflower.inference.layers import LayerInventory, Ranks
from wattflower.inference.model_file import save_model
from wattflower.inference.pruning import Widths
from wattflower.inference.quality import evaluate_network
from wattflower.inference.search import Candidate
from wattflower.inference.techniques import LowRank, Pruning
from wattflower.inference.trained_model import TrainedModel
from wattflower.inference.unit_groups import UnitGroup
from wattflower.reporting.terminal import print_tables
from wattflower.storage.run_directory import create_directory, resolve_output_path, validate_unused
from wattflower.system.progress import show_progress
from wattflower.training.thread_pool import configure_allocator

_TABLE_FILENAME = "compression.csv"


@dataclass(frozen=True)
class Compression:
    folder: Path
    table: pd.DataFrame
    """compression.csv, indexed by setting. The first row is the original model."""
    ranks: dict[str, Ranks]
    """The rank of each factorized layer, for each setting except the original."""
    widths: dict[str, Widths]
    """The remaining units of each pruned layer, for each setting except the original."""
    survey: LayerInventory
    """The layers that can be factorized."""
    groups: list[UnitGroup]
    """The layers that can be pruned."""
    notes: list[str]
    """Which layers each technique skipped, and why."""
    device: str
    """The device for which energy is modelled."""
    unmeasured: str | None
    """The reason why measured energy is missing."""

    @property
    def models(self) -> dict[str, Path]:
        """The model file of each setting, for `load_model`."""
        return {name: self.folder / f"{name}.safetensors" for name in self.ranks}


def compress(
    folder: str | Path,
    *,
    ranks: Iterable[int] = (),
    tolerances: Iterable[float] = (),
    method: str = "tuned",
    batch_size: int = 32,
    seconds: float = 0.5,
    out: str | Path | None = None,
    progress: bool = True,
    keep: Iterable[float] = (),
    technique: str = "auto",
) -> Compression:
    """Compress the model of the run in `folder`, once for each of `tolerances`, `ranks` and `keep`.

    A tolerance is the permitted drop of the run's metric, or growth of an error as a fraction;
    without any of the three, it is 0.01.
    It selects the cheaper of `low-rank` and `pruning` in modelled joules, unless `technique` names
    one. A rank factorizes all layers, and a value of `keep` prunes all layers to that fraction.
    `method` is `svd` of the weights, `fitted` to training samples, or fitted and briefly `tuned`.
    Each model is timed for `seconds` on one sample, and on `batch_size` samples. Results are
    written to `out`, which must be new or empty. The default is a new directory under runs/.
    """
    values = {"rank": ranks, "keep": keep, "tolerance": tolerances, "batch-size": batch_size}
    options = parse_options(values | {"seconds": seconds, "method": method, "technique": technique})
    folder, out = resolve_path(Path(folder), Path()), resolve_output_path(out)
    validate_unused(out)
    configure_allocator()
    compressor = Compressor(model := TrainedModel.from_directory(folder), options, folder)
    out = create_directory(out, f"compress-{model.experiment.model.short_name}", _TABLE_FILENAME)

    with show_progress("compress", progress) as update_progress:
        settings = dict(compressor.generate_settings())
        compressed: dict[str, Candidate] = {}
        for index, (name, build_candidates) in enumerate(settings.items()):
            update_progress(index / (len(settings) + 1), name)
            compressed |= build_candidates()
        update_progress(len(settings) / (len(settings) + 1), "testing and timing")
        for name, candidate in compressed.items():
            metadata = model.metadata.model_copy(update=candidate.describe_structure())
            save_model(candidate.network, metadata, out / f"{name}.safetensors")
        candidates = [compressor.original, *compressed.values()]
        metrics = pd.DataFrame(_compute_metrics(model, compressor, c) for c in candidates)
        networks = [candidate.network for candidate in candidates]
        timings, reason = _run_benchmarks(model, networks, compressor.inputs, options)
        update_progress(1, "done")

    structures = pd.DataFrame(_describe_candidate(c, options.method) for c in candidates)
    table = metrics.join([timings, structures])
    table.index = pd.Index(["original", *compressed], name="setting")
    table.to_csv(out / _TABLE_FILENAME, lineterminator="\n")
    return Compression(
        out,
        table,
        {name: candidate.get_sizes(LowRank) for name, candidate in compressed.items()},
        {name: candidate.get_sizes(Pruning) for name, candidate in compressed.items()},
        compressor.low_rank.inventory,
        compressor.pruning.groups,
        list(formatting.format_skipped(compressor.used_techniques)),
        model.experiment.device.short_name,
        reason,
    )


def show_compression(result: Compression) -> None:
    tables = {
        "Ranks": formatting.format_ranks(result.table, result.survey.layers, result.ranks),
        "Widths": formatting.format_widths(result.groups, result.widths),
        "Settings": formatting.format_settings(result.table),
    }
    summary = formatting.format_summary(result.table, result.device, result.unmeasured)
    print_tables(
        tables, [*result.notes, *summary, f"Models and {_TABLE_FILENAME}: {result.folder}"]
    )


def _compute_metrics(
    model: TrainedModel, compressor: Compressor, candidate: Candidate
) -> dict[str, float | str]:
    profile, task = compressor.profile_candidate(candidate), model.task
    validation, test = candidate.validation_results, model.test_results
    if candidate.technique:
        test = evaluate_network(candidate.network, model.dataset.test, task)
    has_accuracy = "accuracy" in task.metric_names
    return {
        "validation_accuracy": validation.compute_metric("accuracy") if has_accuracy else nan,
        "accuracy": test.compute_metric("accuracy") if has_accuracy else nan,
        "parameters": profile.parameter_count,
        "size_bytes": profile.payload_bytes,
        "flops": profile.forward_flops,
        "modelled_joules": compressor.estimate_joules(candidate),
        "metric": task.metric.name,
        "validation_value": validation.compute_metric(task.metric.name),
        "test_value": test.compute_metric(task.metric.name),
    }


def _describe_candidate(candidate: Candidate, method: str) -> dict[str, str | None]:
    technique = candidate.technique
    return {
        "method": method if technique else None,
        "ranks": json.dumps(candidate.get_sizes(LowRank)),
        "technique": technique.name if technique else None,
        "widths": json.dumps(candidate.get_sizes(Pruning)),
    }


def _run_benchmarks(
    model: TrainedModel, networks: list[nn.Module], inputs: Tensor, options: CompressOptions
) -> tuple[pd.DataFrame, str | None]:
    batch = inputs[torch.arange(options.batch_size) % len(inputs)]
    energy = [benchmark.InferenceEnergy()] * len(networks)
    reason: str | None = "Not measured: energy.measure is false."
    if model.experiment.energy.measure:
        energy, reason = benchmark.measure_energy(networks, batch[:1], options.seconds)
    table = pd.DataFrame(energy, dtype=float).assign(
        latency_seconds=benchmark.measure_latencies(networks, batch[:1], options.seconds),
        batch_size=options.batch_size,
        batch_latency_seconds=benchmark.measure_latencies(networks, batch, options.seconds),
    )
    return table, reason
