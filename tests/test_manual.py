"""Every example in the README and the docs runs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.command import ROOT
from tests.manual import PAGES, RECIPES, run_examples


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    subprocess.run([sys.executable, ROOT / "examples/digits.py", folder / "digits.csv"], check=True)
    return folder


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(p, marks=[pytest.mark.full] * ("workers" in p or "training" in p))
        for p in PAGES
        if p != RECIPES
    ],
)
@pytest.mark.slow
def test_examples_run_and_print_what_is_shown(page, demo, tmp_path, monkeypatch, request):
    shutil.copytree(demo, tmp_path / "build")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("MPLBACKEND", "agg")
    scope = {"spark": request.getfixturevalue("spark")} if "workers" in page else {}
    run_examples(page, scope)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\(([^):#]*)#?([\w-]*)\)", (ROOT / page).read_text("utf-8")
    ):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
