"""Every example in the manual runs, and so does every notebook."""

import re
import shlex
from pathlib import Path

import pytest

from docs import reference

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_examples(page):
    return re.findall(r"```(python|console)\n(.*?)```", page.read_text("utf-8"), re.S)


@pytest.mark.parametrize("page", list(filter(extract_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for kind, code in extract_examples(page):
        if kind == "python":
            exec(code, namespace)
            continue
        pytest.importorskip("pyarrow")
        from jaxfront.cli.app import run

        for line in code.replace("\\\n", " ").splitlines():
            assert run(shlex.split(line)[2:]) == 0, line


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.name)
def test_notebook_runs(path, tmp_path, monkeypatch):
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbclient.NotebookClient(nbformat.read(path, 4), resources={"metadata": {"path": tmp_path}}).execute()
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))


def test_reference_matches_docstrings():
    assert (ROOT / "docs" / "api.md").read_text("utf-8") == reference.build_page(), "run: python -m docs.reference"


def test_links_and_named_tests_exist():
    tests = "".join(path.read_text("utf-8") for path in (ROOT / "tests").rglob("*.py"))
    for page in PAGES:
        text = page.read_text("utf-8")
        assert [link for link in re.findall(r"\]\(([^)#]+)", text) if not (page.parent / link).exists()] == []
        assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in tests] == []
