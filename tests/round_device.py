"""A measured device with round coefficients, for calculations by hand."""

from wattflower.models.profile import OPERATOR_CLASSES
from wattflower.simulation.hardware.device import MeasuredDevice, format_device


def create_round_device(**fields):
    forward = {
        "call": 1e-3,
        "weight-byte": 1e-6,
        "flop": 1e-7,
        "activation-byte": 1e-5,
        "channel": 0,
    }
    backward = {key: 2 * value for key, value in forward.items()}
    table = {
        "watts": 4,
        "overhead_watts": 1,
        "idle_watts": 0.5,
        "step_seconds": 0.01,
        "update_byte_seconds": 5e-6,
        "validated": {"batch-size": (1, 32), "train-flops": (0, 1e6), "operators": ["dense"]},
        "forward": dict.fromkeys(OPERATOR_CLASSES, forward),
        "backward": dict.fromkeys(OPERATOR_CLASSES, backward),
    }
    return MeasuredDevice.model_validate(table | fields)


def write_round_device(path, **fields):
    path.write_text(format_device(create_round_device(**fields)))
    return path
