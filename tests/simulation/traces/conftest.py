import pytest

from wattflower.config.network import TraceOptions
from wattflower.errors import InputError
from wattflower.simulation.traces import loading


@pytest.fixture
def load_trace():
    def load_trace(trace, network="lte", seed=0, min_user_count=0, **options):
        options = TraceOptions(trace=trace, **options)
        return loading.load_trace(options, network, seed, min_user_count)

    return load_trace


@pytest.fixture
def write_file(tmp_path):
    def write_file(text, name="sessions.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write_file


@pytest.fixture
def get_load_error(load_trace):
    """Return the one-line message of the InputError that loading a trace raises."""

    def get_load_error(trace, **options):
        with pytest.raises(InputError) as error:
            load_trace(trace, **options)
        assert "\n" not in str(error.value)
        return str(error.value)

    return get_load_error
