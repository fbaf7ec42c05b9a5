import tomllib

from wattflower import load
from wattflower.config.loading import format_toml
from wattflower.config.overrides import parse_settings, parse_sweep, split_settings


def load_with(*assignments, config="demo"):
    return load(config, parse_settings(assignments))


def test_unquoted_values_are_parsed():
    assignments = [
        "a=3",
        "b=1e-2",
        "c=true",
        "d=cl",
        "e=[1, 2]",
        "f=x=y.npz",
        "g=2024-01-01",
        "H_i=",
    ]
    values = [3, 0.01, True, "cl", [1, 2], "x=y.npz", "2024-01-01", None]
    assert parse_settings(assignments) == dict(zip([*"abcdefg", "h-i"], values, strict=True))
    assert parse_sweep(["a=[1,8,8],[3,4,4]", "b=fl, cl"]) == {
        "a": [[1, 8, 8], [3, 4, 4]],
        "b": ["fl", "cl"],
    }


def test_swapping_strategy_drops_inapplicable_options():
    experiment = load("pidugu", {"strategy.train-rounds": 4})
    assert load_with("strategy.name=skiptrain", config=experiment).strategy.dump_table() == {
        "name": "skiptrain",
        "train-rounds": 4,
        "sync-rounds": 2,
    }
    assert load_with("strategy.name=FedAvg", config=experiment).strategy.dump_table() == {
        "name": "flw",
        "clients-per-round": 5,
        "selection": "random",
    }


def test_swapping_network_replaces_defaults_and_keeps_overrides():
    resolved = tomllib.loads(format_toml(load_with("network.receive-watts=9")))
    network = load_with("network.name=lte", config=resolved).network.build()
    assert (network.send_watts, network.receive_watts) == (2.2, 9)


def test_mutually_exclusive_keys_unset_each_other():
    train = load_with("train.steps=7").train
    assert (train.epochs, train.steps) == (None, 7)
    by_path = load_with("data.path=a.npz")
    assert by_path.data.name == "file"
    assert "path" not in load_with("data.name=digits", config=by_path).data.dump_table()


def test_empty_value_restores_default():
    assert load_with("rounds=", "evaluate.target=", "data.zipf=").max_rounds == 100
    assert load_with("evaluate.target=").evaluate.target is None
    assert load_with("train.steps=", "topology.path=") == load()
    assert load_with("data.path=", config=load_with("data.path=a.npz")) == load()


def test_split_settings_preserves_spaces_and_quotes():
    text = " data.path=/home/o'brien/my data.npz  device.of=['phone', 'poco-x3'] rounds=2"
    assert parse_settings(split_settings(text)) == {
        "data.path": "/home/o'brien/my data.npz",
        "device.of": ["phone", "poco-x3"],
        "rounds": 2,
    }
