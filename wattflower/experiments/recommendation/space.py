"""A candidate's search space: the declared ranges, changed by `[recommend.space]` and `--set`."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from typing import Any

from pydantic.fields import FieldInfo

from wattflower.config.component import ComponentConfig
from wattflower.config.experiment import Experiment
from wattflower.config.limits import iterate_constraints
from wattflower.config.loading import flatten_table
from wattflower.config.options import normalize_key
from wattflower.config.overrides import Settings, apply_overrides
from wattflower.config.recommend import RANGE_KEYS
from wattflower.config.search import Search
from wattflower.config.sweep import find_inapplicable_keys
from wattflower.config.train import Train
from wattflower.errors import InputError
from wattflower.experiments.recommendation.encoding import clip_value

type Space = dict[str, Search]

LEARNING_RATE_KEY, OPTIMIZER_KEY = "train.learning-rate", "train.optimizer"
#: The other tables define the problem, so that trials with different values are not comparable.
_TUNABLE_TABLES = ("train", "strategy", "compression", "model", "topology")
CODEC_KEY, BITS_KEY = "compression.name", "compression.model-bits"
COHORT_KEY = "strategy.clients-per-round"
CLIPPING_KEY, ADJUSTMENT_KEY = "train.clip-norm", "train.logit-adjustment"
#: What published FedAvg lacks, and only some candidates and tasks support.
TECHNIQUE_SEARCHES = {
    CODEC_KEY: Search(choices=["none", "8-bit", "top-k"], initial="none"),
    BITS_KEY: Search(choices=[32, 8, 6, 4], initial=6),
    CLIPPING_KEY: Search(choices=[0.0, 1.0], initial=1.0),
    ADJUSTMENT_KEY: Search(choices=[0.0, 1.0], initial=1.0),
}
#: Multiples of its default rate, for any optimizer but SGD.
_RATE_FACTOR_BOUNDS = 0.03, 30


def get_learning_rate_search(train: Train) -> Search:
    """The declared range suits SGD. Adam's steps do not scale with the gradient."""
    if train.optimizer != "sgd":
        rate = Train(optimizer=train.optimizer).learning_rate
        low, high = (float(f"{factor * rate:.2g}") for factor in _RATE_FACTOR_BOUNDS)
        return Search(low, high, log=True, initial=rate)
    constraints = iterate_constraints(Train.model_fields["learning_rate"])
    return next(marker for marker in constraints if isinstance(marker, Search))


def group_space_entries(flat_entries: Mapping[str, Any]) -> dict[str, Any]:
    """Return a value, a list or a range's table for each key of `[recommend.space]`."""
    entries: dict[str, Any] = {}
    for key, value in flatten_table(flat_entries):
        parent, _, leaf = key.rpartition(".")
        if leaf in RANGE_KEYS and "." in parent:
            entries.setdefault(parent, {})[leaf] = value
        else:
            entries[key] = value
    for key in entries:
        if key.partition(".")[0] not in _TUNABLE_TABLES or key == "strategy.name":
            raise InputError(
                f"recommend.space: {key} cannot be searched. Choose an option in one of the tables "
                f"{', '.join(_TUNABLE_TABLES)}."
            )
    return entries


def build_space(
    experiment: Experiment,
    entries: Mapping[str, Any],
    pinned_keys: Collection[str],
    has_codec: bool,
    techniques: Collection[str] = (),
) -> Space:
    """Omit the `entries` that do not apply to `experiment`, and the keys in `pinned_keys`.

    Of `TECHNIQUE_SEARCHES`, only the keys in `techniques` are included.
    """
    configured = dict(flatten_table(experiment.dump_table()))
    fields = _get_fields(experiment, "train") | _get_fields(experiment, "strategy")
    if has_codec and "compression.name" in pinned_keys:
        fields |= _get_fields(experiment, "compression")
    space = {
        key: _adapt_search(
            _match_field_type(marker, field), key, configured.get(key), field.default
        )
        for key, field in fields.items()
        for marker in iterate_constraints(field)
        if isinstance(marker, Search)
    }
    rate_search, rate = get_learning_rate_search(experiment.train), experiment.train.learning_rate
    if OPTIMIZER_KEY in entries and OPTIMIZER_KEY not in pinned_keys:
        rate_search = _combine_rate_searches(experiment, entries[OPTIMIZER_KEY])
    space[LEARNING_RATE_KEY] = _adapt_search(rate_search, LEARNING_RATE_KEY, rate, rate)
    for key in techniques:
        search, default = TECHNIQUE_SEARCHES[key], "none" if key == CODEC_KEY else None
        if key == BITS_KEY and "model_bits" not in experiment.compression.model_fields_set:
            default = configured.get(key)
        if key == CODEC_KEY and BITS_KEY not in techniques:  # Otherwise that key compresses.
            search = replace(search, initial="8-bit")
        space[key] = _adapt_search(search, key, configured.get(key), default)
    if "train.epochs" in entries or "train.epochs" in pinned_keys:
        del space["train.steps"]
    space = {key: search for key, search in space.items() if key not in pinned_keys}
    for key in sorted(entries, key=lambda key: not key.endswith(".name")):
        is_applicable = has_codec or not key.startswith("compression.")
        if key not in pinned_keys and (
            key in techniques if key in TECHNIQUE_SEARCHES else is_applicable
        ):
            space |= _apply_entry(experiment, space, key, entries[key])
    return space


def select_applicable(experiment: Experiment, settings: Settings) -> dict[str, Any]:
    """Drop the options of components that `settings` does not select."""
    inapplicable_keys = find_inapplicable_keys(experiment, settings)
    return {key: value for key, value in settings.items() if key not in inapplicable_keys}


def _combine_rate_searches(experiment: Experiment, optimizer_entry: Any) -> Search:
    """Span the rates of all searched optimizers, and start at that of the first trial's."""
    optimizers = _apply_entry(experiment, {}, OPTIMIZER_KEY, optimizer_entry)[OPTIMIZER_KEY]
    searches = {
        name: get_learning_rate_search(apply_overrides(experiment, {OPTIMIZER_KEY: name}).train)
        for name in optimizers.choices
    }
    bounds = [bound for search in searches.values() for bound in search.bounds]
    first = searches[clip_value(optimizers, experiment.train.optimizer)]
    return replace(first, min=min(bounds), max=max(bounds))


def _get_fields(experiment: Experiment, table: str) -> dict[str, FieldInfo]:
    config = getattr(experiment, table)
    fields = dict(type(config).model_fields)
    if isinstance(config, ComponentConfig):
        fields |= config.registry.get_options_class(config.name).model_fields
    return {f"{table}.{normalize_key(name)}": field for name, field in fields.items()}


def _match_field_type(search: Search, field: FieldInfo) -> Search:
    """The type of the bounds determines the type of the samples, so 0 to 1 may need floats."""
    if search.choices or not any(node is float for node in iterate_constraints(field)):
        return search
    return replace(search, min=float(search.bounds[0]), max=float(search.bounds[1]))


def _adapt_search(search: Search, key: str, value: Any, default: Any) -> Search:
    """Widen `search` to the configured `value`, and start there if it is not the `default`.

    A training key keeps its initial value, because the second trial uses the configured one.
    """
    if value is None or (search.log and value <= 0):
        return search
    if value != default and not key.startswith("train."):
        search = replace(search, initial=None)
    if search.choices:
        return replace(search, choices=list(dict.fromkeys([*search.choices, value])))
    return replace(search, min=min(*search.bounds, value), max=max(*search.bounds, value))


def _apply_entry(experiment: Experiment, space: Space, key: str, entry: Any) -> Space:
    """Return the validated search for `key`, or {} if no component of `space` has that key."""
    table = key.partition(".")[0]
    name_key = f"{table}.name"
    selections = (
        [{name_key: name} for name in space[name_key].choices] if name_key in space else [{}]
    )
    selections = [s for s in selections if key in select_applicable(experiment, s | {key: None})]
    if not selections:
        return {}
    try:
        search = _parse_entry(entry, space.get(key))
        for value in search.choices or search.bounds:
            sample = apply_overrides(experiment, selections[0] | {key: value})
    except (ValueError, InputError) as error:
        raise InputError(f"recommend.space.{key}: {str(error).rstrip('.')}.") from None
    field = _get_fields(sample, table).get(key)
    return {key: _match_field_type(search, field) if field else search}


def _parse_entry(entry: Any, declared: Search | None) -> Search:
    if isinstance(entry, dict):
        if not all(isinstance(value, int | float) for value in entry.values()):
            raise ValueError("min and max should be numbers, and log should be true or false")
        defaults: dict[str, Any] = asdict(declared) | {"choices": ()} if declared else {}
        if entry.get("min", 1) <= 0:
            defaults["log"] = False
        return Search(**defaults | entry)
    choices = entry if isinstance(entry, list) else [entry]
    if not all(isinstance(value, int | float | str) for value in choices):
        raise ValueError("each choice should be a number, a string, or true or false")
    return Search(choices=choices)
