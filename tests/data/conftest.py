import json

import numpy as np
import pandas as pd
import pytest
from data_helpers import ROWS

from wattflower.config.data import DataConfig
from wattflower.data.federation import federate
from wattflower.errors import InputError


@pytest.fixture
def load_dataset():
    """Load the data set at `path`, without splitting or partitioning it."""
    return lambda path, **options: DataConfig(path=path, **options).build(0)


@pytest.fixture
def get_load_error():
    """Return the one-line error message with which a `[data]` table is rejected."""

    def get_error_message(task="classification", **table):
        with pytest.raises(InputError) as raised:
            federate(DataConfig(**table), 0, 32, task)
        assert "\n" not in str(raised.value)
        return str(raised.value)

    return get_error_message


@pytest.fixture
def save_npz(tmp_path):
    def save_arrays(name="data.npz", **arrays):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        np.savez(tmp_path / name, **arrays)
        return tmp_path / name

    return save_arrays


@pytest.fixture
def save_frame(tmp_path):
    def save_frame(columns, name="table.csv"):
        method = {"csv": "to_csv", "parquet": "to_parquet", "xlsx": "to_excel"}[name.split(".")[1]]
        getattr(pd.DataFrame(columns), method)(tmp_path / name, index=False)
        return tmp_path / name

    return save_frame


@pytest.fixture
def write_files(tmp_path):
    """Write `files`, a dict of contents by relative path, and return their directory."""

    def write_files(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path

    return write_files


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="plays.json"):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write_file


@pytest.fixture
def writers_path(save_npz):
    """10 writers with 20 consecutive rows each. The feature is the row index."""
    return save_npz(x=ROWS, y=ROWS % 4, writer=ROWS // 20)
