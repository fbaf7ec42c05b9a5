"""Compare federated runs on two sensor tables with scikit-learn, trained centrally.

python benchmarks/tables.py DIRECTORY [STUDY...]

DIRECTORY contains wisdm_activity.csv and parkinsons_updrs.data. All seeds share one test split.
Each method's settings are those with the best mean validation value over the seeds.
"""

import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import f1_score, mean_absolute_error
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler

import wattflower
from wattflower.data.federation import federate
from wattflower.data.samples import Samples

SEEDS = range(3)
#: The candidate numbers of rounds, and of scikit-learn's epochs.
CHECKPOINTS = (10, 30, 100)
#: By task. The squared error diverges at 0.05 without clipping.
LEARNING_RATES = {"classification": [0.01, 0.05], "regression": [0.005, 0.02]}
PARKINSONS = {
    "data.path": "parkinsons_updrs.data",
    "data.label-column": "total_UPDRS",
    "data.ignore-columns": ["motor_UPDRS"],
    "task.name": "regression",
    "train.clip-norm": 1e9,  # No clipping, as in the central MLP.
    "evaluate.metric": "mae",
}
STUDIES = {
    "wisdm": {
        "data.path": "wisdm_activity.csv",
        "data.label-column": "activity",
        "data.clients": 25,
        "evaluate.metric": "macro-f1",
    },
    "parkinsons-time": PARKINSONS | {"data.time-column": "test_time", "data.clients": 42},
    "parkinsons-patient": PARKINSONS | {"data.clients": 30},
}


def evaluate_federated(experiment):
    """Yield the method, settings, validation value and test value of each run and checkpoint."""
    column = experiment.evaluate.metric.replace("-", "_")
    rates = LEARNING_RATES[experiment.task.name]
    sweep = {"train.learning-rate": rates, "train.weight-decay": [0, 0.01]}
    with TemporaryDirectory() as directory:
        comparison = wattflower.compare(
            experiment, over=sweep, seeds=len(SEEDS), jobs=1, out=directory, progress=False
        )
        for result, round_count in product(comparison.results, CHECKPOINTS):
            # A run that diverged has no such row.
            row = result.rounds.set_index("round").reindex([round_count - 1]).iloc[0]
            settings = [f"{key}={result.config[key]}" for key in sweep] + [f"rounds={round_count}"]
            yield "federated MLP", " ".join(settings), row[f"validation_{column}"], row[column]


def evaluate_central(experiment, seed):
    """Yield the same for scikit-learn's models, on the pooled shards."""
    task = experiment.task.name
    dataset = federate(experiment.data, seed, experiment.train.batch_size, task)
    train = Samples.join(dataset.shards)
    scaler = StandardScaler().fit(train.x)
    x, y = scaler.transform(train.x), train.y.ravel()

    def score_model(model):
        for samples in dataset.validation, dataset.test:
            predictions = model.predict(scaler.transform(samples.x))
            if task == "regression":
                yield mean_absolute_error(samples.y, predictions) * dataset.target_scaling.scale[0]
            else:
                yield f1_score(samples.y, predictions, average="macro")

    if task == "regression":
        mlp_class, arguments, boosting_class = MLPRegressor, {}, HistGradientBoostingRegressor
        yield "training mean", "", *score_model(DummyRegressor().fit(x, y))
        for alpha in 1, 1e2, 1e4, 1e6:
            yield "ridge", f"{alpha=:g}", *score_model(Ridge(alpha).fit(x, y))
    else:
        mlp_class, arguments = MLPClassifier, {"classes": np.unique(y)}
        boosting_class = HistGradientBoostingClassifier
        yield "most frequent class", "", *score_model(DummyClassifier().fit(x, y))
    yield "gradient boosting", "", *score_model(boosting_class(random_state=seed).fit(x, y))
    for hidden, alpha in product((100, 512), (1e-4, 1)):
        model = mlp_class(hidden_layer_sizes=hidden, alpha=alpha)
        model.random_state = np.random.RandomState(seed)  # An integer would repeat each shuffle.
        for epochs in range(1, CHECKPOINTS[-1] + 1):
            model.partial_fit(x, y, **arguments)
            if epochs in CHECKPOINTS:
                yield "central MLP", f"{hidden=} {alpha=} {epochs=}", *score_model(model)


def evaluate_last_value(experiment):
    """Yield the same for each patient's last training value, under a split by time."""
    dataset = federate(experiment.data, 0, experiment.train.batch_size, "regression")
    table = pd.read_csv(experiment.data.path, sep=None, engine="python").sort_values("test_time")
    train_end, test_start = dataset.sizes.sum(), len(table) - len(dataset.test)
    last_values = table[:train_end].groupby("subject#").total_UPDRS.last()
    errors = (table.total_UPDRS - table["subject#"].map(last_values)).abs()
    yield "last value", "", errors[train_end:test_start].mean(), errors[test_start:].mean()


def run_study(settings, directory):
    settings = settings | {
        "data.path": directory / settings["data.path"],
        "data.test-seed": 0,
        "strategy.clients-per-round": settings["data.clients"],
        "rounds": CHECKPOINTS[-1],
        "evaluate.every": CHECKPOINTS[0],
    }
    experiment = wattflower.load({}, settings)
    rows = list(evaluate_federated(experiment))
    rows += [row for seed in SEEDS for row in evaluate_central(experiment, seed)]
    if "data.time-column" in settings:
        rows += evaluate_last_value(experiment)
    table = pd.DataFrame(rows, columns=["method", "settings", "validation", "test"])
    summary = table.groupby(["method", "settings"]).agg(
        validation=("validation", lambda values: values.mean(skipna=False)),
        test=("test", "mean"),
        lowest=("test", "min"),
        highest=("test", "max"),
    )
    best = (experiment.metric.sign * summary.validation).groupby("method").idxmax()
    return summary.loc[best].round(3)


if __name__ == "__main__":
    for name in sys.argv[2:] or STUDIES:
        print(name, run_study(STUDIES[name], Path(sys.argv[1])).to_string(), sep="\n", flush=True)
