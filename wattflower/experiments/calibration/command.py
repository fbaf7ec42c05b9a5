"""Validates the arguments of `calibrate`, obtains the measurements, and writes the device file."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from pathlib import Path
from statistics import median
from typing import Annotated, Any, NamedTuple

from pydantic import Field, PositiveFloat

from wattflower.config.experiment import Experiment
from wattflower.config.limits import Watts
from wattflower.config.loading import ConfigSource, load
from wattflower.config.options import Options, resolve_path
from wattflower.config.overrides import Settings
from wattflower.config.validation import validate_options
from wattflower.errors import InputError, escape_text
from wattflower.experiments.calibration.table import read_measurements
from wattflower.experiments.calibration.timing import measure_host
from wattflower.reporting.formatting import format_si
from wattflower.simulation.hardware import fitting
from wattflower.simulation.hardware.device import MeasuredDevice, format_device
from wattflower.simulation.hardware.fitting import Measurement, Prediction

_MAX_FOLD_COUNT = 20
_ERROR_FIELDS = {
    "Time": "time_error",
    "Time by FLOPs alone": "flop_only_error",
    "Energy": "energy_error",
}


class _CalibrateOptions(Options):
    seconds: Annotated[float, Field(ge=0, le=3600)] = 60
    watts: Annotated[Watts, Field(gt=0)] | None = None
    idle_watts: Watts | None = None
    battery_joules: PositiveFloat | None = None

    def bind_fit(self, **fields: Any) -> Callable[[Sequence[Measurement]], MeasuredDevice]:
        """Return `fit_device` with these options, and with `fields` where they are unset."""
        given = self.model_dump(by_alias=False, exclude={"seconds"}, exclude_none=True)
        return partial(fitting.fit_device, **(fields | given))


class _Calibration(NamedTuple):
    device: MeasuredDevice
    predictions: list[Prediction]


def calibrate(
    experiment: ConfigSource = "demo",
    settings: Settings | None = None,
    *,
    out: str | Path = "device.toml",
    seconds: float | None = None,
    watts: float | None = None,
    battery_joules: float | None = None,
    idle_watts: float | None = None,
    measurements: str | Path | None = None,
    progress: bool = True,
) -> MeasuredDevice:
    """Fit the cost model to this host's `runtime.device`, and write the device file `out`.

    A suite of layers and the experiment's model are timed for `seconds` in total, 60 by default.
    With `measurements`, that CSV file is fitted instead. `watts` is the power while training,
    including `idle_watts`. It is required if neither energy counters nor the file give the power.
    The file's comments list its errors on steps that were not fitted.

    Raise `InputError`, and write nothing, if other processes load the host during the timing.
    """
    experiment, out = load(experiment, settings), resolve_path(Path(out), Path())
    values = {"watts": watts, "idle-watts": idle_watts, "battery-joules": battery_joules}
    options = validate_options(_CalibrateOptions, values | {"seconds": seconds}, Path())
    if watts and (idle_watts or 0) >= watts:
        raise InputError(f"idle-watts: {idle_watts:g} should be less than watts, {watts:g}.")
    if measurements and seconds is not None:
        raise InputError("seconds: nothing is timed with --measurements. Omit one of them.")
    if out.exists():
        raise InputError(f"out: {out} already exists, and is never overwritten.")
    if not out.parent.is_dir():
        raise InputError(f"out: the directory {out.parent} does not exist.")
    if measurements:
        is_gpu = experiment.runtime.device == "cuda"
        calibration = _fit_table(resolve_path(Path(measurements), Path()), is_gpu, options)
    else:
        calibration = _fit_host(experiment, options, progress)
    comments = "".join(
        f"# {escape_text(line)}\n" for line in _describe_errors(calibration.predictions)
    )
    with out.open("x", encoding="utf-8") as file:
        file.write(f"{comments}\n{format_device(calibration.device)}")
    return calibration.device


def _fit_host(experiment: Experiment, options: _CalibrateOptions, progress: bool) -> _Calibration:
    host = measure_host(experiment, options.seconds, not options.watts, progress)
    device = options.bind_fit(**host.device_fields)(host.fitted)
    return _Calibration(device, fitting.predict_steps(device, host.fitted, host.held_out))


def _fit_table(path: Path, is_gpu: bool, options: _CalibrateOptions) -> _Calibration:
    """Test the fit by leaving out models, or batch sizes if there is only one model."""
    steps = read_measurements(path)
    powers = [step.watts for step in steps if step.watts]
    if bool(powers) == bool(options.watts):
        problem = "has a column watts, so omit" if powers else "has no values of watts, so give"
        raise InputError(f"{path} {problem} --watts.")
    if powers and (options.idle_watts or 0) >= min(powers):
        raise InputError(f"idle-watts: it should be less than the lowest power, {min(powers):g} W.")
    get_key = attrgetter("model_name" if len({s.model_name for s in steps}) > 1 else "batch_size")
    folds = {
        key: index % _MAX_FOLD_COUNT for index, key in enumerate(dict.fromkeys(map(get_key, steps)))
    }
    if len(folds) < 2:
        raise InputError(f"{path} needs at least two models, or two batch sizes.")
    source = f"{path.name}, a table of measurements."
    if not any(step.update_pass_count for step in steps):
        source += " It has no training step, so the cost of training is assumed."
    fit = options.bind_fit(is_asynchronous=is_gpu, source=source)
    predictions = fitting.cross_validate(steps, lambda step: folds[get_key(step)], fit)
    return _Calibration(fit(steps), predictions)


def _describe_errors(predictions: Sequence[Prediction]) -> Iterator[str]:
    yield "Steps that were not fitted. An error is the factor between predicted and measured."
    yield f"{'Model':<34}{'Batch':>6}{'Measured':>10}{'Predicted':>11}{'Error':>7}"
    for prediction in predictions:
        step = prediction.measurement
        name = step.model_name if step.update_pass_count else f"{step.model_name}, inference"
        measured, predicted = (format_si(s, "s") for s in (step.seconds, prediction.seconds))
        error = prediction.time_error
        yield f"{name:<34}{step.batch_size:>6}{measured:>10}{predicted:>11}{error:>6.2f}x"
    for title, field in _ERROR_FIELDS.items():
        if errors := list(filter(None, map(attrgetter(field), predictions))):
            yield f"{title}: median error {median(errors):.2f}x, worst {max(errors):.2f}x."
