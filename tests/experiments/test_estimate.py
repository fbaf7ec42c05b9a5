import pytest

import wattflower
from wattflower.data import downloads

CONSTRAINED_SETTINGS = {
    "rounds": 6,
    "data.partition": "dirichlet",
    "network.trace": "synthetic",
    "network.tail-joules": 0.1,
    "device.samples-per-second": 1e-4,
    "device.battery-joules": 9000,
    "device.idle-watts": 0.01,
}


@pytest.fixture
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("WATTFLOWER_CACHE", str(tmp_path / "cache"))
    for name in ("download_femnist", "download_svhn", "download_from_torchvision"):
        monkeypatch.delattr(downloads, name)


@pytest.mark.parametrize("name", ["flw", "sl", "skiptrain-pl", "epidemic"])
def test_estimate_ledger_equals_run_ledger(run_experiment, name):
    trained, estimate = (
        run_experiment(name, CONSTRAINED_SETTINGS),
        run_experiment(name, CONSTRAINED_SETTINGS, estimate=True),
    )
    assert trained.ledger.equals(estimate.ledger)
    assert trained.ledger.lost.any() or name == "sl"
    assert trained.rounds.sim_seconds.equals(estimate.rounds.sim_seconds)
    assert (estimate.summary.estimate, estimate.summary.accuracy) == (True, None)
    assert not (estimate.folder / "model.safetensors").exists()


@pytest.mark.parametrize("name", ["fl", "cl", "sl"])
def test_estimate_ledger_equals_run_ledger_under_drainakis_protocol(run_experiment, name):
    settings = CONSTRAINED_SETTINGS | {"protocol": "drainakis", "rounds": None, "data.clients": 20}
    assert run_experiment(name, settings).ledger.equals(
        run_experiment(name, settings, estimate=True).ledger
    )


def test_estimate_lists_its_assumptions(run_experiment, write_plugin):
    def get_assumptions(*arguments):
        return " ".join(run_experiment(*arguments, estimate=True).summary.guesses)

    source = """
class HighestLoss(ServerStrategy):
    def select(self, r): return r.losses.argsort()[-2:]
"""
    assert "HighestLoss reads losses" in get_assumptions(write_plugin("HighestLoss", source))
    assert "reads scores" in get_assumptions("skiptrain-pl", {"strategy.scores-first": True})
    assert "assumed to continue" in get_assumptions(
        "flw", {"stop.accuracy": 0.5, "evaluate.every": 1}
    )
    assert get_assumptions("skiptrain") == ""


@pytest.mark.usefixtures("offline")
class TestWithoutDownload:
    def test_drainakis_preset_matches_published_totals(self, tmp_path):
        settings = {"network.trace": None, "data.clients": 15, "network.name": "lte"}
        comparison = wattflower.compare(
            "drainakis-ratio",
            settings,
            seeds=1,
            estimate=True,
            out=tmp_path / "out",
            progress=False,
        )
        cl, fl = comparison.results
        assert fl.ledger[fl.ledger.activity == "train"].joules.sum() == pytest.approx(212_452.4)
        assert cl.summary.joules.cloud == pytest.approx(127_471.44)
        assert cl.summary.bytes == pytest.approx(1_329_278_602, rel=2e-5)
        assert cl.summary.guesses == []
        assert "Nothing was trained" in comparison.report.read_text(encoding="utf-8")

    def test_published_preset_gives_42_kilojoules_in_cloud(self, tmp_path):
        settings = {"strategy.name": "cl", "network.trace": None}
        joules = wattflower.estimate("drainakis-published", settings, out=tmp_path).summary.joules
        assert (joules.cloud, joules.core) == pytest.approx((41_494.6, 1329.26 * 0.15308), rel=1e-4)

    @pytest.mark.parametrize(("name", "is_assumed"), [("femnist", True), ("cifar-10", False)])
    def test_assumed_shard_sizes_are_stated(self, run_experiment, name, is_assumed):
        assumptions = run_experiment("flw", {"data.name": name}, estimate=True).summary.guesses
        assert (
            any("Shard sizes are assumed" in assumption for assumption in assumptions) == is_assumed
        )
