import io
import pickle
import subprocess
import sys

import pytest

from streammetrics import Accumulator, PairedAccumulator, Slices
from streammetrics.migrations import pickles
from streammetrics.report.document import (
    Cards,
    Cell,
    DataTable,
    Document,
    Fact,
    Facts,
    Finding,
    Findings,
    Heading,
    Paragraph,
    Section,
)
from streammetrics.report.output import annotate_comparison, annotate_report, render
from streammetrics.report.report import ReportViews
from streammetrics.report.verdict import Change, Check, Status, Verdict
from streammetrics.report.writers import html, markdown, text
from tests.report.test_page import busy_report

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CHECK = Check("accuracy", "", 4, 0.5, "no drop", Status.WORSE, Change(0.9, -0.5, -0.3, 1), False)
VERDICT = Verdict([CHECK._replace(message="It fell.")], True, ("old", "new"))


def annotated(report):
    about = {"Source": "a.csv"}
    return annotate_report(
        report, about=about, n_filtered=3, verdict=VERDICT, matrix=True, confused=2
    )


def comparison():
    report = PairedAccumulator().update([0, 1, 1], [0, 1, 0], [1, 1, 1]).report()
    return annotate_comparison(report, ("old", "new"), VERDICT)


def sliced_report():
    slices = Slices(Accumulator()).update([0, 1] * 20, [0, 1, 0, 0] * 10, group={"g": [7, 8] * 20})
    return slices.report()


@pytest.mark.parametrize(
    ("writer", "escaped"),
    [(text, r"<x>\x1b"), (markdown, r"\<x\>\\x1b"), (html, r"&lt;x&gt;\x1b")],
)
def test_users_text_stays_text_in_every_block(writer, escaped):
    name = "<x>\x1b"
    blocks = [
        Heading(name),
        Paragraph(name),
        Facts([Fact(name, name)]),
        Findings([Finding(name, name)]),
        Cards([(name, Cell(name, under=name))]),
        DataTable([name], [[name], [Cell(name)]], note=name),
    ]
    written = writer.write(Document([Section(blocks)]))
    assert written.count(escaped) == 13
    assert name not in written


@pytest.mark.parametrize("writer", [text, markdown, html])
@pytest.mark.parametrize("view", ["outline", "page"])
def test_every_writer_takes_every_document(writer, view):
    written = writer.write(getattr(ReportViews(annotated(busy_report())._summary), view)())
    for words in ("The gate failed", "It fell.", "Confusion matrix", "ROC AUC", "Over time"):
        assert words in written


def test_annotating_leaves_the_report_as_it_was():
    report = busy_report()
    before = report.to_json()
    assert annotated(report).to_json() != before
    assert report.to_json() == before


@pytest.mark.parametrize("make", [lambda: annotated(busy_report()), sliced_report, comparison])
def test_a_pickle_is_whole_and_names_only_what_will_not_move(make):
    named = set()

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    restored = Unpickler(io.BytesIO(pickle.dumps(report := make()))).load()
    stable = {"streammetrics.Interval", "streammetrics.migrations.pickles.restore"}
    assert {name for name in named if not name.startswith("numpy")} <= stable
    assert type(restored) is type(report)
    for form in ("text", "markdown", "json", "html"):
        assert render([restored], form) == render([report], form)


def test_a_pickle_of_a_later_release_is_refused():
    restore, (name, version, stored) = sliced_report().__reduce__()
    assert version == pickles.STORED_VERSION
    with pytest.raises(ValueError, match="Upgrade streammetrics"):
        restore(name, version + 1, stored)


@pytest.mark.slow
def test_nothing_of_the_page_is_loaded_until_a_page_is_asked_for():
    code = """
import sys, streammetrics
report = streammetrics.ScoreAccumulator().update([0, 1], [0.2, 0.7]).report()
str(report), report.to_markdown(), report.to_json(), report.to_csv()
assert not {"jinja2", "streammetrics.report.page"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
