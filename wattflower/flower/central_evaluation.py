"""Access to the results of `evaluate_fn`, which Flower's server loops never pass to the Grid.

Both loops store them in a public object, which is a local variable of a caller of the Grid.
"""

import inspect
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from flwr.server import History, LegacyContext
from flwr.serverapp.strategy import Result

from wattflower.config.task import Metric
from wattflower.flower.records import find_metric, list_metric_keys


@dataclass(frozen=True)
class CentralEvaluation:
    """A live view of the metrics of one server loop, during its round `server_round`."""

    results: Result | History
    server_round: int

    def get_value(self, metric: Metric, server_round: int) -> float | None:
        """Return `metric` after `server_round`, where 0 is the initial model."""
        metrics: Mapping[str, Any]
        if isinstance(self.results, Result):
            metrics = self.results.evaluate_metrics_serverapp.get(server_round, {})
        else:
            histories = self.results.metrics_centralized.items()
            metrics = {key: dict(history).get(server_round) for key, history in histories}
        return find_metric(metrics, *list_metric_keys(metric))


def find_central_evaluation() -> CentralEvaluation | None:
    """Search the call stack for `Strategy.start`, an override of it, or `DefaultWorkflow`."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        variables = frame.f_locals
        if isinstance(server_round := variables.get("current_round"), int):
            if isinstance(result := variables.get("result"), Result):
                return CentralEvaluation(result, server_round)
            if isinstance(context := variables.get("context"), LegacyContext):
                return CentralEvaluation(context.history, server_round)
    return None
