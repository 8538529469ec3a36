"""The example: a real service with two workers, a watcher that is killed, and its page."""

import json
import runpy
import subprocess

import pytest
from sklearn.metrics import confusion_matrix

from streammetrics import load
from tests.command import ROOT
from tests.watch.events import address, fetch, last

pytestmark = pytest.mark.full
PIPES = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}


def check_incident(page):
    assert page.locator("#state li", has_text=" in mobile is 0.").count()
    assert page.locator("#segments td").first.inner_text() == "mobile"
    assert "Accuracy" in page.locator("#estimated").inner_text()
    assert page.locator(".plot path.incident").count()
    page.locator(".plot").first.hover()
    reading = page.locator(".plot output").first.text_content()
    assert "estimated 0." in reading
    assert "expected 0." in reading


def test_the_page_shows_each_status_as_the_service_is_broken_and_mended(
    cli, needs, browser, receiver, tmp_path
):
    for module in ("fastapi", "uvicorn"):
        needs(module=module)
    example = runpy.run_path(ROOT / "examples/service/play.py")
    line, asked = f"{example['WATCH']} --webhook {receiver.url}", []
    page, complaints, statuses = browser.new_page(), [], []
    for event in ("pageerror", "dialog"):
        page.on(event, lambda what: complaints.append(what))

    def follow(act, home):
        asked.extend(scan for _ in range(act.n_hours) for scan in next(hours))
        n_lines = len(asked) + len((tmp_path / "truth.jsonl").read_text().splitlines())
        page.locator("#lines", has_text=f"{n_lines:,} read").wait_for(timeout=400_000)
        page.locator("#status b", has_text=act.status).wait_for(timeout=60_000)
        statuses.append(page.locator("#status b").inner_text())
        assert f'streammetrics_status{{status="{act.status}"}} 1' in fetch(f"{home}metrics")
        assert page.request.get(f"{home}healthz").status == (200 if act.has_truths else 503)
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        page.set_viewport_size({"width": 1100, "height": 900})

    learning, healthy, incident, blind, mended = example["ACTS"]
    with example["service"](tmp_path) as url:
        hours = example["hours"](url, tmp_path)
        with cli.start(line, **PIPES) as watcher:
            page.goto(home := address(watcher), timeout=120_000)
            follow(learning, home)
            follow(healthy._replace(n_hours=healthy.n_hours - 2), home)
            asked += [scan for _ in range(4) for scan in next(hours)]
        page.locator("#silent").wait_for()  # The kill came just as the model degraded.
        assert (page.locator("#status").is_visible(), page.title()) == (False, "No answer")
        with cli.start(f"{line.replace('--port 0', '')} --port {home[17:-1]}", **PIPES):
            follow(incident._replace(n_hours=incident.n_hours - 2), home)
            assert not page.locator("#silent").is_visible()
            page.locator("#incidents").wait_for(timeout=60_000)
            check_incident(page)
            follow(blind, home)
            assert page.locator("#state li").first.inner_text().startswith("No truth since")
            follow(mended, home)
            assert not page.locator("#state li").count()
    assert statuses == ["Learning", "Healthy", "Incident", "Blind", "Healthy"]
    assert not complaints

    assert len([*(tmp_path / "logs").iterdir()]) == 2
    events = map(json.loads, (tmp_path / "truth.jsonl").read_text().splitlines())
    truths = {event["request"]["id"]: event["odd"] for event in events}
    found = last(cli(f"{line} --no-follow").stdout)
    tallies = [found[f"n_{x}"] for x in ("events", "waiting", "set_aside", "lost")]
    assert tallies == [len(truths), len(asked) - len(truths), 0, 0]
    assert found["n_corrected"] > 100
    kept = sum(map(load, (tmp_path / "history").glob("*.state"))).snapshot()
    for scanner, counts in kept.groups.items():
        judged = (x for x in asked if x["scanner"] == scanner and x["id"] in truths)
        pairs = [(truths[x["id"]], x["answer"]) for x in judged]
        assert (counts.confusion_matrix() == confusion_matrix(*zip(*pairs, strict=True))).all()
    told = [x for x in receiver.incidents() if not x.get("is_estimate")]
    for name, subject in (("group", "mobile"), ("problem", "no-truth")):
        assert [x["state"] for x in told if x.get(name) == subject] == ["opened", "resolved"]
    assert len(told) == 4
