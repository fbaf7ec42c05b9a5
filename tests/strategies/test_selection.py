import pytest


@pytest.mark.parametrize(
    ("name", "device_config"), [("flw", "watts = 40"), ("cl", "watts = 1\nbattery-joules = 50")]
)
def test_energy_selection_avoids_inefficient_and_drained_devices(
    run_experiment, tmp_path, name, device_config
):
    (tmp_path / "0.toml").write_text("samples-per-second = 1\nwatts = 1\nbattery-joules = 9000")
    (tmp_path / "1.toml").write_text(f"samples-per-second = 1\n{device_config}")
    devices = {"device.name": "mix", "device.files": [tmp_path / "0.toml", tmp_path / "1.toml"]}

    def compute_odd_node_fraction(selection):
        settings = {"strategy.selection": selection, "data.clients": 100, "rounds": 6}
        ledger = run_experiment(name, devices | settings).ledger
        return (ledger.query("activity == 'send'").node % 2).mean()

    assert compute_odd_node_fraction("energy") < 0.15 < 0.3 < compute_odd_node_fraction("random")
