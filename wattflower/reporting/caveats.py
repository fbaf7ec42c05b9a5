"""Caveats that qualify a report's results."""

from wattflower.reporting.ranking import Ranking

_MAX_NAME_COUNT = 4


def list_caveats(ranking: Ranking, include_stop_reasons: bool = True) -> list[str]:
    """List failures, early stops, empty batteries and the values that an estimate assumed."""
    names_by_caveat: dict[str, list[str]] = {}
    for run in ranking.runs:
        summary = run.summary
        # The Drainakis protocol consumes each shard once, and its last round may leave some unused.
        is_drainakis = run.config.get("protocol") == "drainakis"
        is_early = is_drainakis or summary.rounds != run.config.get("rounds")
        is_early &= include_stop_reasons
        caveats = [
            summary.error and f"Failed with seed {summary.seed}. {summary.error}",
            summary.stopped and is_early and f"Stopped when {summary.stopped}.",
            summary.empty_batteries and "Some clients dropped out with empty batteries.",
            summary.never_online and "Some clients were never online at the start of a round.",
            summary.stopped and not summary.trained_samples and "The model was never trained.",
            *summary.warnings,
            *summary.guesses,
        ]
        for caveat in filter(None, caveats):
            names_by_caveat.setdefault(str(caveat), []).append(run.name)
    return [f"{caveat} ({_format_run_names(names)})" for caveat, names in names_by_caveat.items()]


def list_idle_choices(ranking: Ranking) -> list[str]:
    """Say whether the joules include the clients' idle power."""
    choices = dict.fromkeys(filter(None, (run.summary.idle for run in ranking.runs)))
    return [f"Clients' idle power is {' or '.join(choices)} (energy.idle)."] if choices else []


def list_unmeasured_reasons(ranking: Ranking) -> list[str]:
    runs = [measured for variant in ranking.variants for measured in variant.measurements]
    reasons = [reason for run in runs for reason in (*run.missing, run.idle_reason)]
    reasons += [run.reason for run in runs if not run.missing]
    return list(dict.fromkeys(filter(None, reasons)))


def _format_run_names(names: list[str]) -> str:
    unique_names = dict.fromkeys(names)
    return "; ".join(unique_names) if len(unique_names) <= _MAX_NAME_COUNT else f"{len(names)} runs"
