"""Formats a workload's results as Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean, median

from .baselines.measurement import Measurement
from .benchmark import Benchmark
from .implementations import Implementation

_COLUMNS = (
    "Implementation",
    "Samples per second",
    "Speedup over the fastest baseline",
    "Fraction of peak",
    "Peak memory, GB",
    "Accuracy",
)


@dataclass(frozen=True)
class TableRow:
    implementation: Implementation
    measurements: Sequence[Measurement]
    memory_bytes: int

    @property
    def samples_per_second(self) -> float:
        return median(
            measurement.samples[index] / measurement.seconds[index]
            for measurement in self.measurements
            for index in _get_timed_rounds(len(measurement.seconds))
        )


def format_heading(name: str, benchmark: Benchmark, peak_flops: float) -> str:
    plan = benchmark.plan
    round_count = len(plan.cohorts)
    device = "the GPU" if plan.device == "cuda" else f"{plan.core_count} cores"
    timing = (
        f"{len(_get_timed_rounds(round_count))} timed"
        if round_count > 2
        else "none timed after warm-up"
    )
    return (
        f"### {name}\n\n{len(plan.cohorts[0])} of {len(plan.sizes)} clients per round, with "
        f"{mean(plan.sizes):,.0f} samples each on average. {round_count} rounds, {timing}. "
        f"The peak of {device} is {peak_flops / 1e9:,.0f} GFLOP/s."
    )


def format_table(results: Sequence[TableRow], benchmark: Benchmark, peak_flops: float) -> str:
    baselines = [result for result in results if result.implementation.is_baseline]
    rows = [_COLUMNS, ("---",) + ("---:",) * (len(_COLUMNS) - 1)]
    rows += [
        (
            result.implementation.format_label(benchmark),
            f"{result.samples_per_second:,.0f}",
            _format_speedups(result, baselines),
            f"{result.samples_per_second * benchmark.flops_per_sample / peak_flops:.0%}",
            f"{result.memory_bytes / 1e9:.2f}",
            f"{benchmark.compute_accuracy(result.measurements[0].state):.1%}",
        )
        for result in results
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _get_timed_rounds(round_count: int) -> range:
    """Exclude the first round (warm-up) and the last, in which wattflower evaluates."""
    return range(1, round_count - 1) or range(1)


def _format_speedups(result: TableRow, baselines: Sequence[TableRow]) -> str:
    if not baselines:
        return ""
    fastest = max(baseline.samples_per_second for baseline in baselines)
    text = f"{result.samples_per_second / fastest:.2f}x"
    for baseline in baselines:
        if (
            baseline is not result
            and baseline.implementation.uses_flower
            and result.implementation.uses_flower
        ):
            speedup = result.samples_per_second / baseline.samples_per_second
            text += f" ({speedup:.2f}x stock Flower)"
    return text
