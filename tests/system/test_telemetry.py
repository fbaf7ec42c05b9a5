"""The .pth file of `wattflower quiet`, and the settings that disable Ray's outbound requests."""

import ast
import os
import subprocess
import venv

import pytest
from ray._private import node, ray_constants, services
from ray._private.accelerators import tpu
from typer.testing import CliRunner

from wattflower import InputError, cli
from wattflower.system import telemetry
from wattflower.system.private_api import disable_ray_telemetry

EXPECTED_VARIABLES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}


@pytest.fixture
def site_packages(tmp_path, monkeypatch):
    """The site-packages of an empty virtual environment, to which `wattflower quiet` writes."""
    venv.create(tmp_path / "environment", symlinks=True)
    [directory] = tmp_path.glob("environment/lib/*/site-packages")
    monkeypatch.setattr(telemetry.sysconfig, "get_path", lambda _: directory)
    return directory


def read_variables(site_packages, **variables):
    """Start that environment's Python silently, and return its Flower and Ray variables."""
    script = "import os; print({k: v for k, v in os.environ.items() if k[:3] in ('FLW', 'RAY')})"
    command = [site_packages.parents[2] / "bin" / "python", "-c", script]
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("FLWR", "RAY", "PYTHON"))}
    process = subprocess.run(command, env=inherited | variables, capture_output=True, text=True)
    assert process.stderr == ""
    return ast.literal_eval(process.stdout)


@pytest.mark.parametrize("editable", [False, True])
def test_pth_file_applies_only_while_wattflower_is_installed(site_packages, tmp_path, editable):
    package = (tmp_path if editable else site_packages) / "wattflower"
    package.mkdir()
    (package / "__init__.py").write_text("raise ImportError('importing it would slow each start')")
    if editable:
        (site_packages / "_wattflower.pth").write_text(str(tmp_path))
    telemetry.install_environment_defaults()
    assert read_variables(site_packages) == EXPECTED_VARIABLES
    override = {"FLWR_TELEMETRY_ENABLED": "1"}
    assert read_variables(site_packages, **override) == EXPECTED_VARIABLES | override

    # pip leaves the checkout, and any package directory that holds files of other programs.
    (site_packages / "_wattflower.pth" if editable else package / "__init__.py").unlink()
    assert read_variables(site_packages) == {}


def test_quiet_command_reports_effect_on_other_apps(site_packages):
    output = CliRunner().invoke(cli.app, ["quiet"]).output
    assignments = [f"{name}={value}" for name, value in EXPECTED_VARIABLES.items()]
    for text in (str(site_packages), "other Flower apps", "app's dependencies", *assignments):
        assert text in output


def test_unwritable_environment_raises_input_error(site_packages):
    site_packages.rmdir()
    with pytest.raises(InputError, match=r"^Cannot write .*wattflower-quiet.pth"):
        telemetry.install_environment_defaults()


@pytest.mark.parametrize("cluster_mode", ["0", "false"])
def test_ray_probes_no_address_and_queries_no_metadata(monkeypatch, cluster_mode):
    def fail_test(*_, **__):
        pytest.fail("Ray would send an outbound request")

    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", cluster_mode)
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", fail_test)
    monkeypatch.setattr(node.Node, "start_api_server", fail_test)
    monkeypatch.setattr(tpu, "_get_tpu_metadata", fail_test)
    monkeypatch.setattr(tpu.requests, "get", fail_test)
    disable_ray_telemetry()
    assert services.get_node_ip_address() == "127.0.0.1"
    assert tpu.TPUAcceleratorManager.get_current_node_tpu_pod_type() is None
    node.Node.start_api_server(None)
