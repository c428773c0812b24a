"""The examples in the README, the manual and the docstrings run, and the links lead somewhere."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import pytest

import art_ext

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
EXAMPLES = {
    name: blocks
    for name, path in PAGES.items()
    if (blocks := re.findall(r"^```python\n(.*?)^```", path.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL))
}


@pytest.mark.parametrize("page", EXAMPLES)
@pytest.mark.slow
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ART_EXT_DATA", raising=False)
    namespace = {"__name__": "__main__"}
    for block in EXAMPLES[page]:
        exec(compile(block, page, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", PAGES[page].read_text(encoding="utf-8"))
    assert [link for link in links if not (PAGES[page].parent / link).exists()] == []


def test_the_tutorials_study_takes_at_most_15_lines():
    assert len(EXAMPLES["tutorial.md"][1].splitlines()) <= 15


def test_docstring_examples():
    names = [module.name for module in pkgutil.walk_packages(art_ext.__path__, "art_ext.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0
