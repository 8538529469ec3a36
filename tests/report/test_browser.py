import re
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

from streammetrics import Accumulator, ScoreAccumulator
from tests.cli.test_backtest import LINE, NAMES, write_log
from tests.report.test_charts import rare_scores, readings
from tests.report.test_page import LABELS, busy_report

pytestmark = pytest.mark.full
CUT_OFF = """[document.documentElement, ...document.querySelectorAll(".scroll")]
    .filter((box) => box.scrollWidth > box.clientWidth).length"""


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a report in Chromium, and checks that it fetched nothing and raised no error."""
    path, requests, complaints = tmp_path / "report.html", [], []

    def open_page(report):
        path.write_text(report.to_html(), "utf-8")
        page = browser.new_page()
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: complaints.append(what))
        page.goto(path.as_uri())
        return page

    yield open_page
    assert (requests, complaints) == ([path.as_uri()], [])


def classes(page):
    return page.locator("#classes tr:not([hidden]) td:first-child").all_text_contents()


def thousand_classes():
    names, true = np.array([f"item {n}" for n in range(1000)]), np.arange(2000) % 1000
    return Accumulator().update(names[true], names[np.r_[true[:-1], 0]]).report()


def test_the_page_fits_each_width_and_theme_and_its_charts_can_be_read(opened):
    page = opened(busy_report())
    for width in (360, 780, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(CUT_OFF) == 0
    assert classes(page) == LABELS
    for order in ((0, 3, 2, 1), (1, 2, 3, 0)):
        page.locator("#classes button", has_text="F1").click()
        assert classes(page) == [LABELS[i] for i in order]
    page.locator(".by-time .plot").hover(position={"x": 1, "y": 50})
    assert page.locator(".by-time output").inner_text().startswith("1970-01-01: accuracy 0.")
    for scheme, media, is_white in (("dark", "screen", False), ("dark", "print", True)):
        page.emulate_media(color_scheme=scheme, media=media)
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (colour == "rgb(255, 255, 255)") == is_white


def test_a_long_table_sorts_from_the_top_and_filters(opened):
    page = opened(thousand_classes())
    assert classes(page)[0] == "item 999"
    box = page.locator(".scroll.long")
    box.evaluate("box => box.scrollTop = 5000")
    page.locator("#classes button", has_text="class").click()
    assert classes(page)[:11] == [f"item {n}" for n in range(11)]
    assert box.evaluate("box => box.scrollTop") == 0
    page.get_by_label("Filter classes").fill("ITEM 123")
    assert classes(page) == ["item 123"]
    assert page.locator(".tools output").inner_text().startswith("1 of 1,000 classes")


def test_printing_keeps_every_row_and_repeats_the_headings(opened, needs):
    (page := opened(thousand_classes())).emulate_media(media="print")
    assert page.locator(".scroll.long").evaluate("box => box.scrollHeight <= box.clientHeight")
    pdf, command = page.pdf(), [needs(program="pdftotext"), "-layout", "-", "-"]
    text = subprocess.run(command, input=pdf, capture_output=True, check=True).stdout.decode()
    assert len(set(re.findall(r"item (\d+) +\d\.\d\d", text))) == 1000
    assert re.match(r"\s*class +precision", text.split("\f")[2])


def test_a_backtest_charts_the_group_that_it_names(opened, run, tmp_path):
    write_log(tmp_path)
    page = opened(SimpleNamespace(to_html=lambda: run(f"{LINE} --by shop --format html").out))
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.get_by_role("cell", name=NAMES[7]).count() == 1
    (plot := page.locator(".plot").last).hover(
        position={"x": plot.bounding_box()["width"] - 2, "y": 50}
    )
    assert re.search(
        r"measured 0\.[0-7].*expected 0\.[89]", page.locator("output").last.inner_text()
    )


def test_a_pasted_name_comes_first_in_the_filter(opened):
    names = [*(f"card {n} lost" for n in range(40)), "lost card", "card lost", "x" * 200]
    page = opened(Accumulator().update(names, names).report())
    before, box = classes(page), page.get_by_label("Filter classes")
    box.fill(" Lost card ")
    assert (classes(page)[0], len(classes(page))) == ("lost card", 42)
    box.fill("x" * 200)
    assert len(classes(page)) == 1
    box.fill("")
    assert classes(page) == before


def test_the_keyboard_reads_the_thresholds_of_a_curve(opened):
    report = ScoreAccumulator().update(*rare_scores()).report(zero_division=0)
    page, expected = opened(report), readings(report)[1]
    page.locator(".plot").first.focus()
    for key, place in [
        ("Tab", 0),
        ("ArrowRight", 1),
        ("PageDown", 11),
        ("End", -1),
        ("ArrowLeft", -2),
    ]:
        page.keyboard.press(key)
        assert page.locator(".plot output:visible").inner_text() == expected[place]
