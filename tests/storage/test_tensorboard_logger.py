import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import wattflower
from wattflower.storage import tensorboard_logger

SETTINGS = {"runtime.tensorboard": True, "rounds": 4, "evaluate.every": 2}


def test_each_round_is_logged(run_experiment):
    result = run_experiment("flw", SETTINGS)
    log = EventAccumulator(str(result.folder / "tensorboard")).Reload()
    assert [event.step for event in log.Scalars("learning/validation_accuracy")] == [1, 3]
    joules = [event.value for event in log.Scalars("modelled/joules")]
    assert joules == pytest.approx(list(result.rounds.joules))


@pytest.mark.parametrize("command", [wattflower.run, wattflower.compare])
def test_missing_package_is_reported_before_writing_output(command, tmp_path, monkeypatch):
    monkeypatch.setattr(tensorboard_logger, "find_spec", lambda _: None)
    with pytest.raises(wattflower.InputError, match="pip install tensorboard"):
        command("demo", SETTINGS, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
