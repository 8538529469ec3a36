"""The example: a real service with two workers, a watcher that is killed, and its page."""

import runpy
import subprocess

import pytest
from sklearn.metrics import confusion_matrix

from streammetrics import load
from tests.command import ROOT, eventually
from tests.watch.events import address, fetch, last

pytestmark = pytest.mark.full
PIPES = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}


def test_from_the_logs_of_a_service_to_a_page_and_a_message(
    cli, needs, browser, receiver, tmp_path
):
    for module in ("fastapi", "uvicorn"):
        needs(module=module)
    example = runpy.run_path(ROOT / "examples/service/play.py")
    line, asked = f"{example['WATCH']} --webhook {receiver.url}", []
    with example["service"](tmp_path) as url:
        hours = example["hours"](url, tmp_path)
        for n_hours in (150, 212):  # the second kill comes just as the model degrades
            with cli.start(line, **PIPES) as watcher:
                address(watcher)
                asked += [scan for _ in range(n_hours) for scan in next(hours)]
                eventually(lambda: any((tmp_path / "history").glob("*.state")))
        with cli.start(line, **PIPES) as watcher:
            page, complaints = browser.new_page(), []
            for event in ("pageerror", "dialog"):
                page.on(event, lambda what: complaints.append(what))
            page.goto(home := address(watcher), timeout=120_000)
            asked += [scan for hour in hours for scan in hour]
            page.get_by_text(f"{len(asked):,} matched, 0 pending").wait_for(timeout=400_000)
            page.locator("#state li", has_text="recall:False in mobile").wait_for(timeout=60_000)
            assert page.locator("#segments td").first.inner_text() == "mobile"
            assert page.locator("#share").inner_text().startswith("100%")
            assert "hours ago" in page.locator("#age").inner_text()
            assert "Accuracy" in page.locator("#estimated").inner_text()
            assert page.locator(".plot path.incident").count()
            page.locator(".plot").first.hover()
            assert "estimated 0." in page.locator(".plot output").first.text_content()
            page.set_viewport_size({"width": 375, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") <= 375
            assert "streammetrics_open_incidents 2" in fetch(f"{home}metrics")
        page.locator("#silent").wait_for()
        assert not complaints
    assert len([*(tmp_path / "logs").iterdir()]) == 2
    found = last(cli(f"{line} --no-follow").stdout)
    assert [found[f"n_{x}"] for x in ("events", "malformed", "duplicate")] == [len(asked), 0, 0]
    assert found["n_corrected"] > 100
    kept = sum(map(load, (tmp_path / "history").glob("*.state"))).snapshot()
    for scanner, counts in kept.groups.items():
        pairs = [(x["truth"], x["answer"]) for x in asked if x["scanner"] == scanner]
        assert (counts.confusion_matrix() == confusion_matrix(*zip(*pairs, strict=True))).all()
    told = [(x["state"], x["group"]) for x in receiver.incidents() if not x["is_estimate"]]
    assert told == [("opened", "mobile")]
