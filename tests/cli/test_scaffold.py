import subprocess
import sys
from pathlib import Path

import pytest

import wattflower
from wattflower.cli.scaffold import scaffold
from wattflower.config import registry
from wattflower.config.catalog import list_entries


@pytest.fixture(scope="module")
def installed_plugins(plugins):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(plugins / "site")
        yield


def test_every_generated_plugin_passes_its_tests(plugins):
    directories = sorted(plugins.glob("my-*"))
    command = [sys.executable, "-m", "pytest", "--import-mode=importlib", "-q", "-o"]
    paths = f"pythonpath={' '.join(map(str, directories))}"
    process = subprocess.run(
        [*command, paths, *directories], cwd=plugins, capture_output=True, text=True
    )
    assert (process.returncode, "24 passed" in process.stdout) == (0, True), process.stdout
    assert max(len(p.read_text().splitlines()) for p in plugins.glob("my-*/*/__init__.py")) <= 30


@pytest.mark.usefixtures("installed_plugins")
def test_installed_plugins_have_names_and_typed_options(run_experiment):
    names = {"topology.name": "my-topology", "model.name": "My_Model", "data.name": "my-data"}
    result = run_experiment(
        "my-gossip", names | {"compression.name": "my-codec", "strategy.share": 1}
    )
    # Two rounds of six nodes with four links each. 8-32-2 with a LayerNorm has 418 weights.
    assert result.summary.bytes == 2 * 6 * 4 * 2 * 418
    assert wattflower.load(result.folder).model.name == "my-model"
    assert ["my-server"] in [entry.names for entry in list_entries("strategies")]
    with pytest.raises(wattflower.InputError, match=r"strategy\.share.*1"):
        run_experiment("my-gossip", {"strategy.share": 2})
    with pytest.raises(wattflower.InputError, match="Did you mean 'my-gossip'"):
        run_experiment("my-gosip")


def test_plugin_with_built_in_name_is_rejected(run_experiment, monkeypatch):
    monkeypatch.setattr(registry, "_discover_plugins", lambda group: {"dpsgd": ["package:Custom"]})
    with pytest.raises(wattflower.InputError, match="name of package:Custom and of a built-in"):
        run_experiment("dpsgd")


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("relay", "gossip", "named 'relay' already"),
        ("../up", "gossip", "letters, digits and hyphens"),
        ("custom", "sever", "Did you mean 'server'"),
        ("existing", "gossip", "not empty"),
    ],
)
def test_invalid_arguments_are_rejected_and_write_nothing(
    tmp_path, monkeypatch, name, kind, message
):
    monkeypatch.chdir(tmp_path)
    Path("existing").mkdir()
    Path("existing/README.md").write_text("contents")
    with pytest.raises(wattflower.InputError, match=message):
        scaffold(name, kind)
    assert [path.name for path in tmp_path.rglob("*")] == ["existing", "README.md"]


@pytest.mark.parametrize(("name", "kind"), [("edges", "gossip"), ("lambda", "model")])
def test_generated_identifier_shadows_no_name(run_experiment, tmp_path, name, kind):
    [source] = scaffold(name, kind, tmp_path / "new").glob("*/__init__.py")
    key, identifier = {
        "gossip": ("strategy.name", "MyEdges"),
        "model": ("model.name", "my_lambda"),
    }[kind]
    assert run_experiment("dpsgd", {key: f"{source}:{identifier}"}).summary.rounds == 2
