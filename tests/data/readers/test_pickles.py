"""No reader unpickles its input. Unpickling `canary` would only create a directory."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from wattflower.config.network import TraceOptions
from wattflower.data.downloads import load_cached_dataset
from wattflower.data.readers.dispatch import FORMATS, PICKLE_SUFFIXES
from wattflower.errors import InputError
from wattflower.simulation.traces.loading import load_trace
from wattflower.topologies.contacts import load_contact_graph
from wattflower.topologies.file import load_graph


@pytest.fixture
def canary(tmp_path):
    class Canary:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    yield Canary()
    assert not (tmp_path / "unpickled").exists()


def test_data_file_is_never_unpickled(canary, tmp_path, get_load_error):
    for suffix in (*FORMATS, *PICKLE_SUFFIXES, ".npy"):
        (path := tmp_path / f"data{suffix}").write_bytes(pickle.dumps(canary))
        assert ("never unpickled" in get_load_error(path=path)) == (suffix in PICKLE_SUFFIXES)


@pytest.mark.parametrize("suffix", [".pkl", ".gpickle", ".graphml", ".xlsx", ".csv"])
def test_trace_or_graph_is_never_unpickled(suffix, canary, tmp_path):
    (path := tmp_path / f"input{suffix}").write_bytes(pickle.dumps(canary))
    for read_graph in load_graph, load_contact_graph:
        with pytest.raises(InputError, match=r"topology\.path"):
            read_graph(2, 0, path)
    with pytest.raises(InputError, match=r"network\.trace"):
        load_trace(TraceOptions(trace=path), "lte", 0, 0)


def test_download_cache_is_never_unpickled(canary, tmp_path, monkeypatch):
    monkeypatch.setenv("WATTFLOWER_CACHE", str(tmp_path))
    (tmp_path / "mnist").mkdir()
    np.save(tmp_path / "mnist" / "x.npy", np.array([canary]))
    with pytest.raises(InputError, match="is damaged"):
        load_cached_dataset("mnist", Path)
