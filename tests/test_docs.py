import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import wattflower

CHECKOUT = Path(__file__).parent.parent
PAGES = [*sorted(CHECKOUT.glob("*.md")), *sorted(CHECKOUT.glob("docs/*.md"))]


def list_anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose.lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_reference_page_equals_generated_output():
    generated = subprocess.check_output([sys.executable, CHECKOUT / "docs" / "reference.py"])
    assert (CHECKOUT / "docs" / "reference.md").read_bytes() == generated


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            assert anchor in list_anchors(target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_examples_run_and_toml_examples_load(page, tmp_path, monkeypatch):
    """Code blocks marked `py` are incomplete fragments, and are not executed."""
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```(python|toml)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for language, example in examples:
        Path(f"example.{language}").write_text(example, encoding="utf-8")
        if language == "python":
            runpy.run_path("example.python")
        else:
            assert wattflower.load("example.toml") != wattflower.Experiment()
