import pytest

from wattflower import InputError
from wattflower.config.loading import load_comparison_config
from wattflower.config.sweep import expand_variants


def test_sweep_applies_option_only_to_strategies_that_have_it():
    sweep = {"strategy.name": ["dpsgd", "skiptrain-pl"], "strategy.top": [1, 3]}
    variants = expand_variants(load_comparison_config("demo"), {"strategy.sync-rounds": 1}, sweep)
    assert [variant.values for variant in variants] == [
        {"strategy.name": "dpsgd"},
        {"strategy.name": "skiptrain-pl", "strategy.top": 1},
        {"strategy.name": "skiptrain-pl", "strategy.top": 3},
    ]
    assert variants[2].experiment.strategy.build().sync_rounds == 1


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"strategy.name": ["fl", "cl"], "strategy.top": [1]}, "strategy.top is not a key"),
        ({"strategy.name": ["fedavg", "flw"]}, "Did you mean 'fl'"),
        ({"topology.name": ["ring", "star"]}, "only a gossip strategy"),
        ({"seed": [1, 2]}, "--seeds"),
        ({"energy.scope": ["client", "total"]}, "defines the ranking"),
        ({"rounds": []}, "expected a non-empty list"),
    ],
)
def test_invalid_sweep_is_rejected(sweep, message):
    with pytest.raises(InputError, match=message):
        expand_variants(load_comparison_config("demo"), {}, sweep)


def test_comparison_extends_preset_and_resolves_sweep_paths(tmp_path):
    (tmp_path / "a.csv").touch()
    (tmp_path / "comparison.toml").write_text(
        'extends = "pidugu"\n[strategy]\nname = "skiptrain"\n'
        '[compare]\nseeds = 3\nover = { topology.path = ["a.csv"], rounds = [1, 2] }'
    )
    comparison = load_comparison_config(tmp_path / "comparison.toml")
    assert (comparison.seed_count, comparison.experiment.data.clients) == (3, 100)
    [variant] = expand_variants(comparison, {"rounds": 7}, {})
    assert variant.experiment.topology.dump_table()["path"] == str(tmp_path / "a.csv")
    assert (variant.experiment.rounds, variant.experiment.strategy.name) == (7, "skiptrain")
    assert len(expand_variants(comparison, {}, {"train.epochs": [1, 2, 3]})) == 3
