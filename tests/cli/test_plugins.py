from wattflower.config import catalog


def test_list_includes_every_component_type(run_command):
    exit_code, stdout, _ = run_command("list")
    assert exit_code == 0
    for name in ("skiptrain-pl", "small-world", "leaf-cnn", "resnet18", "femnist", "phone", "demo"):
        assert name in stdout
    assert "Did you mean 'models'?" in run_command("list", "model")[2]


def test_stored_summaries_equal_generated_ones():
    stored = catalog.SUMMARIES_PATH.read_text(encoding="utf-8")
    assert stored == catalog.format_summaries_file(), "Run: python -m wattflower.config.catalog"
