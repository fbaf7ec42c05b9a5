import pytest

from wattflower import InputError, Search, load
from wattflower.config.loading import load_comparison_config
from wattflower.experiments.recommendation.candidates import create_candidates
from wattflower.experiments.recommendation.encoding import decode_value, encode_value
from wattflower.experiments.recommendation.pruning import SAMPLE_LIMIT_REASON
from wattflower.experiments.recommendation.runner import create_trial
from wattflower.experiments.recommendation.sampler import list_initial_settings, propose_settings
from wattflower.experiments.recommendation.space import COHORT_KEY

TRAIN_KEYS = {"train.steps", "train.batch-size", "train.learning-rate"}
PLUGIN_SOURCE = """
from typing import Annotated
class Mine(ServerStrategy):
    decay: Annotated[float, Search(0, 1)] = 0
    mode: Annotated[str, Search(choices=["a", "b"])] | None = None
    other: int = 1
"""


def get_spaces(table, settings=None, **recommend):
    config = load_comparison_config(table | {"recommend": recommend})
    candidates = create_candidates(config.experiment, settings or {}, config.recommend)
    return {candidate.name: candidate.space for candidate in candidates}


def test_codecs_are_searched_only_where_models_are_sent_to_fixed_partners():
    keys = {name: space.keys() - TRAIN_KEYS for name, space in get_spaces({}).items()}
    local, bits = {"train.clip-norm", "train.logit-adjustment"}, "compression.model-bits"
    assert keys == {
        "flw": {"strategy.clients-per-round", "compression.name", bits, *local},
        "cl": {"strategy.clients-per-round"},
        "relay": {"strategy.averaging", bits, *local},
        "skiptrain": {"strategy.train-rounds", "strategy.sync-rounds", "compression.name", *local},
    }


def test_plain_baseline_has_only_the_published_keys():
    spaces = get_spaces({}, plain_baseline=True, strategies=["flw", "fl"])
    assert spaces["flw"].keys() - TRAIN_KEYS == {"strategy.clients-per-round"}
    assert "compression.model-bits" in spaces["fl"]


def test_configured_plugin_is_a_candidate_with_its_declared_space(write_plugin):
    space = get_spaces({"strategy": {"name": write_plugin("Mine", PLUGIN_SOURCE)}})["Mine"]
    assert decode_value(space["strategy.decay"], 0.25) == 0.25
    assert space["strategy.mode"] == Search(choices=["a", "b"])
    assert space.keys() > TRAIN_KEYS
    assert "strategy.other" not in space


def test_configured_value_widens_range():
    space = get_spaces({"train": {"learning-rate": 1e-4}})["flw"]
    assert space["train.learning-rate"].bounds == (1e-4, 1)


@pytest.mark.parametrize(
    ("optimizer", "expected"), [("adamw", (3e-5, 0.03)), ("torch.optim:Adadelta", (0.03, 30))]
)
def test_rate_range_surrounds_the_default_of_the_optimizer(optimizer, expected):
    space = get_spaces({"train": {"optimizer": optimizer}})["flw"]
    assert space["train.learning-rate"].bounds == expected


def test_first_trials_use_initial_and_configured_values_and_then_move_one_key():
    config = load_comparison_config({"train": {"steps": 8}, "compression": {"name": "top-k"}})
    pinned = {"compression.model-bits": 32}
    candidate, history = create_candidates(config.experiment, pinned, config.recommend)[0], []
    initial = list_initial_settings(candidate, {"train.steps": 40}, 99)
    for index, joules in enumerate([5, 4, 9, 3, 9, 9]):
        settings = propose_settings(candidate, initial, history, [])
        trial = create_trial(candidate, "search", index, settings)
        history.append(trial.model_copy(update={"status": "reached", "joules": joules}))
    assert [list(trial.settings.values())[:5] for trial in history] == [
        [40, 32, 0.1, 2, "top-k"],
        [8, 32, 0.01, 2, "top-k"],
        [8, 32, 0.003, 2, "top-k"],
        [8, 32, 0.01, 1, "top-k"],
        [8, 64, 0.01, 1, "top-k"],  # The first trial had more steps, and a higher rate.
        [3, 32, 0.01, 1, "top-k"],  # 8 / (128 / 2) ** 0.25
    ]


def test_trial_that_led_at_its_sample_limit_runs_again_once():
    config = load_comparison_config({})
    candidate = create_candidates(config.experiment, {}, config.recommend)[0]
    initial, history = list_initial_settings(candidate, {}, 99), []
    # The second trial runs longer and gets further, but needs 20 J for what the first had at 10 J.
    for index, curve in enumerate([[(10, 0.4)], [(10, 0.2), (20, 0.4), (30, 0.45)]]):
        settings = propose_settings(candidate, initial, history, [])
        outcome = {"reason": SAMPLE_LIMIT_REASON, "curve": curve, "joules": curve[-1][0]}
        trial = create_trial(candidate, "search", index, settings)
        history.append(trial.model_copy(update={"status": "stopped", **outcome}))
    first = history[0].settings
    assert propose_settings(candidate, initial, history, []) == first
    assert propose_settings(candidate, initial, history, [first]) != first


def test_default_training_settings_get_no_trial_of_their_own():
    config = load_comparison_config({})
    candidate = create_candidates(config.experiment, {}, config.recommend)[0]
    assert len(list_initial_settings(candidate, {}, 99)) == 1


@pytest.mark.parametrize(("pinned", "expected"), [({}, [16, 2]), ({COHORT_KEY: 3}, [None])])
def test_cloud_training_starts_with_the_largest_cohort(pinned, expected):
    config = load_comparison_config({})
    candidate = create_candidates(config.experiment, pinned, config.recommend)[1]
    initial = list_initial_settings(candidate, {}, 99)
    assert (candidate.name, [settings.get(COHORT_KEY) for settings in initial]) == ("cl", expected)


def test_keys_can_be_narrowed_pinned_and_added():
    entries = {
        "train": {
            "learning-rate": {"max": 0.2},
            "epochs": [1, 2],
            "momentum": {"min": 0, "max": 0.9},
        },
        "strategy.travellers": 1,
        "compression.share": [0.05, 0.2],
    }
    spaces = get_spaces({}, {"train.batch-size": 20}, space=entries)
    relay = spaces["relay"]
    assert (relay["train.learning-rate"].bounds, relay["train.learning-rate"].log) == (
        (0.003, 0.2),
        True,
    )
    assert (relay["train.epochs"].choices, relay["train.momentum"].bounds) == ((1, 2), (0, 0.9))
    assert relay["strategy.travellers"].is_pinned
    assert not relay.keys() & {"train.steps", "train.batch-size", "compression.share"}
    assert spaces["flw"]["compression.share"].choices == (0.05, 0.2)
    assert "strategy.travellers" not in spaces["flw"]


def test_child_config_replaces_entries_of_its_parent(tmp_path):
    (tmp_path / "parent.toml").write_text(
        "[recommend]\ntrials = 5\n[recommend.space.train]\nsteps.max = 4\nbatch-size = 8"
    )
    table = {"extends": "parent.toml", "recommend": {"space": {"train": {"steps": [3]}}}}
    options = load_comparison_config(table, tmp_path).recommend
    assert (options.trials, options.space) == (5, {"train.batch-size": 8, "train.steps": [3]})


@pytest.mark.parametrize(
    ("entries", "pattern"),
    [
        ({"data.clients": [4, 8]}, "data.clients cannot be searched"),
        ({"train.step": [4]}, "Did you mean 'train.steps'"),
        ({"strategy.top": [1, 2]}, "strategy.top is not a key of any candidate"),
        ({"train.steps": []}, "non-empty list"),
        ({"train.steps": [0, 4]}, "0 should be greater than 0"),
        ({"train.steps": {"min": 500}}, "min 500 exceeds max 128"),
        ({"train.steps": {"min": "a"}}, "should be numbers"),
        ({"train.momentum": {"max": 0.9}}, "needs both min and max"),
        ({"train.momentum": {"min": 0, "max": 0.9, "log": True}}, "should be positive"),
    ],
)
def test_invalid_entry_is_rejected(entries, pattern):
    with pytest.raises(InputError, match=pattern):
        get_spaces({}, space=entries)


@pytest.mark.parametrize(
    ("search", "value", "fraction"),
    [
        (Search(1, 16, log=True), 2, 0.25),
        (Search(0.01, 1.0, log=True), 0.1, 0.5),
        (Search(0, 4), 3, 0.75),
        (Search(choices=["a", "b", "c"]), "c", 1),
    ],
)
def test_values_map_to_unit_interval_and_back(search, value, fraction):
    assert encode_value(search, value) == pytest.approx(fraction)
    assert decode_value(search, fraction) == value


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("adam", Search(3e-5, 0.03, log=True, initial=0.001)),
        (["sgd", "adamw"], Search(3e-5, 1, log=True, initial=0.1)),
    ],
)
def test_learning_rate_follows_a_searched_optimizer(entry, expected):
    space = get_spaces({}, strategies=["flw"], space={"train.optimizer": entry})["flw"]
    assert space["train.learning-rate"] == expected


def test_stored_candidate_keeps_the_defaults_of_a_searched_optimizer():
    config = load_comparison_config({"recommend": {"space": {"train.optimizer": ["sgd", "adamw"]}}})
    candidate = create_candidates(config.experiment, {}, config.recommend)[0]
    assert load(candidate.dump_config(), {"train.optimizer": "adamw"}).train.weight_decay == 0.01


def test_gossip_with_fixed_model_bits_searches_no_codec():
    spaces = get_spaces({}, {"compression.model-bits": 8})
    assert [name for name, space in spaces.items() if "compression.name" in space] == ["flw"]


def test_configured_clipping_choices_also_apply_to_the_cloud():
    spaces = get_spaces({}, space={"train.clip-norm": [0.5, 2.0]})
    assert spaces["cl"]["train.clip-norm"].choices == spaces["flw"]["train.clip-norm"].choices


@pytest.mark.parametrize(("has_broadcast", "cloud_bits"), [(False, 32), (True, 4)])
def test_model_bits_apply_only_to_candidates_that_send_models(has_broadcast, cloud_bits):
    config = load_comparison_config({"stop": {"server-broadcast": has_broadcast}})
    settings = {"compression.model-bits": 4}
    candidates = create_candidates(config.experiment, settings, config.recommend)
    bits = {candidate.name: candidate.experiment.model_bits for candidate in candidates}
    assert bits == {"flw": 4, "cl": cloud_bits, "relay": 4, "skiptrain": 4}
