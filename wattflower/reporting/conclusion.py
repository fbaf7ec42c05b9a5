"""The conclusion of a report. It names a winner only if the difference is significant."""

from itertools import accumulate

from wattflower.config.experiment import TARGET_KEYS
from wattflower.errors import escape_text
from wattflower.reporting import significance
from wattflower.reporting.comparability import find_differing_keys, is_evaluated
from wattflower.reporting.formatting import format_target, join_items
from wattflower.reporting.ranking import Ranking, Variants
from wattflower.reporting.result import Result
from wattflower.reporting.significance import Loss, compute_log_joules, is_significantly_better
from wattflower.reporting.variant import VariantResults

type Conclusion = list[str]  # The headline, followed by remarks.

_MAX_NAME_LIST_LENGTH = 50
_MAX_GROUP_CONCLUSIONS = 4
_MAX_SCENARIO_CONCLUSIONS = 24


def format_conclusion(ranking: Ranking) -> str:
    return escape_text(" ".join(build_conclusion(ranking)))


def build_conclusion(ranking: Ranking) -> Conclusion:
    variants, run_count = ranking.variants, len(ranking.runs)
    has_groups = len(ranking.groups) > 1
    sentences = _describe_groups(ranking) if has_groups else _describe_group(ranking, variants)
    sentences += _describe_uploads(ranking)
    if variants[0].is_finished and (unfinished := [v for v in variants if not v.is_finished]):
        sentences.append(f"Not ranked, because a run did not finish: {_join_names(unfinished)}.")
    if not ranking.has_common_objective:
        sentences.append("These runs differ in their targets or scopes, so no target is reported.")
    if ranking.pending_count:
        planned_count = run_count + ranking.pending_count
        sentences.append(f"This is provisional: {run_count} of {planned_count} runs have ended.")
    return sentences


def _describe_uploads(ranking: Ranking) -> Conclusion:
    """Name each group's first variant if it uploads raw data, and the first one that does not."""
    groups = [group for group in ranking.groups if group[1:] and group[0].runs[0].uploads_raw_data]
    if not groups:
        return []
    verb = "upload" if groups[1:] else "uploads"
    sentence = f"{_join_names([group[0] for group in groups])} {verb} the clients' raw data"
    candidates = (v for v in groups[0] if v.is_finished and v.is_trained and not ranking.groups[1:])
    if not (local := next((v for v in candidates if not v.runs[0].uploads_raw_data), None)):
        return [f"{sentence}."]
    cost = ranking.average_target_joules(local)
    outcome = (
        f", with {cost}" if cost else ", without reaching the target" if ranking.target else ""
    )
    return [f"{sentence}; among the variants that do not, {local.name} ranks first{outcome}."]


def _describe_groups(ranking: Ranking) -> Conclusion:
    groups, has_common_data = ranking.groups, ranking.data_group_count == 1
    headline = f"Each of {len(groups)} scenarios is ranked separately."
    sentences = [headline] if has_common_data else _describe_data_groups(ranking)
    max_count = _MAX_SCENARIO_CONCLUSIONS if has_common_data else _MAX_GROUP_CONCLUSIONS
    if len(groups) > max_count:
        return sentences
    conclusions = [_describe_group(ranking, group) for group in groups]
    # A remark that applies to every group, such as that on the seeds, is made once.
    remarks = [remark for remark in conclusions[0][1:] if all(remark in c for c in conclusions)]
    for group, conclusion in zip(groups, conclusions, strict=True):
        data_label = next((f"on {v.data_label}" for v in group if v.data_label), "")
        scenario = group[0].scenario and f"with {group[0].scenario}"
        prefix = " ".join(filter(None, [data_label, scenario]))
        text = " ".join(sentence for sentence in conclusion if sentence not in remarks)
        sentences.append(f"{prefix[:1].upper()}{prefix[1:]}: {text}")
    return sentences + remarks


def _describe_data_groups(ranking: Ranking) -> Conclusion:
    groups, runs = ranking.groups, list(filter(is_evaluated, ranking.runs))
    keys = find_differing_keys(runs)
    if not set.intersection(*({run.summary.seed for v in g for run in v.runs} for g in groups)):
        keys.append("seed")
    if not keys or len({run.summary.source_checksum for run in runs} - {None}) > 1:
        keys = [*(key for key in keys if key != "data.path"), "the contents of the data"]
    return [
        f"No overall ranking: the variants were evaluated on {ranking.data_group_count} different "
        "sets of validation and test samples.",
        f"The runs differ in {', '.join(keys)}.",
    ]


def _describe_group(ranking: Ranking, group: Variants) -> Conclusion:
    best, metric = group[0], ranking.metric
    target = f"{format_target(ranking.target or 0, metric.unit)} validation {metric.label}"
    energy = f"{ranking.average_run_joules(best)} (modelled {ranking.scope_label})"
    if not best.is_finished:
        return [f"{'The run' if len(ranking.runs) == 1 else 'Runs'} did not finish."]
    if not best.is_trained:
        return [f"{best.name} spent {energy} and never trained its model."]
    if ranking.is_estimate:
        return [
            *_describe_estimates(ranking, group, energy),
            f"Nothing was trained: {metric.label} is unknown.",
        ]
    if not best.test_value:
        return [f"{best.name} spent {energy}.", "Nothing was evaluated."]
    if best in ranking.trivial_targets:
        key = next((k for k in TARGET_KEYS[1:] if k in best.runs[0].config), "evaluate.target")
        value = format_target(ranking.trivial_targets[best], metric.unit)
        bound, direction = ("up to", "higher") if metric.is_maximized else ("as low as", "lower")
        return [
            f"No winner: a constant prediction meets the target of {target}.",
            f"Its {metric.label} is {bound} {value}: set {key} {direction}.",
        ]
    if ranking.average_target_joules(best):
        return _describe_target_costs(ranking, group, target)
    sentences = _describe_final_values(ranking, group, energy)
    if ranking.target:
        subject = f"{best.name} did not reach" if len(group) == 1 else "No variant reached"
        sentences.insert(0, f"{subject} {target}{' in every seed' if len(best.runs) > 1 else ''}.")
    elif ranking.has_common_objective:
        sentences.append(
            f"Set evaluate.target to report the energy needed to reach a given {metric.label}."
        )
    return sentences


def _describe_estimates(ranking: Ranking, group: Variants, energy: str) -> Conclusion:
    best, *competitors = group
    if not competitors:
        return [f"{best.name} would spend {energy}."]
    qualifier = "" if all(v.is_trained for v in competitors) else " of those that train"
    joules = f"modelled {ranking.scope_label}{qualifier}: {ranking.average_run_joules(best)}"
    return _describe_significance(
        best,
        [v for v in competitors if v.is_finished and v.is_trained],
        lambda run: compute_log_joules(ranking.get_run_joules(run.summary)),
        f"would spend the fewest {joules}",
    )


def _describe_target_costs(ranking: Ranking, group: Variants, target: str) -> Conclusion:
    def compute_loss(run: Result) -> float:
        """For a run that missed the target, use its whole energy, which is a lower bound."""
        reached = run.summary.reached
        joules = reached.joules if reached else ranking.get_run_joules(run.summary)
        return compute_log_joules(joules)

    best, *competitors = group
    costs = {variant: ranking.average_target_joules(variant) for variant in group}
    cost, scope = costs[best], f"modelled {ranking.scope_label}"
    statement = f"{best.name} reached {target} with {cost} ({scope})"
    if not competitors:
        value = best.average_at_target(lambda reached: reached.value, ranking.metric.unit)
        remark = f"Test {ranking.metric.label} in that round was {value or 'undefined'}."
        return [f"{statement}.", remark]
    if undecided := [v for v in competitors if v in ranking.undecided]:
        return _describe_undecided(ranking, undecided, statement)
    tested = [v for v in competitors if v.is_finished and v.target_records]
    claim = f"reached {target} with the fewest {scope}: {cost}"
    sentences = _describe_significance(best, tested, compute_loss, claim)
    worse = next((v for v in tested if is_significantly_better(best, v, compute_loss)), None)
    if cost and cost.value and worse and (worse_cost := costs[worse]):
        ratio = float(f"{worse_cost.value / cost.value:.3g}")
        sentences.append(f"{worse.name} needed {ratio:,.15g} times as much.")
    if missed := [v for v in competitors if v.test_value and not costs[v]]:
        sentences.append(f"Missed the target in at least one seed: {_join_names(missed)}.")
    return sentences


def _describe_undecided(ranking: Ranking, undecided: Variants, statement: str) -> Conclusion:
    limits = sorted({limit for variant in undecided for limit in ranking.undecided[variant]})
    causes = " or ".join(limit if " " in limit else f"the {limit} limit" for limit in limits)
    sentences = [
        f"Undecided: {statement}, but {causes} stopped {_join_names(undecided)} at a lower energy"
        f"{' in at least one seed' if ranking.has_multiple_seeds else ''}."
    ]
    if not all(variant.is_finished for variant in undecided):
        sentences.append("Resume the unfinished runs.")
    if any(variant.is_finished for variant in undecided):
        sentences.append(
            "To decide, raise or remove the limit."
            if any(map(ranking.average_target_joules, ranking.variants))
            else "To decide, set stop.joules, and raise rounds until stop.joules ends every run."
        )
    return sentences


def _describe_final_values(ranking: Ranking, group: Variants, energy: str) -> Conclusion:
    best, *competitors = group
    tested, value = [v for v in competitors if v.validation_value], best.validation_value
    metric, label = ranking.metric, ranking.metric.label
    extreme, relation = ("highest", "above") if metric.is_maximized else ("lowest", "below")
    statement = f"{best.name} ended at {best.test_value} test {label} with {energy}."
    caveat = f"is not significantly {relation} a constant prediction's {best.constant_value}."
    if tested and not significance.is_significantly_better_than_constant(best):
        return [f"No winner: the {extreme} validation {label}, {value} for {best.name}, {caveat}"]
    if not best.is_better_than_constant:
        return [statement, f"Its validation {label} of {value} {caveat}"]
    if undecided := [v for v in competitors if v in ranking.undecided]:
        statement = f"{best.name} ended at {value} validation {label} with {energy}"
        return _describe_undecided(ranking, undecided, statement)
    if not tested:
        return [statement]
    claim = f"had the {extreme} final validation {label}: {value} with {energy}"
    sentences = _describe_significance(
        best, tested, lambda run: -metric.sign * (run.validation_value or 0), claim
    )
    return [*sentences, f"The test {label} of {best.name} was {best.test_value}."]


def _describe_significance(
    best: VariantResults, competitors: Variants, loss: Loss, claim: str
) -> Conclusion:
    """State `claim` about `best`, qualified by a paired test of `loss` against `competitors`."""
    if (seed_count := len(best.runs)) < (min_count := significance.MIN_SEED_COUNT):
        tied = [v for v in competitors if significance.is_tied(best, v, loss)]
        seeds = "one seed" if seed_count == 1 else "two seeds"
        return [
            f"In {seeds}, {_join_names([best, *tied])} {claim}.",
            f"{seeds.capitalize()} cannot establish a winner: use --seeds {min_count} or more.",
        ]
    if similar := [v for v in competitors if not is_significantly_better(best, v, loss)]:
        return [
            f"No clear winner: on average {best.name} {claim}, but over {seed_count} seeds it is "
            f"not significantly better than {_join_names(similar)}."
        ]
    return [f"Over {seed_count} seeds, {best.name} {claim}."]


def _join_names(variants: Variants) -> str:
    """Join the first name and those that fit in `_MAX_NAME_LIST_LENGTH`, and count the rest."""
    names = [variant.name for variant in variants]
    count = max(1, sum(length <= _MAX_NAME_LIST_LENGTH for length in accumulate(map(len, names))))
    if omitted_count := len(names) - count:
        names[count:] = [f"{omitted_count} {'others' if omitted_count > 1 else 'other'}"]
    return join_items(names)
