import numpy as np
import pandas as pd
import pytest
from data_helpers import ROWS, federate_file

from wattflower.data.samples import Samples

#: Three rows share each time. The users start and end at different times.
DAYS = np.random.default_rng(0).permutation(ROWS // 3)
TABLE = {"copy": DAYS + 0.5, "user": DAYS // 20 + ROWS % 2, "label": ROWS % 3}


@pytest.mark.parametrize("partition", ["natural", "iid"])
@pytest.mark.parametrize("times", [DAYS, pd.Timestamp(2024, 1, 1) + pd.to_timedelta(DAYS, "D")])
def test_all_writers_share_the_boundaries(times, partition, save_frame):
    path = save_frame(TABLE | {"day": times})
    dataset = federate_file(path, time_column="day", partition=partition)
    subsets = Samples.join(dataset.shards), dataset.validation, dataset.test
    # The test split has the 41 rows closest to 40, and validation the 21 closest to 20.
    ranges = [(s.x[:, 0].min() - 0.5, s.x[:, 0].max() - 0.5) for s in subsets]
    assert ranges == [(0, 45), (46, 52), (53, 66)]
    assert sum(map(len, subsets)) == 200
    assert set(dataset.test.writers) == {0, 1, 2}


def test_time_column_is_a_feature_only_if_kept(save_frame):
    path = save_frame(TABLE | {"day": DAYS})
    assert federate_file(path, time_column="day").input_shape == (1,)
    assert federate_file(path, time_column="day", keep_columns=["day"]).input_shape == (2,)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"day": ROWS % 2}, "needs 3 different times"),
        ({"day": np.where(ROWS == 5, np.nan, DAYS)}, "row 7, day: the value is missing"),
        ({"day": DAYS, "split": np.where(ROWS < 150, "train", "test")}, "overlap in time"),
    ],
)
def test_invalid_times_are_rejected(columns, expected, save_frame, get_load_error):
    assert expected in get_load_error(path=save_frame(TABLE | columns), time_column="day")


def test_split_needs_a_time_column(save_frame, get_load_error):
    assert "Set data.time-column" in get_load_error(path=save_frame(TABLE), split="time")


def test_random_split_of_timestamps_logs_warning(save_frame, caplog):
    times = pd.date_range("2024-01-01", periods=200, freq="s")
    federate_file(save_frame({"at": times, "a": DAYS, "label": ROWS % 3}))
    assert "set data.time-column to at" in caplog.text
