import pickle
from copy import deepcopy

import frozen_models
import pytest
import torch

import wattflower
from wattflower.config.migration import migrate_config

FROZEN_BODY = f"{frozen_models.__file__}:build_frozen_body"
MOVING_AVERAGE = f"{frozen_models.__file__}:build_moving_average"
HEAD_BYTES = 4 * (8 * 10 + 10)
#: The dense layer, the normalization's weight, bias, mean and variance, and its int64 counter.
BODY_BYTES = 4 * (64 * 8 + 8 + 4 * 8) + 8


def get_rows(result, activity):
    return result.ledger.query(f"activity == '{activity}' and stakeholder == 'client'")


@pytest.mark.parametrize("strategy", ["flw", "dpsgd"])
def test_only_the_head_is_sent_and_each_node_downloads_the_body_once(
    run_experiment, read_weights, strategy
):
    settings = {"model.name": FROZEN_BODY, "topology.name": "ring"}
    result = run_experiment(strategy, settings)
    assert set(get_rows(result, "send").bytes) == {HEAD_BYTES}
    downloads = get_rows(result, "download")
    trained_nodes = get_rows(result, "train").node
    assert trained_nodes.duplicated().any()
    assert sorted(downloads.node) == sorted(set(trained_nodes))
    assert set(downloads.bytes) == {BODY_BYTES}
    assert read_weights(result).keys() == {"1.weight", "1.bias"}
    assert run_experiment(strategy, settings, estimate=True).ledger.equals(result.ledger)


def test_centralized_clients_download_no_base_model(run_experiment):
    assert get_rows(run_experiment("cl", {"model.name": FROZEN_BODY}), "download").empty


def test_statistics_that_change_are_still_sent(run_experiment):
    result = run_experiment("flw", {"model.name": FROZEN_BODY, "model.fixed-statistics": False})
    assert set(get_rows(result, "send").bytes) == {HEAD_BYTES + 4 * (8 + 8 + 1)}


def test_sending_frozen_parameters_changes_only_the_cost(run_experiment, read_weights):
    settings = {"model.name": FROZEN_BODY}
    result = run_experiment("flw", settings)
    complete = run_experiment("flw", settings | {"model.send-frozen": True})
    assert set(get_rows(complete, "send").bytes) == {HEAD_BYTES + BODY_BYTES - 4}
    assert get_rows(complete, "download").empty
    torch.testing.assert_close(read_weights(result)["1.weight"], read_weights(complete)["1.weight"])


def test_released_run_keeps_sending_frozen_parameters():
    config = migrate_config({"config-version": 3, "model": {"name": FROZEN_BODY}})
    assert config["model"]["send-frozen"] is True


def test_copies_share_frozen_memory_only(build_named_model):
    original = pickle.loads(pickle.dumps(build_named_model(FROZEN_BODY, (1, 8, 8), 10)))
    copy = deepcopy(original.network)
    assert copy[0][1].weight.data_ptr() == original.network[0][1].weight.data_ptr()
    assert copy[1].weight.data_ptr() != original.network[1].weight.data_ptr()
    assert original.layout.payload_bytes == HEAD_BYTES


def test_frozen_values_that_loading_could_not_recreate_are_sent(build_named_model, caplog):
    model = build_named_model(f"{frozen_models.__file__}:build_unseeded_body", (1, 8, 8), 10)
    assert "0.1.bias" in model.build_state_dict(model.get_initial_weights())
    assert "0.1.bias differs each time" in caplog.text


def test_frozen_moving_average_is_sent(build_named_model):
    assert "average" in build_named_model(MOVING_AVERAGE, (1, 8, 8), 10).layout.entries


def test_frozen_parameter_that_changes_later_stops_the_run(run_experiment):
    with pytest.raises(wattflower.RunError, match=r"average changed.*model\.send-frozen"):
        run_experiment("flw", {"model.name": MOVING_AVERAGE, "model.delay": 5})


def test_interrupted_download_is_lost_and_repeated(run_experiment, write_trace):
    """Node 0 leaves after a microsecond, and returns while the others are still training."""
    sessions = [(0, 0, 0, 1e-6), (0, 0, 1e-5, 1e6), *((n, n, 0, 1e6) for n in range(1, 6))]
    settings = {
        "model.name": FROZEN_BODY,
        "strategy.clients-per-round": 6,
        **write_trace(*sessions),
    }
    downloads = get_rows(run_experiment("flw", settings), "download")
    assert downloads.lost.sum() == 1
    assert sorted(downloads.node[~downloads.lost]) == list(range(6))


def test_loading_rebuilds_the_body_from_the_seed_and_detects_a_change(run_experiment, monkeypatch):
    settings = {"model.name": FROZEN_BODY, "seed": 3}
    results = (
        run_experiment("flw", settings | {"model.send-frozen": flag}) for flag in (True, False)
    )
    directories = [result.folder for result in results]
    models = (wattflower.load_model(directory, FROZEN_BODY) for directory in directories)
    torch.testing.assert_close(*(model.state_dict() for model in models))
    monkeypatch.setenv("BASE_MODEL_OFFSET", "0.001")
    with pytest.raises(wattflower.InputError, match="base model has changed"):
        wattflower.load_model(directories[1], FROZEN_BODY)
