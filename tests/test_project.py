"""The project's own rules: layers, docstrings, and docs whose examples run."""

import ast
import doctest
import re
import shlex
from importlib import import_module
from pathlib import Path

import pytest
from typer.testing import CliRunner

import vicinal
from vicinal.cli import app

ROOT, PACKAGE = Path(__file__).parent.parent, Path(vicinal.__file__).parent
LAYERS = ["runtime", "metrics", "search", "index", "spatial", "estimators", "dask"]
LAYERS += ["bayes", "learned", "plot", "tables", "persistence", "precompile", "cli", "__main__"]
SOURCES = sorted(path for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def module_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


def test_imports_point_down():
    for path in SOURCES:
        own = LAYERS.index(module_of(path).split(".")[1])
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name in node.names:
                    parts = f"{getattr(node, 'module', '')}.{name.name}".strip(".").split(".")
                    if parts[0] == "vicinal" and parts[1:2] and parts[1] in LAYERS:
                        assert LAYERS.index(parts[1]) <= own, f"{path.name} imports {'.'.join(parts)}"


def test_public_names_have_docstrings():
    assert [name for name in vicinal.__all__ if not getattr(vicinal, name).__doc__] == []


@pytest.mark.parametrize("path", [path for path in SOURCES if ">>>" in path.read_text("utf-8")], ids=module_of)
def test_docstring_examples(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(import_module(module_of(path)))
    assert results.attempted and not results.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages(page, tmp_path, monkeypatch):
    text, names = page.read_text("utf-8"), {}
    for target in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", text):
        assert (page.parent / target).exists(), target
    if "import torch" in text:
        pytest.importorskip("torch", reason="PyTorch is not installed")
    monkeypatch.chdir(tmp_path)
    for language, code in re.findall(r"(?ms)^```(python|sh)\n(.*?)^```", text):
        if language == "python":
            exec(code, names)
        for line in re.findall(r"(?m)^vicinal .*", code.replace("\\\n", " ")) if language == "sh" else []:
            done = CliRunner().invoke(app, shlex.split(line, comments=True)[1:], catch_exceptions=False)
            assert done.exit_code == 0, done.output
