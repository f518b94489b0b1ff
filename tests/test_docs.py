"""The manual is true: its examples run, its links lead somewhere, and its tables match the code."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import nbclient
import nbformat
import pytest

from demitasse.cli.main import COMMANDS
from demitasse.data import images, mnist

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
_BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
_RUNNERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}
_PATH = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])


def blocks(page):
    return _BLOCK.findall(PAGES[page].read_text())


def run(*command, folder="."):
    environment = os.environ | {"PATH": _PATH}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)
    assert not result.returncode, f"{command[-1]}\n{result.stdout}\n{result.stderr}"
    return result.stdout


@pytest.fixture(scope="session")
def examples_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    run("demitasse", "demo", "-iterations", "100", "-device", "cpu", folder=folder)
    for part, count in (("train", 400), ("test", 20)):
        digits = mnist.load(part, None)
        for number, (digit, label) in enumerate(zip(digits.images[:count], digits.labels)):
            path = folder / "pictures" / part / ("odd" if label % 2 else "even") / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(images.encode(digit[None], "PNG"))
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if any(b[0] in _RUNNERS for b in blocks(page))])
def test_the_examples_run(page, examples_folder):
    shutil.copytree(examples_folder, ".", dirs_exist_ok=True)
    for language, title, text in blocks(page):
        if title:
            Path(title).write_text(text)
        elif language in _RUNNERS:
            run(*_RUNNERS[language], text)


@pytest.mark.slow
def test_the_notebook_runs_and_plots(monkeypatch):
    monkeypatch.setenv("PATH", _PATH)
    notebook = nbclient.execute(nbformat.read(ROOT / "docs/inspection.ipynb", 4), timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 4


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", PAGES[page].read_text())
    assert not [target for target in targets if not (PAGES[page].parent / target).exists()]


def test_the_table_of_layers_is_current():
    assert run(sys.executable, ROOT / "docs/layer_table.py") == PAGES["layers.md"].read_text(), "make layers"


def test_each_command_and_variable_is_listed():
    source = "".join(path.read_text() for path in ROOT.glob("src/**/*.py"))
    names = {
        *re.findall(r"DEMITASSE_[A-Z_]+", source),
        *(name for group in COMMANDS.values() for name in group),
    }
    assert not {name for name in names if f"`{name}`" not in PAGES["commands.md"].read_text()}
