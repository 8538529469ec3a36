import re

import streammetrics
from tests.command import ROOT


def test_the_version_is_the_newest_in_the_changelog(run):
    newest = re.search(r"(?m)^## (\S+)", (ROOT / "CHANGELOG.md").read_text("utf-8"))[1]
    assert streammetrics.__version__ == newest
    assert run("--version").out == f"streammetrics {newest}\n"
