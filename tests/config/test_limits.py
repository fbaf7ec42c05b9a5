"""Extreme values of every numeric key are rejected by key, or give a valid estimate."""

import json
import re
import resource
import signal
from functools import cache

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wattflower
from wattflower import Experiment, InputError, Result, Train, load
from wattflower.config.component import ComponentConfig
from wattflower.config.loading import load_comparison_config
from wattflower.config.options import Options, normalize_key
from wattflower.config.overrides import parse_settings
from wattflower.experiments import single_run
from wattflower.system import memory

BASE_SETTINGS = {"rounds": 2, "data.name": "synthetic", "data.samples": 200, "data.clients": 8}
BASE_SETTINGS |= {"carbon.grid": 100}
#: By the prefix of a key or of `TABLE.name=NAME`: the settings under which it has an effect.
REQUIRED_SETTINGS = {
    "rounds": {"stop.joules": 1e-3},
    "strategy.(aggregations|exchanges)-per-round": {"stop.seconds": 0.5},
    "topology": {"strategy.name": "dpsgd"},
    "compression": {"strategy.name": "dpsgd"},
    "core": {"strategy.name": "dpsgd"},
    "core.*cloud": {"strategy.name": "flw"},
    "cloud.(samples|train)|data.bytes": {"strategy.name": "cl"},
    "train.beta": {"train.optimizer": "adam"},
    "train.decay": {"train.schedule": "step"},
    "data.alpha": {"data.partition": "dirichlet"},
    "data.classes-per": {"data.partition": "classes"},
    "stop.spreading": {"strategy.name": "relay"},
    "network.(trace|wait)": {"network.trace": "synthetic"},
    "device.name=mix": {"device.of": ["phone"]},
    "topology.name=contacts": {"topology.path": "contacts.txt"},
    "data.name=file": {"data.path": "arrays.npz", "data.samples": None},
    "data.name=shakespeare|model.name=(lstm|transformer)": {
        "data.name": "file",
        "data.path": "text.json",
        "data.samples": None,
    },
    "data.name=shakespeare": {"model.name": "lstm"},
    "model.name=alexnet": {"model.name": "squeezenet1_1", "data.shape": [3, 8, 8]},
}
INTEGERS = [-(10**30), -1, 0, 1, 2, *(10**n for n in (2, 3, 4, 5, 6, 9, 12, 18, 38, 400))]
FLOATS = [-1e308, 0.0, 1e-320, 1e-300, 1e-30, 1e-9, 0.5, 1 - 1e-16, 1.0, 1 + 1e-15]
FLOATS += [1e2, 1e6, 1e9, 1e15, 1e18, 1e30, 1e308, np.inf, np.nan]


def iterate_numeric_keys(options_type, prefix=""):
    """Yield (key, ascending candidate values, the component setting that provides the key)."""
    for name, field in options_type.model_fields.items():
        key, annotation = prefix + normalize_key(name), field.annotation
        if isinstance(annotation, type) and issubclass(annotation, Options):
            yield from iterate_numeric_keys(annotation, f"{key}.")
        elif match := re.search(r"\b(int|float)\b", str(annotation)):
            values = INTEGERS if match[1] == "int" else FLOATS
            is_sequence = re.search(r"\b(list|tuple)\[", str(annotation))
            yield key, [[value] for value in values] if is_sequence else values, {}
    if issubclass(options_type, ComponentConfig):
        registry, visited = options_type.registry, set()
        # A pretrained model's keys need its files, so tests/models/test_pretrained.py covers them.
        for name in filter("pretrained".__ne__, registry.list_canonical_builtins()):
            for key, values, _ in iterate_numeric_keys(registry.get_options_class(name), prefix):
                field = registry.get_options_class(name).model_fields[
                    key.split(".")[1].replace("-", "_")
                ]
                # Inherited fields are visited once.
                if (signature := (key, field.description, repr(field.metadata))) not in visited:
                    visited.add(signature)
                    yield key, values, {f"{prefix}name": name}


def get_context(key, component):
    context = BASE_SETTINGS | component
    texts = [key, *(f"{name}={value}" for name, value in component.items())]
    for pattern, required in REQUIRED_SETTINGS.items():
        if any(re.match(pattern, text) for text in texts):
            context |= required
    return {key: value for key, value in context.items() if value is not None}


CASES = [
    (key, values, get_context(key, component))
    for key, values, component in iterate_numeric_keys(Experiment)
]


@cache
def get_accepted_extremes(case_index):
    """Return the first and last candidates that `load` accepts. It must reject others by key."""
    key, values, context = CASES[case_index]
    experiment, accepted = load({}, context), []
    for value in values:
        try:
            load(experiment, {key: value})
        except InputError as error:
            assert key.rpartition(".")[2] in str(error)  # noqa: PT017
        else:
            accepted.append(value)
    assert np.abs(np.array(accepted, float)).max() < 1e39
    assert not {1e-320, 1e-300} & set(np.ravel(accepted))
    return accepted[0], accepted[-1]


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)
    np.savez(directory / "arrays.npz", x=rng.random((200, 4)), y=np.arange(200) % 2)
    roles = {f"role {i}": "".join(rng.choice(list("abc "), 1500)) for i in range(12)}
    (directory / "text.json").write_text(json.dumps(roles))
    contacts = (f"{20 * t} {t % 8} {(t + 1) % 8}\n" for t in range(60))
    (directory / "contacts.txt").write_text("".join(contacts))
    return directory


@pytest.fixture(scope="module")
def validate_estimate(input_directory, tmp_path_factory):
    """Estimate and validate the stored results. A hang or a huge allocation raises."""

    def raise_timeout(*_):
        pytest.fail("The estimate does not terminate.")

    def validate_estimate(overrides):
        directory = tmp_path_factory.mktemp("estimate")
        limits = resource.getrlimit(resource.RLIMIT_AS)
        max_bytes = psutil.Process().memory_info().vms + 2**31
        resource.setrlimit(resource.RLIMIT_AS, (max_bytes, limits[1]))
        handler = signal.signal(signal.SIGVTALRM, raise_timeout)
        signal.setitimer(signal.ITIMER_VIRTUAL, 20)
        try:
            with pytest.MonkeyPatch.context() as patch, np.errstate(over="raise", invalid="raise"):
                patch.setattr(single_run, "write_report", lambda *_: None)
                patch.setattr(memory, "_get_resident_bytes", lambda: 0)
                patch.setattr(memory, "get_capacity_bytes", lambda: 0.5e9)
                experiment = load({}, overrides, input_directory)
                wattflower.estimate(experiment, out=directory, progress=False)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, handler)
            resource.setrlimit(resource.RLIMIT_AS, limits)
        summary, ledger = Result(directory).summary, Result(directory).ledger
        totals = [summary.sim_seconds, summary.bytes, *dict(summary.joules).values()]
        totals += [*summary.carbon_grams.values(), *(summary.server or {}).values()]
        values = np.r_[totals, ledger[["samples", "bytes", "seconds", "joules"]].values.ravel()]
        assert ((values >= 0) & np.isfinite(values)).all()
        assert summary.bytes == sum(ledger.bytes.tolist())
        assert load(directory).dump_table() == experiment.dump_resolved_table()

    return validate_estimate


@pytest.mark.parametrize("case_index", range(len(CASES)), ids=[case[0] for case in CASES])
def test_extreme_values_of_each_key(validate_estimate, case_index):
    key, _, context = CASES[case_index]
    for value in get_accepted_extremes(case_index):
        try:
            validate_estimate(context | {key: value})
        except InputError as error:
            assert key.rpartition(".")[2] in str(error)  # noqa: PT017


def get_extreme_values(case_index):
    return st.deferred(lambda: st.sampled_from(get_accepted_extremes(case_index)))


#: The keys that are multiplied together in a ledger row.
PRICING_KEYS = {
    key: get_extreme_values(index)
    for index, (key, _, _) in enumerate(CASES)
    if re.match(r"seed|network|device|core|cloud|carbon|train|data.bytes", key)
    and key not in ("device.counts", "train.steps", "network.trace-start")
    and not re.match(r"train.(beta|decay)", key)
}


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    strategy=st.sampled_from(["flw", "cl", "dpsgd", "relay", "greedy", "adaptive"]),
    trace=st.sampled_from([None, "synthetic"]),
    excluded=st.sampled_from(["data.bytes-per-sample", "data.bytes-per-value"]),
    extremes=st.fixed_dictionaries({}, optional=PRICING_KEYS) | st.fixed_dictionaries(PRICING_KEYS),
)
def test_combinations_of_extreme_values(validate_estimate, strategy, trace, excluded, extremes):
    # The two upload sizes are mutually exclusive.
    extremes = {key: value for key, value in extremes.items() if key != excluded}
    validate_estimate(
        BASE_SETTINGS | {"strategy.name": strategy, "network.trace": trace} | extremes
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data.bytes-per-sample=1e18", "data.bytes-per-sample: 1e+18 should be"),
        ("stop.joules=1e308", "stop.joules: 1e+308 should be at most 1e+15 in magnitude."),
        ("train.momentum=1e-320", "train.momentum: 1e-320 is too close to 0"),
        ("core.energy-factor=1e308", "core.energy-factor: 1e+308 should be less than"),
        pytest.param("rounds=" + "9" * 5000, "rounds: ", id="decimal"),
        pytest.param("rounds=0x" + "f" * 5000, "rounds: an integer of 20,000 bits", id="hex"),
    ],
)
def test_error_names_key_and_value(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load({}, parse_settings([text]))


def test_device_file_is_bounded(run_experiment, tmp_path):
    (tmp_path / "slow.toml").write_text("samples-per-second = 1e-320\nwatts = 1")
    with pytest.raises(InputError, match=r"slow\.toml: samples-per-second: 1e-320 should be"):
        run_experiment("flw", {"device.path": tmp_path / "slow.toml"}, estimate=True)


def test_plugin_options_have_default_range_unless_they_declare_bounds(write_plugin):
    source = (
        "from typing import Annotated\nfrom pydantic import Field\n"
        "def network(shape, classes, untyped=1, sizes: list[int] = [], limit: int = 2**63,\n"
        "    wide: list[Annotated[float, Field(ge=1e-99, le=1e99)]] | None = None): ..."
    )
    experiment = load({}, {"model.name": write_plugin("network", source)})
    assert load(experiment, {"model.wide": [1e-99, 1e99]}).model.dump_table()["limit"] == 2**63
    for key, value in [("untyped", np.nan), ("untyped", {"a": -1e99}), ("sizes", [1, 10**13])]:
        with pytest.raises(InputError, match=f"model.{key}: .* should be at most"):
            load(experiment, {f"model.{key}": value})


def test_default_range_exempts_computed_values_and_sweeps():
    assert Train().changed(learning_rate=0.5**200).learning_rate == 0.5**200
    assert load_comparison_config({"compare": {"over": {"train.learning-rate": [1e30]}}}).sweep


def test_epidemic_rejects_excessive_peer_count():
    overrides = {"strategy.name": "epidemic", "strategy.peers": 10**6}
    overrides |= {"data.samples": 9000, "data.clients": 3000}
    with pytest.raises(wattflower.InputError, match=r"strategy\.peers"):
        wattflower.load({}, BASE_SETTINGS | overrides)
