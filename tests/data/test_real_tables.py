import pandas as pd
import pytest
from sklearn.metrics import f1_score

import wattflower
from wattflower.data.federation import federate


@pytest.fixture
def run_table(real_data, tmp_path, monkeypatch):
    monkeypatch.setattr("wattflower.experiments.single_run.write_report", lambda *_: None)

    def run_table(name, client_count, settings):
        settings |= {"data.path": real_data / "tables" / name, "data.clients": client_count}
        settings |= {"strategy.clients-per-round": client_count, "evaluate.every": 0}
        settings = {"rounds": 10, "model.hidden": 100, "runtime.workers": 1} | settings
        return wattflower.run({}, settings, out=tmp_path, progress=False)

    return run_table


def test_wisdm_macro_f1_is_that_of_raw_rows_of_unseen_people(run_table, real_data):
    settings = {"data.label-column": "activity", "train.learning-rate": 0.05}
    result = run_table("wisdm_activity.csv", 25, settings)
    dataset = federate(wattflower.load(result.folder).data, 0, 32)
    table = pd.read_csv(real_data / "tables" / "wisdm_activity.csv")
    x, test_rows = dataset.preprocessor.transform(table), set(map(bytes, dataset.test.x))
    is_test = pd.Series([bytes(row) in test_rows for row in x.astype("float32", order="C")])
    test = table[is_test.groupby(table.subject).transform("all")]
    assert (test.subject.nunique(), len(test)) == (7, len(dataset.test))
    predictions = wattflower.load_model(result.folder).predict(test).prediction
    expected = f1_score(test.activity, predictions, average="macro")
    assert result.summary.metrics["macro-f1"] == pytest.approx(expected, abs=0.005)
    assert expected > 0.3  # The most frequent class gives 0.1.


def test_parkinsons_later_visits_beat_the_training_mean(run_table, real_data):
    settings = {"task.name": "regression", "data.label-column": "total_UPDRS"}
    settings |= {"data.ignore-columns": "motor_UPDRS", "data.time-column": "test_time"}
    settings |= {"train.clip-norm": 1e9}  # As in docs/tables.md.
    summary = run_table("parkinsons_updrs.data", 42, settings).summary
    table = pd.read_csv(real_data / "tables" / "parkinsons_updrs.data", sep="\t")
    scores = table.sort_values("test_time").total_UPDRS
    mean_error = (scores[-1175:] - scores[:4112].mean()).abs().mean()  # The latest 20%, first 70%.
    assert summary.constant_metrics["mae"] == pytest.approx(mean_error, rel=0.01)
    assert summary.metrics["mae"] < mean_error


def test_regression_does_not_diverge_at_the_demos_learning_rate(run_table):
    settings = {"task.name": "regression", "data.label-column": "total_UPDRS", "rounds": 2}
    settings |= {"data.ignore-columns": "motor_UPDRS", "data.split": "random"}
    settings |= {"train.learning-rate": 0.05, "model.hidden": 512}
    summary = run_table("parkinsons_updrs.data", 20, settings).summary
    assert summary.metrics["mae"] < 1.2 * summary.constant_metrics["mae"]
