"""Memory checks, on a host with 2 GB of free memory by default."""

import tracemalloc

import joblib
import psutil
import pytest

import wattflower
from wattflower import InputError
from wattflower.experiments.run_plan import create_run_plan
from wattflower.runtime.input_cache import InputCache
from wattflower.system import memory

LEAF = {"model.name": "leaf-cnn", "data.shape": [1, 28, 28], "data.classes": 62}
MANY_CLIENTS = {"data.name": "synthetic", "data.samples": 2000, "data.clients": 1000}
GOSSIP = {"strategy.name": "dpsgd"}


@pytest.fixture
def set_capacity(monkeypatch):
    def set_capacity(gigabytes):
        monkeypatch.setattr(memory, "get_capacity_bytes", lambda: gigabytes * 1e9)

    monkeypatch.setattr(memory, "_get_resident_bytes", lambda: 0)
    set_capacity(2)
    return set_capacity


def create_plan(settings, estimate=False):
    experiment = wattflower.load("demo", {"runtime.device": "cpu"} | settings)
    return create_run_plan(experiment, InputCache(estimate))


# leaf-cnn has 1,690,046 parameters, which take 6.76 MB.
@pytest.mark.parametrize(
    ("settings", "pattern"),
    [
        (
            MANY_CLIENTS | LEAF | GOSSIP,
            r"6.8 GB of it is for the models of 1,000 nodes. Lower data.cli",
        ),
        (
            MANY_CLIENTS | LEAF | GOSSIP | {"compression.name": "top-k"},
            r"13.5 GB .* 1,000 nodes, 2 each",
        ),
        (
            MANY_CLIENTS | LEAF | {"strategy.name": "fedmedian", "strategy.clients-per-round": 200},
            r"4.1 GB .* replies of 200 clients .* Lower strategy.clients-per-round",
        ),
        (
            MANY_CLIENTS | LEAF | {"compression.name": "top-k", "rounds": 10_000},
            r"6.7 GB .* residuals of 1,000 clients",
        ),
        ({"model.hidden": 10**9}, r"768.0 GB .* 64,000,000,000 parameters .* smaller model"),
        (
            MANY_CLIENTS | {"data.samples": 10**9},
            r"1,000,000,000 synthetic samples. Lower data.samp",
        ),
        (MANY_CLIENTS | {"data.shape": [3, 1000, 1000]}, r"12.0 GB .* 2,000 synthetic samples"),
        (
            {"data.name": "synthetic", "data.samples": 300_000, "data.clients": 100_000}
            | GOSSIP
            | {"topology.name": "complete", "model.hidden": 1},
            r"a graph of 4,999,950,000 links. Lower data.clients, or choose a sparser topology",
        ),
    ],
)
def test_oversized_run_is_rejected_before_allocation(set_capacity, settings, pattern, tmp_path):
    with pytest.raises(InputError, match=f"This needs at least .* may use 2.0 GB. .*{pattern}"):
        wattflower.run("demo", {"runtime.device": "cpu"} | settings, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_run_within_limit_is_accepted(set_capacity):
    create_plan(MANY_CLIENTS | LEAF | {"strategy.clients-per-round": 1000})  # Replies are summed.
    create_plan(MANY_CLIENTS | LEAF | {"compression.name": "top-k", "rounds": 20})
    create_plan(MANY_CLIENTS | LEAF | GOSSIP, estimate=True)
    create_plan(MANY_CLIENTS | {"data.shape": [3, 1000, 1000], "model.hidden": 1}, estimate=True)
    set_capacity(7.9)  # The measured peak of this run, in GB.
    assert create_plan(MANY_CLIENTS | LEAF | GOSSIP).model_count == 1000


@pytest.mark.parametrize(
    "sweep",
    [
        {"over": {key: range(1, 201) for key in ("rounds", "model.hidden", "train.epochs")}},
        {"seeds": 10**6},
    ],
)
def test_oversized_sweep_is_rejected_before_expansion(set_capacity, sweep, tmp_path):
    """Expanding it would allocate at least 64 MB: a pointer for each run."""
    compare = wattflower.compare
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"8,000,000 runs. Compare fewer values or seeds"):
            compare(**sweep, out=tmp_path / "out")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (peak_bytes < 30e6, (tmp_path / "out").exists()) == (True, False)


@pytest.mark.skipif(joblib.cpu_count() < 2, reason="two jobs need two CPUs")
def test_parallel_jobs_over_limit_are_rejected(set_capacity, tmp_path):
    settings = MANY_CLIENTS | LEAF | {"data.clients": 200, "runtime.device": "cpu"}
    over = {"strategy.name": ["dpsgd", "skiptrain"]}
    with pytest.raises(InputError, match=r"2 runs at a time. Lower --jobs"):
        wattflower.compare("demo", settings, over=over, jobs=2, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        ("0::/job/step", {"job/memory.max": "5000", "job/step/memory.max": "max"}, 5000),
        ("0::/", {"memory.max": "7000"}, 7000),
        ("5:cpu:/\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "9000"}, 9000),
        ("0::/job", {"job/memory.max": "max"}, psutil.virtual_memory().total),
    ],
)
def test_lowest_cgroup_limit_applies(tmp_path, monkeypatch, membership, limits, expected):
    for name, text in (limits | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    assert memory.get_capacity_bytes() == expected
