import pytest

from wattflower.data.dataset import Dataset
from wattflower.data.downloads import load_cached_dataset


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("WATTFLOWER_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_interrupt_leaves_no_entry(cache_directory):
    def interrupt_download(directory):
        (directory / "partial").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        load_cached_dataset("example", interrupt_download)
    assert not list(cache_directory.iterdir())


def test_concurrent_downloads_of_one_entry_succeed(cache_directory):
    dataset = Dataset([1, 2], [0, 1])
    assert load_cached_dataset(
        "example", lambda _: load_cached_dataset("example", lambda _: dataset)
    ).y.tolist() == [0, 1]
