import numpy as np
import pytest

from wattflower.config.task import METRICS
from wattflower.inference.quality import bound_degradation, compute_degradation
from wattflower.training.sample_results import ClassResults, RegressionResults


def test_score_degrades_by_its_drop_and_an_error_by_its_relative_growth():
    assert compute_degradation(METRICS["macro-f1"], 0.8, 0.75) == pytest.approx(0.05)
    assert compute_degradation(METRICS["mae"], 200, 210) == pytest.approx(0.05)


def test_accuracy_bound_includes_the_confidence_margin():
    targets = np.ones(100, int)
    before, after = (ClassResults(targets, targets, np.arange(100) >= n) for n in (0, 10))
    bound = bound_degradation(METRICS["accuracy"], before, after)
    assert bound == pytest.approx(0.1 + 1.645 * 0.3 / 10)
    assert bound_degradation(METRICS["accuracy"], after, after) == 0


def test_jackknife_of_a_mean_gives_its_standard_error():
    """The errors grow from 2 to 2 or 4, so by 0 or 100%, with a sample variance of 10/36."""
    targets = np.zeros((10, 1))
    before, after = (
        RegressionResults.from_predictions(targets, np.resize(errors, (10, 1)))
        for errors in ([2.0], [2.0, 4])
    )
    assert bound_degradation(METRICS["mae"], before, after) == pytest.approx(0.5 + 1.645 / 6)
