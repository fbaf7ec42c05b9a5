import json
import shlex
import shutil
from statistics import fmean
from unittest.mock import patch

import numpy as np
import pytest
from sklearn.datasets import load_digits
from typer.testing import CliRunner

import wattflower
from wattflower import InputError, cli
from wattflower.experiments import single_run
from wattflower.experiments.recommendation import stages
from wattflower.storage.search_state import lock_recommendation

SMALL_SETTINGS = {
    "data.clients": 4,
    "model.hidden": 8,
    "evaluate.target": 0.7,
    "topology.name": "ring",
    "energy.measure": False,
    "runtime.workers": 1,
}
SMALL_CONFIG = wattflower.load({}, SMALL_SETTINGS)
DERIVED_TARGET_SETTINGS = {"evaluate.target": None, "recommend.allow-server": False, "rounds": 2}
COPY_SOURCE = (
    "from wattflower.strategies.flw import WeightedFedAvg\nclass Copy(WeightedFedAvg): pass"
)


@pytest.fixture(scope="module", autouse=True)
def _skip_reports():
    with (
        patch.object(single_run, "write_report"),
        patch.object(wattflower.Recommendation, "write_report"),
    ):
        yield


def recommend_on_file(directory, settings=None, shifts_test_labels=False):
    """Use the digits with a predefined test split, and a copy of flw under another name."""
    x, y = load_digits(return_X_y=True)
    y_test = (y[1500:] + shifts_test_labels) % 10
    np.savez(directory / "data.npz", x=x[:1500], y=y[:1500], x_test=x[1500:], y_test=y_test)
    (directory / "copy.py").write_text(COPY_SOURCE)
    experiment = wattflower.load(SMALL_CONFIG, {"data.path": directory / "data.npz"})
    options = {"trials": 3, "jobs": 1, "out": directory / "out", "progress": False}
    strategies = ["flw", f"{directory}/copy.py:Copy", "cl"]
    return wattflower.recommend(experiment, settings, strategies=strategies, **options)


def list_trials(recommendation):
    return [trial.model_dump(exclude={"cpu_seconds"}) for trial in recommendation.record.history]


@pytest.fixture(scope="module")
def recommendation(tmp_path_factory):
    return recommend_on_file(tmp_path_factory.mktemp("recommendation"))


def test_model_of_a_recommendation_is_that_of_its_winner(recommendation):
    x, y = load_digits(return_X_y=True)
    predictions = wattflower.load_model(recommendation.folder).predict(x[1500:]).prediction
    expected = recommendation.read_runs(recommendation.winner)[0].summary.accuracy
    assert (predictions == y[1500:]).mean() == pytest.approx(expected)


def test_ranking_comes_from_runs_on_fresh_seeds(recommendation):
    stored = json.loads((recommendation.folder / "recommendation.json").read_text())
    assert stored["winner"] == stored["candidates"][0]
    assert [candidate["trials"] for candidate in stored["candidates"]] == [3, 3, 3]
    assert (set(recommendation.trials.seed), stored["seeds"]) == ({0, 1, 2}, [3, 4, 5])
    joules = []
    for candidate in recommendation.candidates:
        summaries = [run.summary for run in recommendation.read_runs(candidate)]
        assert [summary.seed for summary in summaries] == [3, 4, 5]
        joules.append(fmean(summary.reached.joules for summary in summaries))
    assert [candidate["joules"] for candidate in stored["candidates"]] == pytest.approx(joules)
    assert joules == sorted(joules)


def test_requirements_have_separate_choices_and_copies_tie(recommendation):
    record = recommendation.record
    flags = {c.strategy: (c.keeps_data_local, c.needs_server) for c in record.candidates}
    assert flags == {"flw": (True, True), "Copy": (True, True), "cl": (False, True)}
    assert (record.best_local.strategy, record.best_local.ties) == ("flw", ["Copy"])
    assert record.best_serverless is None
    assert record.untuned_fedavg.config["train"]["learning-rate"] == 0.01
    assert {scenario.winner for scenario in record.sensitivity.scenarios} <= flags.keys()


def test_battery_share_is_that_of_the_busiest_client(recommendation):
    shares = [
        run.ledger[run.ledger.stakeholder == "client"].groupby("node").joules.sum().max()
        / run.client_statistics.battery_joules[0]
        for run in recommendation.read_runs(recommendation.winner)
    ]
    assert recommendation.winner.confirmation.battery_share.mean == pytest.approx(fmean(shares))


def test_best_config_repeats_first_confirmation_run(recommendation, tmp_path, assert_runs_agree):
    result = wattflower.run(recommendation.best_config, out=tmp_path / "run", progress=False)
    assert_runs_agree(result, recommendation.read_runs(recommendation.winner)[0])


def test_test_labels_change_no_choice(recommendation, tmp_path):
    shifted = recommend_on_file(tmp_path, {"recommend.sensitivity": False}, shifts_test_labels=True)
    assert shifted.record.sensitivity is None
    assert list_trials(shifted) == list_trials(recommendation)
    for first, second in zip(recommendation.candidates, shifted.candidates, strict=True):
        assert (first.strategy, first.settings) == (second.strategy, second.settings)
        assert first.joules == second.joules
        assert first.confirmation.test_value.mean > 0.5 > second.confirmation.test_value.mean


def test_resume_after_kill_gives_same_result(recommendation, tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "analyze_sensitivity", lambda *_: None)
    out = shutil.copytree(recommendation.folder, tmp_path / "out")
    lines = (out / "trials.jsonl").read_text().splitlines(keepends=True)
    (out / "trials.jsonl").write_text("".join(lines[:7]) + lines[7][:40])
    (out / "recommendation.json").unlink()
    shutil.rmtree(out / "confirmation" / recommendation.winner.confirmation.runs[1])
    resumed = wattflower.resume(out, jobs=1, progress=False)
    assert list_trials(resumed) == list_trials(recommendation)
    assert resumed.candidates == recommendation.candidates
    assert (out / "trials.jsonl").read_text().splitlines(keepends=True)[:7] == lines[:7]


def test_other_or_locked_recommendation_is_rejected(recommendation):
    out = recommendation.folder
    with pytest.raises(InputError, match=r"another recommendation: strategy\.name differs"):
        wattflower.recommend(SMALL_CONFIG, jobs=1, out=out)
    with lock_recommendation(out), pytest.raises(InputError, match="another process"):
        wattflower.resume(out)


@pytest.fixture(scope="module")
def derived_recommendation(tmp_path_factory):
    options = {"minutes": 1e-9, "seeds": 1, "jobs": 1, "progress": False}
    out = tmp_path_factory.mktemp("derived") / "out"
    return wattflower.recommend(SMALL_CONFIG, DERIVED_TARGET_SETTINGS, out=out, **options)


def test_missing_target_is_derived_and_time_limit_leaves_equal_trials(derived_recommendation):
    record, trials = derived_recommendation.record, derived_recommendation.trials
    accuracies = trials.query("stage == 'target'").groupby("seed").validation_accuracy.max()
    assert list(accuracies.index) == [0, 1, 2, 3, 4, 5]
    assert record.target.source == "centralized"
    assert 0.5 < record.target.value < record.target.centralized_value == accuracies.min()
    assert set(trials.query("stage == 'search'").seed) == {accuracies.idxmin()}
    assert accuracies.idxmin() not in record.seeds
    assert [(c.strategy, c.trials) for c in record.candidates] == [("relay", 1), ("skiptrain", 1)]
    assert record.tuned_fedavg.trials == 1


def test_more_seeds_keep_the_derived_target(derived_recommendation, tmp_path, caplog):
    out = shutil.copytree(derived_recommendation.folder, tmp_path / "out")
    options = {"minutes": 1e-9, "seeds": 5, "jobs": 1, "out": out, "progress": False}
    record = wattflower.recommend(SMALL_CONFIG, DERIVED_TARGET_SETTINGS, **options).record
    assert record.target == derived_recommendation.record.target
    assert f"the target is {record.target.value:.0%}" in caplog.text


def test_search_with_a_single_seed_target_resumes_with_it(derived_recommendation, tmp_path):
    out = shutil.copytree(derived_recommendation.folder, tmp_path / "out")
    manifest = json.loads((out / "search.json").read_text())
    del manifest["target"]
    (out / "search.json").write_text(json.dumps(manifest))
    trial = {"index": 0, "seed": 0, "settings": {}, "status": "stopped", "reason": "rounds"}
    stored = [{"strategy": "cl", "stage": "target", "curve": [[1, 0.8]]}]
    stored += [{"strategy": name, "stage": "search"} for name in ("flw", "relay", "skiptrain")]
    (out / "trials.jsonl").write_text("".join(json.dumps(trial | t) + "\n" for t in stored))
    record = wattflower.resume(out, jobs=1, progress=False).record
    # The majority class has 10% to 20% of the samples, and 0.8 - 0.05 * 0.65 = 0.7675.
    assert (record.target.value, record.seeds, len(record.history)) == (0.76, [3], 4)


def test_regression_is_tuned_to_a_derived_error_in_the_users_units(tmp_path):
    x = np.random.default_rng(0).normal(size=(600, 2))
    np.savez(tmp_path / "data.npz", x=x, y=1000 + 100 * x[:, 0])
    settings = {"data.path": tmp_path / "data.npz", "task.name": "regression"}
    settings |= {"evaluate.target": None, "train.optimizer": "adam", "train.batch-size": 8}
    settings |= {"train.schedule": "step", "train.decay-rounds": 500}
    options = {"trials": 3, "seeds": 1, "jobs": 1, "out": tmp_path / "out", "progress": False}
    recommendation = wattflower.recommend(SMALL_CONFIG, settings, strategies=["flw"], **options)
    target, trials = recommendation.record.target, recommendation.trials.query("stage == 'search'")
    # The mean absolute deviation of the labels is 100 * sqrt(2 / pi) = 80.
    assert 0.03 * 80 < target.value - target.centralized_value < 0.06 * 80
    assert list(trials.validation_mae <= target.value) == list(trials.status == "reached")
    assert trials["train.learning-rate"].iloc[0] == 0.001
    assert recommendation.winner.confirmation.test_value.mean < 1.5 * target.value
    assert f"reaches MAE {target.value:g}" in recommendation.verdict


def test_unreachable_target_gives_reasons_and_exit_status_1(tmp_path):
    arguments = ["recommend", "demo", "--set", "recommend.max-seconds=0.001", "--set"]
    arguments += ["recommend.space.train.steps=[2, 3]", "--jobs", "1", "--trials", "2"]
    arguments += ["--seeds", "3"]
    result = CliRunner().invoke(cli.app, [*arguments, "--out", str(tmp_path / "out")])
    recommendation = wattflower.Recommendation(tmp_path / "out")
    assert (result.exit_code, recommendation.winner, recommendation.best_config) == (1, None, None)
    assert all("exceeded recommend.max-seconds" in c.rejection for c in recommendation.candidates)
    assert "No trial reached the target" in result.stdout
    assert shlex.split(recommendation.record.command) == ["wattflower", *arguments]


@pytest.mark.parametrize(
    ("settings", "pattern"),
    [
        ({"strategy.name": "fl"}, "use --strategies"),
        ({"recommend.strategies": "flw,rellay"}, "Did you mean 'relay'"),
        (
            {"recommend.strategies": "cl", "recommend.keep-data-local": True},
            "excluded by keep-data",
        ),
        ({"recommend.strategies": "relay", "protocol": "drainakis"}, "a server assigns the shards"),
        ({"recommend.trails": 3}, "Did you mean 'recommend.trials'"),
        ({"recommend.seeds": 0}, "recommend.seeds: 0 should be greater than 0"),
        ({"recommend.max-battery-share": 0.1, "device.drains": False}, "no device has a battery"),
        ({"evaluate.target": 0.05}, "a constant prediction has"),
        ({"evaluate.every": 0}, "evaluate.every: recommend validates"),
        ({"stop.patience": 3}, "stop.patience: recommend stops"),
        ({"train.schedule": "cosine"}, "Set train.decay-rounds"),
        ({"runtime.backend": "ray"}, "uses Ray only on a cluster"),
        ({"data.split": "spare-writers"}, "one test split for all seeds"),
    ],
)
def test_invalid_input_is_rejected_before_anything_is_written(settings, pattern, tmp_path):
    with pytest.raises(InputError, match=pattern):
        wattflower.recommend(SMALL_CONFIG, settings, jobs=1, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
