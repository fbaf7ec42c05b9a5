import numpy as np
import pytest

import wattflower
from wattflower.simulation.devices import DeviceArrays


def build_devices(node_count, **table):
    return DeviceArrays.from_experiment(wattflower.load({"device": table}), node_count)


def test_skiptrain_phones_match_the_published_femnist_round_energy(run_experiment):
    settings = {"data.name": "synthetic", "data.shape": [1, 28, 28], "data.classes": 62}
    settings |= {"model.name": "leaf-cnn", "train.steps": 7, "train.batch-size": 16, "rounds": 1}
    settings |= {"device.name": "skiptrain-phones"}
    ledger = run_experiment("dpsgd", settings, estimate=True).ledger
    mwh = ledger[ledger.activity == "train"].joules / 3.6
    assert list(mwh) == pytest.approx([21.508, 19.708, 8.416, 28.047, 21.508, 19.708])


def test_mix_assigns_presets_and_files_round_robin(tmp_path):
    (path := tmp_path / "pi.toml").write_text("samples-per-second = 10\nwatts = 5")
    devices = build_devices(5, name="mix", of=["phone"], files=[path], counts=[2, 1], charge=0.5)
    assert list(devices.watts) == [2, 2, 5, 2, 2]
    assert list(devices.battery_joules[1:3]) == [16_400, np.inf]
    assert list(build_devices(2, path=path).flops_per_second) == [63_221_760] * 2


def test_unknown_key_or_device_gets_a_suggestion(tmp_path):
    (tmp_path / "pi.toml").write_text("samples-per-second = 10\nwats = 5")
    with pytest.raises(wattflower.InputError, match=r"pi\.toml: wats .* Did you mean 'watts'"):
        build_devices(1, path=tmp_path / "pi.toml")
    with pytest.raises(wattflower.InputError, match="Did you mean 'poco-x3'"):
        build_devices(1, name="mix", of=["poco"])
