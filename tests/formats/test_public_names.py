"""The names that released documentation shows. Users' programs depend on each of them."""

import inspect
from importlib import import_module

import pytest

import wattflower
from wattflower.testing import Contract

FUNCTION_PARAMETERS = {
    "account": "grid model input_shape epochs config out name",
    "calibrate": "experiment settings out seconds watts battery_joules",
    "compare": "experiment settings over seeds estimate jobs out progress",
    "compress": "folder ranks tolerances method batch_size seconds out progress",
    "connected_draw": "draw seed",
    "energy_mod": "message context call_next",
    "estimate": "experiment settings out progress",
    "load": "config settings folder",
    "load_model": "path model",
    "metropolis_hastings": "edges nodes",
    "renormalized": "weights",
    "report": "folders out",
    "resume": "folder jobs progress",
    "run": "experiment settings out progress",
}
CLASS_MEMBERS = {
    "Batch": "inputs labels network parameters start",
    "ChangingGraph": "links overall",
    "CloudTraining": "clients train",
    "Codec": "consensus_step roundtrip size_bytes",
    "Comparison": "folder plot_accuracy plot_energy plot_pareto ranking report results table "
    "values verdict",
    "Compression": "folder models ranks table",
    "Dataset": "class_names feature_names test validation writers x y",
    "Edges": "among best both_ways matrix mutual one_way receivers senders",
    "Experiment": "carbon cloud compression core data device energy evaluate model network "
    "protocol rounds runtime seed stop strategy topology train",
    "FlowerAdapter": "flower_strategy",
    "GossipRound": "expected generator losses lots scores wait",
    "GossipStrategy": "assumptions compressible finish has_graph label loss mix score send "
    "sent_slots slots train watch",
    "Links": "from_seconds one_way pairs until_seconds",
    "Replies": "clients losses models",
    "Result": "config ledger measured plot_accuracy plot_energy report rounds",
    "Scoring": "ahead charged nodes samples",
    "ServerRound": "expected generator held losses lots model parameters shards_once state_dict",
    "ServerStrategy": "aggregate assumptions clients_per_round cloud given label loss mean select "
    "start task update weight",
    "Text": "least_characters own_splits roles stride window",
    "Train": "batch_size changed epochs learning_rate momentum proximal_mu samples shuffle steps "
    "weight_decay",
    "Watch": "nodes slot",
}
MODULE_MEMBERS = {
    "wattflower": "InputError Nodes Round RunError Trainings Upload quiet",
    "wattflower.app.client": "app",
    "wattflower.app.server": "app",
    "wattflower.data.federation": "federate",
    "wattflower.strategies": "Adaptive AveragedSkipTrain Centralized CentralizedUnshuffled DPSGD "
    "Epidemic Greedy PriorityLearning Relay SkipTrain SkipTrainConstrained StandardLearning "
    "UniformFedAvg WeightedFedAvg",
}


@pytest.mark.parametrize("name", FUNCTION_PARAMETERS)
def test_function_keeps_its_parameters_in_order(name):
    expected = FUNCTION_PARAMETERS[name].split()
    assert (
        list(inspect.signature(getattr(wattflower, name)).parameters)[: len(expected)] == expected
    )


@pytest.mark.parametrize("name", CLASS_MEMBERS)
def test_class_keeps_its_members(name):
    public_class = getattr(wattflower, name)
    fields = {field for base in public_class.__mro__ for field in inspect.get_annotations(base)}
    assert set(CLASS_MEMBERS[name].split()) <= {*dir(public_class), *fields}


@pytest.mark.parametrize("name", MODULE_MEMBERS)
def test_module_keeps_its_members(name):
    assert set(MODULE_MEMBERS[name].split()) <= set(dir(import_module(name)))


def test_contract_keeps_its_members():
    assert {
        "least_accuracy",
        "settings",
        "test_it_does_not_depend_on_the_workers",
        "test_it_is_priced_alike_with_and_without_training",
        "test_it_learns",
        "test_it_repeats_when_stopped_and_resumed_after_each_round",
    } <= {*dir(Contract), *inspect.get_annotations(Contract)}
