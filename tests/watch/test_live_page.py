"""The live page's figures and times, and how it behaves in a browser."""

import json
import re
import subprocess

import pytest

from tests.command import eventually
from tests.watch.events import DAY, HOUR, START, address, append, fetch, halves, pair, traffic

PIPES = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}


def page_with(url, words):
    return eventually(lambda: words in (page := fetch(url)) and page, seconds=300)


def readings(page):
    """What pointing at the first chart shows, from left to right."""
    return sorted(json.loads(re.search(r"data-readings='(.*?)'", page)[1]))


def test_the_page_says_up_to_when_truth_is_complete(cli, tmp_path):
    predictions, truths = halves([*traffic(8, per_hour=30)], lambda event: 2 * DAY)
    truths = [x for x in truths if x["at"] < START + 8 * DAY]
    append(tmp_path / "log", *predictions)
    append(tmp_path / "truth", *truths)
    with cli.start("watch log --truth truth --id id --time at --port 0", **PIPES) as process:
        page = page_with(url := address(process), f"{len(predictions) + len(truths):,} read")
        until = re.search(r"\nstreammetrics_truth_complete\S+ (\S+)", fetch(f"{url}metrics"))[1]
    assert re.search(r">up to 2023-11-20 2[123]:\d\d UTC, 2 days before the last", page)
    assert START + 6 * DAY - 3 * HOUR < float(until) <= START + 6 * DAY
    assert "of recent predictions" not in page


def test_a_challenger_that_stops_answering_shows_the_rows_compared(cli, tmp_path):
    append(tmp_path / "log", *(pair(1, int(n % 4 > 0), new=1) for n in range(1000)))
    with cli.start("watch log --against new --missing skip --port 0", **PIPES) as process:
        page = page_with(url := address(process), "1,000 rows compared")
        assert (">better<" in page, "no usable answer" in page) == (True, False)
        append(tmp_path / "log", *[pair(1, 1)] * 500)
        page = page_with(url, "It gave no usable answer to 500 requests.")
        assert "streammetrics_challenger_compared 1000.0" in fetch(f"{url}metrics")
    assert (">better<" in page, ">stopped answering<" in page) == (False, True)
    assert "1,000 rows compared" in page
    assert "Requests are taken as independent." in page


def test_the_page_counts_the_misses_that_had_no_answer(cli, tmp_path):
    append(tmp_path / "log", *[pair()] * 7, *[pair(pred=None)] * 3)
    with cli.start("watch log --port 0", **PIPES) as process:
        page = page_with(address(process), "10 rows with truth")
    assert "No usable answer came in 3 of them, which count as misses." in page


def test_times_are_local_across_the_end_of_summer_time_and_a_pause_is_a_gap(cli, tmp_path):
    """In Paris, 29 October 2023 had 25 hours, and began at 22:00 UTC on the 28th."""
    midnight = 1_698_530_400
    hours = [*range(10), *range(13, 26)]
    append(tmp_path / "log", *(pair(at=midnight + hour * HOUR) for hour in hours))
    with cli.start(
        "watch log --time at --history h --tz Europe/Paris --port 0", **PIPES
    ) as process:
        page = page_with(address(process), "at 2023-10-30 00:00 CET")
    assert "UTC" not in page
    assert "2023-10-29 to 2023-10-30 (Europe/Paris)" in page
    first = [(x, text[11:16]) for x, _, text in readings(page)[:5]]
    assert first == [(0, "00:00"), (4, "01:00"), (8, "02:00"), (12, "02:00"), (16, "03:00")]
    assert '<span style="left: 52.0%">12:00</span>' in page
    assert re.search(r'class="series0"><path d="(.*?)"', page)[1].count("M") == 2


@pytest.mark.parametrize("steps", ["--history h --every 1d", "--window 60d"])
def test_days_without_rows_are_a_gap_and_an_unfinished_day_is_partial(cli, tmp_path, steps):
    days = [0, 1, 2, 6, 7]
    events = [
        pair(1, int(n % 10 > day % 2), at=START + day * DAY) for day in days for n in range(100)
    ]
    append(tmp_path / "log", *events, *[pair(1, 0, at=START + 8 * DAY)] * 3)
    with cli.start(f"watch log --time at {steps} --port 0", **PIPES) as process:
        page = page_with(address(process), "503 read")
    assert readings(page)[-1][-1] == "2023-11-23 (partial): measured 0.000, 3 rows"
    assert 'class="band partial' in page
    line = re.search(r'class="series0"><path d="(.*?)"', page)[1]
    assert (line.count("M"), line.count(",")) == (2, len(days))


@pytest.fixture
def short_incident(cli, tmp_path):
    """A watcher of 16 days in which every answer was wrong for two hours, 20 hours ago."""
    events = [*traffic(16, per_hour=60)]
    for event in events:
        if 15 * 24 + 2 <= (event["at"] - START) / HOUR < 15 * 24 + 4:
            event["y_pred"] = 1 - event["y_true"]
    append(tmp_path / "log", *events)
    line = "watch log --time at --by shop --history h --tz Asia/Tokyo --port 0"
    with cli.start(f"{line} --silent-after 10000d", **PIPES) as process:
        page_with(url := address(process), ">resolved<")
        yield url


def test_a_short_incident_has_a_range_of_its_own_and_the_expected_level(short_incident):
    def shade(page):
        start, end = re.search(r'class="band incident" d="M(.*?),0H(.*?)V', page).groups()
        return float(end) - float(start)

    whole = fetch(short_incident)
    links = {name: link for link, name in re.findall(r'<a href="(\?.*?)".*?>(.*?)</a>', whole)}
    names = ["All", "Last 7 days", "Last 24 hours", "Last 6 hours", "Incident of 30 Nov, 11:00"]
    assert [*links] == names
    views = {name: fetch(short_incident + link) for name, link in links.items()}
    assert shade(whole) < 2 < 20 < shade(views[names[-1]])
    assert "band incident" not in views["Last 6 hours"]
    assert len(readings(views["Last 24 hours"])) == 24
    worst = next(text for *_, text in readings(views[names[-1]]) if "11:00" in text)
    assert re.fullmatch(r"2023-11-30 11:00: measured 0\.000, expected 0\.9[45]\d, \d+ rows", worst)
    assert "time (Asia/Tokyo)" in whole
    assert ">2023-11-30 11:00<" in whole
    assert readings(fetch(f"{short_incident}?range=%3Cb%3E")) == readings(whole)


@pytest.mark.full
def test_a_refresh_keeps_the_selection_the_focus_the_scroll_and_the_range(
    short_incident, browser, tmp_path
):
    page, complaints = browser.new_page(viewport={"width": 900, "height": 500}), []
    page.on("pageerror", lambda what: complaints.append(what))
    page.goto(short_incident)
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    page.locator("[aria-current]", has_text="Last 24 hours").wait_for()
    (plot := page.locator(".plot").first).hover()
    page.evaluate("getSelection().selectAllChildren(document.querySelector('#lines'))")
    top = plot.bounding_box()["y"]
    assert page.evaluate("scrollY") > 0

    append(tmp_path / "log", *["Traceback"] * 500)  # which puts a problem above all of that
    page.locator("#state li", has_text="Unusable lines since 2023-12-01 08:59 JST").wait_for()
    assert page.title() == "Blind: log"
    assert page.evaluate("getSelection().toString()") == (
        "23,540 read: 23,040 counted, 0 waiting, 500 set aside; 0 lost"
    )
    assert page.evaluate("document.activeElement.textContent") == "Last 24 hours"
    assert page.locator("[aria-current]").inner_text() == "Last 24 hours"
    assert plot.bounding_box()["y"] == pytest.approx(top, abs=1)
    assert plot.locator("output").is_visible()
    refreshed = page.locator("main").text_content().replace(plot.text_content(), "")
    page.reload()
    assert page.locator("main").text_content().split() == refreshed.split()
    assert not complaints
