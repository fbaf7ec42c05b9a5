import tomllib

import pytest

import wattflower
from wattflower.config import migration


@pytest.fixture
def release_later_version(monkeypatch):
    """Simulate a release before which a config without `stop.joules` had a budget of 5 J."""

    def upgrade_config(config):
        config["stop"].setdefault("joules", 5.0)

    def release_later_version():
        monkeypatch.setitem(migration._UPGRADES, migration.CONFIG_VERSION, upgrade_config)
        monkeypatch.setattr(migration, "CONFIG_VERSION", migration.CONFIG_VERSION + 1)

    return release_later_version


def test_stored_config_keeps_earlier_behaviour(run_experiment, release_later_version):
    directory = run_experiment("flw").folder
    assert wattflower.load(directory).stop.joules is None
    release_later_version()
    assert wattflower.load(directory).stop.joules == 5
    assert wattflower.Result(directory).config["stop.joules"] == 5


def test_user_config_takes_current_defaults(tmp_path, release_later_version):
    (tmp_path / "config.toml").write_text("[stop]\npatience = 3\n")
    release_later_version()
    assert wattflower.load(tmp_path / "config.toml").stop.joules is None


def test_stored_config_records_its_version(run_experiment):
    config = tomllib.loads((run_experiment("flw").folder / "config.toml").read_text())
    assert config["config-version"] == migration.CONFIG_VERSION


@pytest.mark.parametrize("version", ["99", "0", "'two'"])
def test_unknown_config_version_is_rejected(tmp_path, version):
    (tmp_path / "later.toml").write_text(f"config-version = {version}\n")
    with pytest.raises(wattflower.InputError, match=r"config-version is .* Upgrade"):
        wattflower.load(tmp_path / "later.toml")
