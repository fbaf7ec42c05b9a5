import tomllib

import pytest

from wattflower import InputError, load
from wattflower.config.loading import format_toml, list_presets
from wattflower.config.overrides import parse_settings


def load_with(*assignments, config="demo"):
    return load(config, parse_settings(assignments))


@pytest.mark.parametrize("preset", list_presets())
def test_resolved_config_round_trips(preset):
    assert load(tomllib.loads(format_toml(load(preset)))) == load(preset)


def test_drainakis_protocol_has_no_default_round_limit():
    assert load({}, {"protocol": "drainakis"}).max_rounds is None
    assert tomllib.loads(format_toml(load({})))["rounds"] == 100


def test_paths_resolve_against_config_file_or_working_directory(tmp_path, monkeypatch):
    directory = tmp_path / "project"
    directory.mkdir()
    (directory / "net.py").write_text("def net(shape, classes): ...")
    (directory / "a.toml").write_text('[data]\npath = "x.npz"\n[model]\nname = "net.py:net"')
    monkeypatch.chdir(tmp_path)
    table = load_with("topology.path=g.csv", config="project/a.toml").dump_table()
    assert table["data"]["path"] == str(directory / "x.npz")
    assert table["model"]["name"] == f"{directory / 'net.py'}:net"
    assert table["topology"] == {"name": "file", "path": str(tmp_path / "g.csv")}


def test_bom_crlf_and_letter_case_are_normalized(tmp_path):
    text = '[Train]\r\nLearning_Rate = "0.5"\r\n[strategy]\r\nname = "SkipTrain_PL"\r\n'
    text += '[energy]\r\nscope = "Client"\r\n'
    (tmp_path / "a.toml").write_bytes(text.encode("utf-8-sig"))
    normalized = {
        "train.learning-rate": 0.5,
        "strategy.name": "skiptrain-pl",
        "energy.scope": "client",
    }
    assert load(tmp_path / "a.toml") == load({}, normalized)


def test_error_names_invalid_or_missing_config(tmp_path):
    (tmp_path / "comparison.toml").write_text("rounds = ")
    with pytest.raises(InputError, match=r"comparison\.toml: not valid TOML"):
        load(tmp_path / "comparison.toml")
    with pytest.raises(InputError, match=r"Did you mean .*comparison\.toml"):
        load(tmp_path / "comparisom.toml")
    with pytest.raises(InputError, match="Did you mean 'demo'"):
        load("deno")


@pytest.mark.parametrize(
    ("text", "message"), [("# to do\n", "sets no keys"), ("rounds =\u00a05", "no-break spaces")]
)
def test_empty_config_and_no_break_space_are_rejected(tmp_path, text, message):
    (tmp_path / "config.toml").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        load(tmp_path / "config.toml")


def test_circular_extends_is_rejected(tmp_path):
    (tmp_path / "a.toml").write_text('extends = "a.toml"')
    with pytest.raises(InputError, match="extends itself"):
        load(tmp_path / "a.toml")
