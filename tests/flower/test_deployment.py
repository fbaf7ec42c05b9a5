import numpy as np
import powercap
import pytest
from sklearn.datasets import load_digits

import wattflower


def test_real_supernodes_train_on_local_files_and_report_energy(deploy, write_plugin, tmp_path):
    x, y = load_digits(return_X_y=True)
    for name, rows in (("0", slice(500)), ("1", slice(500, 1500)), ("server", slice(1500, None))):
        np.savez(tmp_path / name, x=x[rows], y=y[rows])
    configs = [f'partition-id={node} data-path="{tmp_path}/{node}.npz"' for node in (0, 1)]

    source = f"""
import os, runpy
powercap = runpy.run_path({powercap.__file__!r})
class EnergyConsuming(ServerStrategy):
    def loss(self, batch):
        zone = powercap["get_first_zone"](os.environ["WATTFLOWER_POWERCAP"])
        if zone.exists():
            powercap["add_joules"](zone, 1)
        return super().loss(batch)
"""
    # Only the SuperNodes can read these counters, which they share.
    with powercap.run_idle_counters(["package-0"]) as environment:
        flower = deploy(configs, environment)
        overrides = f"rounds=2 train.epochs=40 data.path={tmp_path}/server.npz"
        overrides += f" strategy.name={write_plugin('EnergyConsuming', source)}"
        log = flower.run(".", "-c", f'out="{tmp_path}/out" set="{overrides}"')
        zone = powercap.get_first_zone(environment["WATTFLOWER_POWERCAP"])
        counter_joules = int((zone / "energy_uj").read_text()) / 1e6
    assert "Report: " in log, log

    result = wattflower.Result(tmp_path / "out")
    train_rows = result.ledger[result.ledger.activity == "train"]
    assert train_rows.groupby("node").samples.sum().to_dict() == {0: 2 * 40 * 500, 1: 2 * 40 * 1000}
    assert result.summary.accuracy > 0.8
    rows, measured = result.measured, result.summary.measured
    assert set(rows["round"]) == {0, 1}
    assert rows.joules.sum() == pytest.approx(measured.joules)
    # Each training step on a SuperNode adds 1 J.
    assert counter_joules > 1000
    assert measured.joules == pytest.approx(counter_joules, rel=0.01)
