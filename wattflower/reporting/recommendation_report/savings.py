"""The winner's costs beside those of untuned and tuned FedAvg."""

from dataclasses import dataclass
from math import floor

from wattflower.reporting.formatting import format_quantity
from wattflower.storage.recommendation import Candidate, Interval, RecommendationRecord

#: The heading and the unit of each cost field of `Confirmation`.
METRICS = {
    "joules": ("Energy", "J"),
    "battery_share": ("Battery share", "%"),
    "sim_seconds": ("Time", "s"),
    "bytes": ("Traffic", "B"),
    "carbon_grams": ("Carbon", "g"),
}


@dataclass(frozen=True)
class SavingCell:
    value: str
    change: str = ""
    """The winner's cost relative to this one, such as "saves 55%"."""

    def __str__(self) -> str:
        return f"{self.value} ({self.change})" if self.change else self.value


def get_baselines(record: RecommendationRecord) -> dict[str, Candidate]:
    """Return the baselines by heading, without the winner itself."""
    baselines = {"Untuned FedAvg": record.untuned_fedavg, "Tuned FedAvg": record.tuned_fedavg}
    if record.winner and record.winner.strategy == record.tuned_fedavg.strategy:
        del baselines["Tuned FedAvg"]
    return baselines


def build_saving_rows(record: RecommendationRecord) -> dict[str, dict[str, SavingCell]]:
    """Return the cells by metric and then by column, for the metrics that the winner has."""
    rows = {}
    for field, (heading, unit) in METRICS.items():
        if record.winner and (cost := get_interval(record.winner, field)):
            rows[heading] = {"This choice": SavingCell(format_quantity(cost.mean, unit))} | {
                name: compare_cost(cost.mean, baseline, field)
                for name, baseline in get_baselines(record).items()
            }
    return rows


def list_saving_notes(record: RecommendationRecord) -> list[str]:
    if not (winner := record.winner):
        return []
    notes = [
        f"{name} did not reach the target"
        + (" in every seed, so its costs are lower bounds." if baseline.confirmation else ".")
        for name, baseline in get_baselines(record).items()
        if baseline.joules is None
    ]
    if get_interval(winner, "battery_share"):
        notes.append("Battery share is that of the client that spends the most.")
    if not get_interval(winner, "carbon_grams"):
        notes.append("To add carbon, set carbon.grid to a country.")
    return notes


def get_interval(candidate: Candidate, field: str) -> Interval | None:
    return getattr(candidate.confirmation, field, None)


def compare_cost(cost: float, baseline: Candidate, field: str) -> SavingCell:
    if not (interval := get_interval(baseline, field)):
        return SavingCell("unknown")
    value, is_lower_bound = (
        format_quantity(interval.mean, METRICS[field][1]),
        baseline.joules is None,
    )
    if is_lower_bound:
        is_saving = cost < interval.mean
        change = f"saves at least {_format_saving(cost, interval.mean)}" if is_saving else ""
        return SavingCell(f"≥ {value}", change)
    if abs(cost - interval.mean) <= 0.005 * interval.mean:
        return SavingCell(value, "costs the same")
    if cost < interval.mean:
        return SavingCell(value, f"saves {_format_saving(cost, interval.mean)}")
    return SavingCell(
        value, f"costs {_format_excess(cost, interval.mean)}" if interval.mean else ""
    )


def _format_saving(cost: float, baseline: float) -> str:
    """Format 1 - `cost` / `baseline`, rounded down so that a lower bound stays true."""
    tenths = floor(1000 * (baseline - cost) / baseline + 1e-9)
    return f"{tenths // 10 if 10 <= tenths < 990 else tenths / 10:g}%"


def _format_excess(cost: float, baseline: float) -> str:
    ratio = cost / baseline
    return f"{ratio - 1:.0%} more" if ratio < 2 else f"{float(f'{ratio:.2g}'):,.15g} times as much"
