import shutil

import numpy as np
import pytest

import wattflower
from wattflower import Result
from wattflower.reporting.ranking import Ranking
from wattflower.reporting.recommendation import Recommendation
from wattflower.storage.recommendation import RecommendationRecord
from wattflower.storage.summary import Joules, Reached, Summary


@pytest.fixture
def write_run(tmp_path):
    """Write a minimal run directory. `cost` is the joules to the target, or None for a miss."""

    def write_run(name, seed=0, cost=None, test=0.5, validation=0.5, joules=50, **fields):
        reached = cost and Reached(
            round=0, accuracy=0.88, joules=cost, sim_seconds=cost / 2, bytes=7
        )
        defaults = {"status": "finished", "scope": "client", "target": 0.9, "strategy": name}
        defaults["assumptions"] = [name]
        metric = fields.get("metric", "accuracy")
        defaults |= {"accuracy": test} if metric == "accuracy" else {"metrics": {metric: test}}
        summary = Summary(
            label=name,
            seed=seed,
            trained_samples=1,
            reached=reached,
            joules=Joules(client=joules, total=joules),
            **defaults | fields,
        )
        directory = tmp_path / str(len(list(tmp_path.iterdir())))
        directory.mkdir()
        summary.write(directory)
        (directory / "rounds.csv").write_text(
            f"round,{metric},validation_{metric},client_joules,joules,sim_seconds,bytes\n"
            f"0,0.1,0.1,1,1,1,1\n1,{test},{validation},{joules},{joules},2,2\n"
        )
        return Result(directory)

    return write_run


@pytest.fixture
def rank_costs(write_run):
    """Rank variants from keyword arguments that list the joules to the target per seed."""

    def rank_costs(**costs):
        return Ranking(
            [write_run(name, seed, cost) for name in costs for seed, cost in enumerate(costs[name])]
        )

    return rank_costs


@pytest.fixture
def skip_figures(monkeypatch):
    """Omit figures, which take most of a report's time."""
    monkeypatch.setattr("wattflower.reporting.html_page.iterate_figure_specs", lambda _: [])


@pytest.fixture
def run_comparison(tmp_path, skip_figures):
    def run_comparison(settings, over, **options):
        settings = {"model.hidden": 8, "rounds": 2} | settings
        return wattflower.compare(
            "demo", settings, over=over, out=tmp_path / "out", jobs=1, progress=False, **options
        )

    return run_comparison


@pytest.fixture
def write_data(tmp_path):
    """Overwrite one file with 400 separable samples, and return the setting that names it."""

    def write_data(seed=0, **arrays):
        x = np.random.default_rng(seed).normal(size=(400, 4))
        np.savez(tmp_path / "data.npz", **{"x": x, "y": x[:, 0] > 0} | arrays)
        return {"data.path": tmp_path / "data.npz"}

    return write_data


@pytest.fixture
def write_recommendation(tmp_path):
    """Write a recommendation from the joules of each strategy, in rank order. None is a miss.

    Its other costs are proportional to its joules. `run` is copied as every confirmation run.
    """
    directory = tmp_path / "recommendation"

    def create_candidate(name, joules, run_names, is_reached=True):
        costs = {"joules": 1, "sim_seconds": 2, "bytes": 1000, "battery_share": 0.001}
        confirmation = {key: {"mean": factor * (joules or 0)} for key, factor in costs.items()}
        return {
            "strategy": name,
            "full_name": {"flw": "federated averaging (FedAvg)"}.get(name, f"the {name} algorithm"),
            "keeps_data_local": name != "cl",
            "needs_server": name in ("cl", "flw"),
            "trials": 2,
            "joules": joules if is_reached else None,
            "config": {"strategy": {"name": name}, "train": {"steps": 7}},
            "settings": {"train.steps": 7},
            "confirmation": joules and confirmation | {"runs": run_names, "reached_count": 0},
            "rejection": None if joules else "No trial reached the target.",
        }

    def write_recommendation(costs, untuned=100, is_untuned_reached=True, run=None, **fields):
        (directory / "confirmation").mkdir(parents=True, exist_ok=True)
        run_names = (
            [shutil.copytree(run.folder, directory / "confirmation/run").name] if run else []
        )
        candidates = {name: create_candidate(name, costs[name], run_names) for name in costs}
        trial = {"stage": "search", "index": 0, "seed": 0, "settings": {}, "status": "reached"}
        defaults = {
            "winner": next((c for c in candidates.values() if c["joules"]), None),
            "candidates": list(candidates.values()),
            "tuned_fedavg": candidates.get("flw", create_candidate("flw", 10, run_names)),
            "untuned_fedavg": create_candidate("flw", untuned, run_names, is_untuned_reached),
            "target": {"accuracy": 0.9, "source": "config"},
            "scope": "total",
            "seeds": [1, 2, 3],
            "command": "wattflower recommend demo",
            "history": [trial | {"strategy": s, "joules": j} for s, j in costs.items() if j],
        }
        RecommendationRecord.model_validate(defaults | fields).write(directory)
        return Recommendation(directory)

    return write_recommendation
