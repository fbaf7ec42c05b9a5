"""Complete runs and commands, on counters with a known power."""

import powercap
import pytest
from fake_host import consume_in_each_phase
from typer.testing import CliRunner

import wattflower
from wattflower import cli
from wattflower.meters import session
from wattflower.meters.discovery import get_host_id
from wattflower.meters.readings import Baseline


def test_energy_is_split_by_round_phase_and_client_and_does_not_affect_ledger(
    run_experiment, rapl_host, monkeypatch
):
    phases = consume_in_each_phase(rapl_host, {"package-0": 50, "psys": 80}, monkeypatch)
    settings = {"rounds": 3, "train.epochs": 60, "evaluate.every": 1, "data.zipf": 1.5}
    result = run_experiment("flw", settings | {"runtime.checkpoint-seconds": 0})
    measured, rows, seconds = result.summary.measured, result.measured, len(phases)
    unmeasured = run_experiment("flw", settings | {"energy.measure": False})
    assert (measured.seconds, measured.joules) == pytest.approx((seconds, 50 * seconds))
    assert measured.above_idle_joules == pytest.approx(30 * seconds)
    assert set(measured.phases) == {"train", "aggregate", "evaluate", "checkpoint"}
    assert set(rows["round"]) == set(range(3))
    # These clients train as one group, so CPU time is attributed by their sample counts.
    clients, ledger = rows[rows.owner == "client"], result.ledger
    last_round = clients["round"].iloc[-1]
    attributed = clients[clients["round"] == last_round].groupby("node").joules.sum()
    samples = ledger[(ledger["round"] == last_round) & (ledger.activity == "train")].samples
    assert list(attributed / attributed.sum()) == pytest.approx(list(samples / samples.sum()))
    assert result.summary.joules == unmeasured.summary.joules
    assert (unmeasured.measured, unmeasured.summary.measured.joules) == (None, None)


def test_run_without_counters_warns_once_and_records_cpu_time(run_experiment, caplog):
    session.log_warning_once.cache_clear()
    measured = [run_experiment("cl").summary.measured for _ in range(2)][-1]
    assert caplog.text.count("WATTFLOWER_POWERCAP") == 1
    assert (measured.joules, "no CPU counters" in measured.reason) == (None, True)
    assert measured.phases["train"].proxy_cpu_seconds > 0


def test_parallel_runs_report_attributed_energy(write_plugin, tmp_path, monkeypatch):
    """Each of the two runs adds 10 J to the host's counter in each of its three rounds."""
    tree = powercap.Tree(tmp_path / "powercap", {"package-0": 0})
    source = f"""
import powercap
class EnergyConsumer(ServerStrategy):
    def update(self, r, mean):
        powercap.add_joules({str(tree.directories["package-0"])!r}, 10)
        return mean
"""
    baseline = Baseline(get_host_id(), {"package-0": 20})
    monkeypatch.setenv("WATTFLOWER_POWERCAP", str(tree.root))
    monkeypatch.setattr(
        "wattflower.experiments.scheduling.local.measure_idle_baseline", lambda: baseline
    )
    settings = {"rounds": 3, "strategy.name": write_plugin("EnergyConsumer", source)}
    comparison = wattflower.compare(
        "demo",
        settings,
        over={"model.hidden": [4, 8]},
        jobs=2,
        out=tmp_path / "out",
        progress=False,
    )
    assert list(comparison.table.measured_kind) == ["attributed"] * 2
    for result in comparison.results:
        measured = result.summary.measured
        totals = measured.hosts[get_host_id()]
        host_joules = round(totals.joules["package-0"], 6)
        assert (totals.idle_watts, host_joules in (30, 40, 50, 60)) == (baseline.watts, True)
        assert 0 < round(measured.joules, 6) <= host_joules
        assert "others" not in set(result.measured.owner)
    assert "Host energy" in comparison.report.read_text(encoding="utf-8")


def test_meters_command_lists_live_power_or_reason(request):
    assert "no CPU counters" in CliRunner().invoke(cli.app, ["meters"]).output
    request.getfixturevalue("rapl_host")
    package, psys, *_ = CliRunner().invoke(cli.app, ["meters"]).output.splitlines()
    assert package.split() == ["package-0", "20.0", "W"]
    assert "excluded" in psys
