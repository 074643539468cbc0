"""Every snippet in the docstrings and the manual runs, and prints what it shows."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import pytest

import centroidal as ct

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_docstrings():
    modules = [info.name for info in pkgutil.walk_packages(ct.__path__, "centroidal.")]
    modules = [name for name in modules if "._cuda" not in name]  # They need CuPy.
    results = [doctest.testmod(importlib.import_module(name)) for name in modules]
    assert sum(result.attempted for result in results) > 20
    assert sum(result.failed for result in results) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    text = page.read_text(encoding="utf-8")
    assert not re.search(r"```py(thon)?\n", text), "Only `pycon` snippets are run."
    parser, runner = doctest.DocTestParser(), doctest.DocTestRunner()
    snippets = parser.get_doctest(text.replace("```", ""), {}, page.name, None, 0)
    failed, attempted = runner.run(snippets)
    assert (failed, attempted) == (0, text.count(">>> "))
