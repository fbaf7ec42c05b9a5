"""The sentences with which a recommendation opens. Algorithms have their full names."""

from collections.abc import Iterable, Iterator

from wattflower.reporting.formatting import (
    format_quantity,
    format_settings,
    format_target,
    join_items,
)
from wattflower.reporting.recommendation_report import savings
from wattflower.reporting.significance import MIN_SEED_COUNT
from wattflower.storage.recommendation import Candidate, Choice, RecommendationRecord, Target

_SCOPE_DESCRIPTIONS = {
    "compute": "the computation of the clients and the cloud",
    "client": "the clients' computation and radios",
    "total": "the clients, the core network and the cloud",
}


def build_conclusion(record: RecommendationRecord) -> list[str]:
    """Return the headline, followed by remarks."""
    return [_format_headline(record), *_list_remarks(record), *_describe_work_limit(record)]


def _format_headline(record: RecommendationRecord) -> str:
    metric = record.target.get_metric()
    value = format_target(record.target.value, metric.unit)
    target = f"{value} {metric.label}" if metric.unit else f"{metric.label} {value}"
    condition = " within the constraints" if record.constraints else ""
    if not (winner := record.winner):
        return f"No recommendation: no candidate reached {target} in every seed{condition}."
    name, joules = winner.full_name, format_quantity(winner.joules or 0, "J")
    if record.ties and len(record.seeds) >= MIN_SEED_COUNT:
        names = join_full_names(record, [winner.strategy, *record.ties], "or")
        return (
            f"Use {names}: they tie for the least modelled energy to reach {target}{condition}, "
            f"and the first averages {joules}."
        )
    if all(c.rejection and not c.work_limited_trials for c in record.candidates[1:]):
        qualifier = "it is the only candidate that" if record.candidates[1:] else "it"
        return f"Use {name}: {qualifier} reaches {target}{condition}, with a modelled {joules}."
    return (
        f"{'Provisionally, use' if record.ties else 'Use'} {name}: it reaches {target}{condition} "
        f"with the least modelled energy, {joules}."
    )


def _list_remarks(record: RecommendationRecord) -> list[str]:
    if not (winner := record.winner):
        return ["Relax evaluate.target, raise --trials or rounds, or remove a constraint."]
    remarks = list(_describe_savings(record, winner))
    if record.ties and (count := len(record.seeds)) < MIN_SEED_COUNT:
        remarks.append(
            f"With {'one seed' if count == 1 else 'two seeds'}, it counts as a tie with "
            f"{join_full_names(record, record.ties)}: use --seeds {MIN_SEED_COUNT} or more."
        )
    return [*remarks, _describe_data(record, winner)]


def build_facts(record: RecommendationRecord, assumptions: Iterable[str]) -> dict[str, str]:
    """Return, by label, what a reader needs to know before acting on the headline."""
    facts = {}
    if winner := record.winner:
        facts["Settings"] = format_settings(winner.settings) or "No key was tuned"
        facts["Settings"] += "."
    facts["Target"] = _describe_target(record)
    facts["Energy"] = f"Modelled, not measured, for {_SCOPE_DESCRIPTIONS[record.scope]}"
    # This assumption names the device, the network and the choice of `energy.idle`.
    world = next((line for line in assumptions if line.startswith("World: ")), None)
    facts["Energy"] += world.replace("World:", ", with", 1) if world else "."
    if record.constraints:
        facts["Constraints"] = f"{format_settings(record.constraints)}."
    return facts


def build_choices(record: RecommendationRecord) -> dict[str, str]:
    """Return the best candidate by requirement. Constraints have already made that choice."""
    if record.constraints or not record.winner:
        return {}
    choices = {
        "Best overall": Choice(strategy=record.winner.strategy, ties=record.ties),
        "Best that keeps data local": record.best_local,
        "Best with no server": record.best_serverless,
    }
    return {label: _describe_choice(record, choice) for label, choice in choices.items()}


def list_rejections(record: RecommendationRecord) -> list[str]:
    return [f"Rejected: {c.full_name}. {c.rejection}" for c in record.candidates if c.rejection]


def join_full_names(
    record: RecommendationRecord, strategies: Iterable[str], conjunction: str = "and"
) -> str:
    return join_items([_get_candidate(record, name).full_name for name in strategies], conjunction)


def describe_derivation(target: Target) -> str:
    reached = target.get_metric().format_value(target.centralized_value or 0)
    seeds = f", on the worst of {target.seed_count} seeds" if target.seed_count > 1 else ""
    text = f"It was derived from the {reached} of a short centralized run{seeds}."
    if target.trivial_seed_count:
        text += (
            f" On {target.trivial_seed_count} of them, a prediction that ignores the inputs meets "
            "it too: raise data.validation-fraction, or choose another evaluate.metric."
        )
    return text


def _get_candidate(record: RecommendationRecord, strategy: str) -> Candidate:
    return next(candidate for candidate in record.candidates if candidate.strategy == strategy)


def _describe_savings(record: RecommendationRecord, winner: Candidate) -> Iterator[str]:
    name, subject = record.untuned_fedavg.full_name, " in energy"
    for heading, baseline in savings.get_baselines(record).items():
        if change := savings.compare_cost(winner.joules or 0, baseline, "joules").change:
            is_tie = baseline is record.tuned_fedavg and baseline.strategy in record.ties
            qualifier = ", which is not significant" if is_tie else ""
            yield f"Against {heading.split()[0].lower()} {name}, it {change}{subject}{qualifier}."
            name, subject = "FedAvg", ""


def _describe_work_limit(record: RecommendationRecord) -> Iterator[str]:
    candidates = {c.strategy: c for c in (*record.candidates, record.tuned_fedavg)}.values()
    if names := [c.full_name for c in candidates if c.work_limited_trials]:
        yield (
            f"Tuning was limited for {join_items(names, 'and')}: some trials were far behind, and "
            "slow to simulate. To let them run longer, raise recommend.prune-ratio."
        )


def _describe_data(record: RecommendationRecord, winner: Candidate) -> str:
    if not winner.keeps_data_local:
        text = "Raw data leave the devices: they are uploaded to the cloud."
    elif winner.needs_server:
        text = "Raw data stay on the devices. Only models are sent, to and from a server."
    else:
        text = "Raw data stay on the devices. Only models are sent, between devices with no server."
    is_local = winner.keeps_data_local
    if others := [n for n in record.ties if _get_candidate(record, n).keeps_data_local != is_local]:
        verb = "are uploaded" if is_local else "stay on the devices"
        text += f" With {join_full_names(record, others, 'or')}, they {verb}."
    return text


def _describe_target(record: RecommendationRecord) -> str:
    target, metric = record.target, record.target.get_metric()
    text = f"The target of {format_target(target.value, metric.unit)} applies to validation data."
    if target.centralized_value is not None:
        text += f" {describe_derivation(target)} To change the target, set evaluate.target."
    if record.winner and (test := savings.get_interval(record.winner, "test_value")):
        text += f" Test {metric.label} was {format_quantity(test.mean, metric.unit, test.margin)}."
    return text


def _describe_choice(record: RecommendationRecord, choice: Choice | None) -> str:
    if not choice:
        return "No such candidate reached the target."
    candidate = _get_candidate(record, choice.strategy)
    ties = f", in a tie with {join_full_names(record, choice.ties)}" if choice.ties else ""
    return f"{candidate.full_name}, {format_quantity(candidate.joules or 0, 'J')}{ties}."
