"""The rows of rounds.csv as TensorBoard scalars."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from wattflower.config.experiment import RuntimeConfig
from wattflower.config.task import METRICS
from wattflower.errors import InputError

_GROUP_BY_SUFFIX = {metric.column: "learning" for metric in METRICS.values()}
_GROUP_BY_SUFFIX["wall_seconds"] = "host"


def validate_tensorboard(runtime: RuntimeConfig) -> None:
    if runtime.tensorboard and not find_spec("tensorboard"):
        raise InputError(
            "runtime.tensorboard: that package is not installed. Run: pip install tensorboard"
        )


class TensorBoardLogger:
    def __init__(self, directory: Path, first_round: int) -> None:
        """TensorBoard hides what an earlier attempt logged from `first_round` on."""
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(directory, purge_step=first_round, flush_secs=5)

    def log_round(self, round_index: int, metrics: Mapping[str, float | None]) -> None:
        for name, value in metrics.items():
            if name != "round" and value is not None:
                groups = (group for end, group in _GROUP_BY_SUFFIX.items() if name.endswith(end))
                self._writer.add_scalar(f"{next(groups, 'modelled')}/{name}", value, round_index)

    def close(self) -> None:
        self._writer.close()
