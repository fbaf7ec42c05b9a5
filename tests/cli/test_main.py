import subprocess
import sys


def test_list_and_new_load_no_torch_flower_or_ray(tmp_path):
    script = """
import sys, wattflower.cli
for arguments in (["list"], ["new", "my-gossip", "--out", sys.argv[1]]):
    wattflower.cli.app(arguments, standalone_mode=False)
print({'torch', 'flwr', 'ray'} & set(sys.modules))
"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert output.endswith("run it.\nset()\n")


def test_demo_run_loads_no_library_that_only_other_features_need(tmp_path):
    script = """
import sys, wattflower.cli
wattflower.cli.app(["run", "--set", "rounds=1", "--out", sys.argv[1]], standalone_mode=False)
libraries = "ray sklearn optuna torchvision transformers scipy.optimize scipy.stats torch._dynamo"
libraries += " networkx triton wattflower.api"
print(set(libraries.split()) & set(sys.modules))
"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "run"], text=True)
    assert output.endswith("\nset()\n")


def test_report_modules_load_no_library_for_training_or_graphs():
    script = """
import sys, wattflower.reporting.report, wattflower.reporting.terminal
print({"torch", "flwr", "networkx", "scipy.sparse", "scipy.special"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_no_exit_handler_precedes_the_skipped_teardown():
    """Only that of `logging` may be skipped, since its stream handlers flush each record."""
    script = """
import atexit, logging
handler_count = atexit._ncallbacks()
import wattflower.cli
print(atexit._ncallbacks() - handler_count)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0\n"
