"""`account` with Flower's FedAvg, and clients that use wattflower only through `energy_mod`."""

from dataclasses import dataclass

import pytest
import torch
from fake_grids import create_client_grid
from flwr.app import ArrayRecord, ConfigRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg as LegacyFedAvg
from flwr.server.workflow import DefaultWorkflow
from flwr.serverapp.strategy import FedAvg
from paper_constants import PAPER_CONSTANTS
from round_device import write_round_device
from torch import nn

import wattflower
from wattflower.reporting.report import report

pytestmark = pytest.mark.usefixtures("task_identity")

MODEL = torch.nn.Linear(10, 5)  # 55 parameters; 100 operations forward, and 100 backward.
NODE_CONFIGS = {30: {"examples": 10, "accuracy": 1.0}, 70: {"examples": 30, "accuracy": 0.6}}


def create_client_app(mods, **extra_metrics):
    app = ClientApp(mods=mods)

    @app.train()
    def train(message, context):
        assert set(message.content) == {"arrays", "config"} or not mods
        if context.node_config.get("fails"):
            return Message(Error(2, "dropped out"), reply_to=message)
        metrics = MetricRecord({"num-examples": context.node_config["examples"], **extra_metrics})
        content = RecordDict({"arrays": message.content["arrays"], "metrics": metrics})
        return Message(content, reply_to=message)

    @app.evaluate()
    def evaluate(message, context):
        node = context.node_config
        metrics = MetricRecord({"num-examples": node["examples"], "eval_acc": node["accuracy"]})
        return Message(RecordDict({"metrics": metrics}), reply_to=message)

    return app


def run_accounted_app(output_directory, app, nodes=NODE_CONFIGS):
    config = wattflower.load({"network": {"name": "lte"}}, PAPER_CONSTANTS)
    with wattflower.account(
        create_client_grid(app, nodes), MODEL, (10,), epochs=3, config=config, out=output_directory
    ) as grid:
        FedAvg().start(grid, ArrayRecord(MODEL.state_dict()), num_rounds=2)
    return wattflower.Result(output_directory)


def test_rounds_are_priced_from_client_replies(tmp_path):
    result = run_accounted_app(tmp_path, create_client_app([wattflower.energy_mod]))
    train_rows = result.ledger[result.ledger.activity == "train"]
    assert train_rows[["round", "node", "samples"]].to_numpy().tolist() == [
        [0, 0, 30],
        [0, 1, 90],
        [1, 0, 30],
        [1, 1, 90],
    ]
    assert train_rows.joules.sum() == pytest.approx(240 * 200 / 6_322_176 / 125 * 2)
    # In each round a client downloads the model twice and uploads it once. `server-round` and
    # `num-examples` each add 12 + 8 bytes to a message, and `eval_acc` 8 + 8.
    expected_core_joules = 4e-6 * (2 * 240 * 610.6816 + (240 + 36) * 153.0816)
    assert result.summary.joules.core == pytest.approx(expected_core_joules)
    assert list(result.rounds.accuracy) == pytest.approx([0.7, 0.7])
    assert set(result.summary.measured.phases) == {"train", "aggregate", "evaluate"}


def test_accounted_run_is_reported_with_native_run(tmp_path, run_experiment, monkeypatch):
    monkeypatch.setattr("wattflower.reporting.html_page.iterate_figure_specs", lambda _: [])
    external = run_accounted_app(tmp_path / "external", create_client_app([wattflower.energy_mod]))
    comparison = report(external.folder, run_experiment("flw").folder, out=tmp_path / "report")
    names = ["flower-app, network=lte", "flw (weighted), network=wlan"]
    assert [result.name for result in comparison.results] == names
    assert "differ in their targets or scopes" in comparison.verdict


def test_trained_samples_metric_overrides_epochs(tmp_path):
    ledger = run_accounted_app(
        tmp_path, create_client_app([wattflower.energy_mod], **{"trained-samples": 7})
    ).ledger
    assert set(ledger[ledger.activity == "train"].samples) == {7}


def test_download_of_failed_client_is_lost(tmp_path):
    nodes = NODE_CONFIGS | {70: NODE_CONFIGS[70] | {"fails": True}}
    ledger = run_accounted_app(tmp_path, create_client_app([wattflower.energy_mod]), nodes).ledger
    assert ledger[ledger.lost].groupby("node").bytes.sum().to_dict() == {1: 2 * 240}


def test_missing_mod_is_rejected(tmp_path):
    with pytest.raises(wattflower.RunError, match=r"mods=\[wattflower.energy_mod\]"):
        run_accounted_app(tmp_path, create_client_app([]))
    assert wattflower.Result(tmp_path).summary.status == "failed"


def test_mod_has_no_effect_without_account():
    grid = create_client_grid(create_client_app([wattflower.energy_mod]), NODE_CONFIGS)
    result = FedAvg().start(grid, ArrayRecord(MODEL.state_dict()), num_rounds=1)
    assert result.evaluate_metrics_clientapp[1]["eval_acc"] == pytest.approx(0.7)


@pytest.fixture
def account_run(tmp_path, monkeypatch):
    """Run `server_loop(grid)` under `account`, with no report."""
    monkeypatch.setattr("wattflower.experiments.single_run.write_report", lambda *_: None)

    def account_run(server_loop, model=MODEL, nodes=NODE_CONFIGS, app=None, config=None):
        grid = create_client_grid(app or create_client_app([wattflower.energy_mod]), nodes)
        grid.run = Context(1, 1, {}, RecordDict(), {})  # The legacy workflow reads its run_id.
        config = config or wattflower.load({}, PAPER_CONSTANTS)
        with wattflower.account(grid, model, (10,), epochs=3, config=config, out=tmp_path) as grid:
            server_loop(grid)
        return wattflower.Result(tmp_path)

    return account_run


def create_server_loop(module=MODEL, num_rounds=1, **options):
    arrays = ArrayRecord(module.state_dict())
    return lambda grid: FedAvg().start(grid, arrays, num_rounds, **options)


def test_each_epoch_ends_with_a_partial_batch(account_run, tmp_path_factory):
    """Shards of 10 and 30 samples take 1 and 2 batches of 16, in each of 3 epochs."""
    path = write_round_device(tmp_path_factory.mktemp("device") / "slow.toml", step_seconds=1000)
    config = {"device": {"path": path}, "train": {"batch-size": 16}}
    result = account_run(create_server_loop(), config=config)
    assert sum_by_node(result, "train", "seconds") == pytest.approx({0: 3000, 1: 6000}, rel=1e-3)


def sum_by_node(result, activity, column):
    rows = result.ledger[result.ledger.activity == activity]
    return rows.groupby("node")[column].sum().to_dict()


def test_radio_stays_active_across_batches_and_rounds(account_run):
    result = account_run(create_server_loop(num_rounds=2), config={"network": {"name": "lte"}})
    # All eight messages of a client fall within 0.3 s, so they share one tail of 10.12 s.
    tail_seconds = sum_by_node(result, "tail", "seconds")
    assert tail_seconds == pytest.approx({0: 10.12, 1: 10.12}, abs=0.04)
    assert result.summary.sim_seconds == pytest.approx(0.26, abs=0.04)


def test_only_exchanged_arrays_are_sent_and_aggregated(account_run):
    model = nn.Sequential(nn.Linear(10, 3), nn.Linear(3, 2)).half()
    result = account_run(create_server_loop(model[1]), model)
    # The cloud averages 10 reference models of 1,578,506 values a second, at 15 W.
    assert sum_by_node(result, "aggregate", "joules") == {-1: pytest.approx(16 * 1.5 / 1_578_506)}
    assert sum_by_node(result, "send", "bytes") == dict.fromkeys((0, 1), 8 * 2 + 20 + 36)


@dataclass
class Output:
    logits: torch.Tensor


class WrappedLinear(nn.Linear):
    def __init__(self, wrap):
        super().__init__(10, 5)
        self.wrap = wrap

    def forward(self, inputs):
        return self.wrap(super().forward(inputs))


@pytest.mark.parametrize(
    ("model", "expected_flops"),
    [
        (WrappedLinear(lambda y: {"loss": None, "heads": [y]}), 200),
        (WrappedLinear(lambda y: (y.argmax(1), y)), 200),
        (WrappedLinear(Output), 200),
        (nn.Linear(10, 5).half(), 200),
        (nn.Linear(10, 5).double(), 200),
        (nn.Sequential(nn.Embedding(7, 2), nn.Flatten(), nn.Linear(20, 3)), 3 * 120),
        (nn.Sequential(nn.Linear(10, 5).requires_grad_(False), nn.Linear(5, 2)), 100 + 2 * 20),
    ],
    ids=["dict", "tuple", "dataclass", "float16", "float64", "token-ids", "frozen"],
)
def test_training_flops_are_counted(account_run, model, expected_flops):
    joules = sum_by_node(account_run(create_server_loop(), model), "train", "joules")
    assert joules[0] == pytest.approx(30 * expected_flops / 6_322_176 / 125 * 2)


class TestDevices:
    CONFIG = {"device": {"name": "mix", "of": ["phone", "poco-x3"]}}  # noqa: RUF012

    def create_nodes(self, *partition_ids):
        return {
            n: NODE_CONFIGS[n] | {"partition-id": p}
            for n, p in zip(NODE_CONFIGS, partition_ids, strict=True)
        }

    @pytest.mark.parametrize(("first", "second"), [(1, 0), ("11", "4")])
    def test_devices_are_assigned_by_partition_id(self, account_run, first, second):
        nodes = self.create_nodes(first, second)
        result = account_run(create_server_loop(), nodes=nodes, config=self.CONFIG)
        rows = result.ledger[result.ledger.activity == "train"].set_index("node")
        assert rows.samples.to_dict() == {int(first): 30, int(second): 90}
        watts = (rows.joules / rows.seconds).to_dict()
        assert watts == pytest.approx({int(first): 8.2, int(second): 2})

    @pytest.mark.parametrize("second", [0, "north"])
    def test_ambiguous_assignment_is_rejected(self, account_run, second):
        with pytest.raises(wattflower.RunError, match="unique partition-id"):
            account_run(
                create_server_loop(), nodes=self.create_nodes(0, second), config=self.CONFIG
            )

    def test_identical_devices_need_no_unique_partition_id(self, account_run):
        result = account_run(create_server_loop(), nodes=self.create_nodes(0, 0))
        assert sorted(sum_by_node(result, "train", "samples").values()) == [30, 90]


class TestAccuracy:
    CONFIG = {"evaluate": {"target": 0.5}}  # noqa: RUF012

    @pytest.mark.parametrize("config", [CONFIG, {"stop": {"accuracy": 0.5}}])
    def test_target_applies_to_client_accuracy(self, account_run, config):
        result = account_run(create_server_loop(num_rounds=2), config=config)
        assert (result.summary.target, result.summary.reached.round) == (0.5, 0)
        assert result.summary.reached.joules == pytest.approx(result.rounds.joules[0])

    def test_evaluate_fn_takes_precedence_in_every_round(self, account_run):
        def evaluate(server_round, arrays):
            return None if server_round % 2 else MetricRecord({"accuracy": server_round / 5})

        server_loop = create_server_loop(num_rounds=4, evaluate_fn=evaluate)
        result = account_run(server_loop, config=self.CONFIG)
        assert result.rounds.accuracy.fillna(-1).tolist() == [-1, 0.4, -1, 0.8]
        assert result.summary.reached.round == 3
        assert "evaluated on the server" in result.summary.assumptions[-1]

    def test_custom_loop_records_accuracy(self, account_run):
        def run_server_loop(grid):
            for accuracy in (0.25, 0.75):
                content = RecordDict({"arrays": ArrayRecord(), "config": ConfigRecord()})
                grid.send_and_receive(
                    [Message(content, node_id, "train") for node_id in NODE_CONFIGS]
                )
                grid.record_accuracy(accuracy)

        assert account_run(run_server_loop).rounds.accuracy.tolist() == [0.25, 0.75]

    def test_target_applies_to_the_configured_metric(self, account_run):
        def evaluate(server_round, arrays):
            return MetricRecord({"accuracy": 1, "test_mae": 12 / (server_round + 1)})

        config = {"task": {"name": "regression"}, "evaluate": {"target": 5}}
        result = account_run(create_server_loop(num_rounds=3, evaluate_fn=evaluate), config=config)
        assert result.rounds.mae.tolist() == [6, 4, 3]
        assert (result.summary.reached.round, result.summary.accuracy) == (1, None)

    def test_target_without_accuracy_is_rejected(self, account_run):
        def run_server_loop(grid):
            FedAvg(fraction_evaluate=0).start(grid, ArrayRecord(MODEL.state_dict()), 1)

        with pytest.raises(wattflower.RunError, match=r"evaluate\.target.*record_accuracy"):
            account_run(run_server_loop, config=self.CONFIG)

    def test_percentage_is_rejected(self, account_run):
        nodes = NODE_CONFIGS | {70: NODE_CONFIGS[70] | {"accuracy": 60}}
        with pytest.raises(wattflower.RunError, match="not a percentage"):
            account_run(create_server_loop(), nodes=nodes, config=self.CONFIG)


@pytest.mark.parametrize(("is_central", "expected"), [(False, [0.5, 0.5]), (True, [0.1, 0.2])])
def test_numpy_client_is_accounted(account_run, is_central, expected):
    class Client(NumPyClient):
        def get_parameters(self, config):
            return [value.numpy() for value in MODEL.state_dict().values()]

        def fit(self, parameters, config):
            return parameters, 7, {}

        def evaluate(self, parameters, config):
            return 1.0, 4, {"accuracy": 0.5}

    def evaluate(server_round, parameters, config):
        return (1.0, {"accuracy": server_round / 10}) if is_central else None

    context = Context(1, 1, {}, RecordDict(), {})
    context = LegacyContext(context, ServerConfig(2), LegacyFedAvg(evaluate_fn=evaluate))
    app = ClientApp(lambda context: Client().to_client(), mods=[wattflower.energy_mod])
    result = account_run(lambda grid: DefaultWorkflow()(grid, context), app=app)
    assert sum_by_node(result, "train", "samples") == {0: 2 * 3 * 7, 1: 2 * 3 * 7}
    assert sum_by_node(result, "receive", "bytes") == {0: 4 * 220, 1: 4 * 220}
    assert sum_by_node(result, "aggregate", "joules") == {-1: pytest.approx(220 * 1.5 / 1_578_506)}
    assert result.rounds.accuracy.tolist() == expected
