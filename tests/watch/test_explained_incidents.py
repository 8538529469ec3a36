"""Incidents say why their metric fell. Each cause here is planted."""

import json
import re
import subprocess

import numpy as np
import pytest

from streammetrics.monitor.history import causes
from tests.command import eventually
from tests.watch.events import DAY, START, address, append, fetch, records

pytestmark = pytest.mark.slow

LINE = "watch log --time at --by shop --every 6h --history h --metric accuracy"
ONCE = f"{LINE} --no-follow"
PAST = "--reference-until 2023-11-29 --metric accuracy"  # after 14 days
CLASSES = ["cat", "dog", "<!here>"]
PIPES = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}


def traffic(days, shops, confused=lambda day, event: 0, errors=None, per_day=1200):
    """`shops(day)` has the shops' shares, and `confused` the chance to call a cat <!here>."""
    random, errors = np.random.default_rng(0), errors or {}
    for key, day in enumerate(np.sort(random.uniform(0, days, int(days * per_day))).tolist()):
        shares, (a, b, c, d) = shops(day), random.random(4).tolist()
        shop, true = [*shares][np.searchsorted(np.cumsum([*shares.values()]), a)], int(3 * b)
        event = {"id": f"row-{key}", "at": START + day * DAY, "shop": shop, "y_true": CLASSES[true]}
        event["y_pred"] = CLASSES[(true + (c < errors.get(shop, 0.05))) % 3]
        if true == 0 and d < confused(day, event):
            event["y_pred"] = "<!here>"
        yield event


def even(_):
    return {"app": 0.5, "web": 0.5}


def cats_on_the_web(day, event):
    return 0.9 * (day >= 15 and event["shop"] == "web")


def opening(printed):
    (found,) = (x for x in records(printed.out, "incident") if x["state"] == "opened")
    return found


def test_a_confusion_in_one_group_is_named_everywhere(run, tmp_path, receiver):
    append(tmp_path / "log", *(events := list(traffic(16, even, cats_on_the_web))))
    incident = opening(run(f"{ONCE} --examples id --webhook {receiver.url}"))
    why = incident["explanation"]
    (cause,) = why["causes"]
    assert (incident["group"], cause["true"], cause["pred"]) == ("web", "cat", "<!here>")
    assert why["new"] == pytest.approx(incident["value"])
    assert why["old"] == pytest.approx(incident["expected"], abs=0.02)
    assert why["model"]["low"] < -0.9 * 0.95 / 3 < why["model"]["high"]
    planted = {x["id"] for x in events if (x["y_true"], x["y_pred"]) == ("cat", "<!here>")}
    assert len(planted & {*cause["examples"]}) == 10

    (message,) = receiver.taken
    assert "is more often taken for “&lt;!here&gt;”" in message["text"]
    assert "<" not in message["text"] + message["blocks"][0]["text"]["text"]
    assert message["streammetrics"]["explanation"]["causes"][0]["true"] == "cat"
    assert "row-" not in json.dumps(message)

    (tmp_path / "log.jsonl").write_text((tmp_path / "log").read_text())
    for source in ("h", "log.jsonl --time at --by shop --every 6h --examples id"):
        (again,) = json.loads(run(f"backtest {source} {PAST} --format json").out)["incidents"]
        assert again["explanation"]["text"] == why["text"]
        assert again["explanation"]["causes"][0]["examples"] == cause["examples"]
    text, page = (run(f"backtest h {PAST} --format {x}").out for x in ("text", "html"))
    assert "more often taken for “<!here>”" in text
    assert "more often taken for “&lt;!here&gt;”" in page
    assert all(cause["examples"][0] in x for x in (text, page))


def test_a_pure_shift_of_traffic_is_not_blamed_on_the_model(run, tmp_path):
    def shops(day):
        return {"app": 0.2, "web": 0.8} if day >= 15 else {"app": 0.8, "web": 0.2}

    append(tmp_path / "log", *traffic(16, shops, errors={"web": 0.4}))
    incident = opening(run(ONCE))
    why = incident["explanation"]
    assert (incident["group"], why["causes"]) == (None, [])
    assert why["group_mix"]["low"] < -0.6 * 0.35 < why["group_mix"]["high"]
    assert why["model"]["low"] < 0 < why["model"]["high"]
    assert "more traffic from “web”" in why["text"].lower()


def test_neither_a_daily_cycle_in_the_mix_nor_an_old_outage_distorts_the_reference(run, tmp_path):
    """The weak shop has the nights, when the drop begins. On day 5, the same cats were confused."""

    def shops(day):
        return {"app": 0.2, "web": 0.8} if day % 1 < 0.5 else {"app": 0.8, "web": 0.2}

    def confused(day, _):
        return 1.0 * (day >= 15 or 5 <= day < 6)

    append(tmp_path / "log", *traffic(15.8, shops, confused, {"web": 0.2}))
    why = opening(run(ONCE))["explanation"]
    assert why["scope"] is None
    assert why["group_mix"]["low"] < 0 < why["group_mix"]["high"]
    assert why["old"] == pytest.approx(1 - 0.8 * 0.2 - 0.2 * 0.05, abs=0.015)
    assert (why["causes"][0]["pred"], why["causes"][0]["old"]) == ("<!here>", 0)


def test_a_shift_within_a_slice_is_a_change_of_mix(run, tmp_path):
    def shops(day):
        hard = 0.45 if day >= 15 else 0.05
        return {"app easy": 0.25, "app new": 0.25, "web easy": 0.5 - hard, "web hard": hard}

    events = list(traffic(16, shops, errors={"web hard": 0.6}))
    for event in events:
        event["shop"], event["task"] = event["shop"].split()
    append(tmp_path / "log", *events)
    incident = opening(run(ONCE.replace("--by shop", "--by shop --by task")))
    why = incident["explanation"]
    assert (incident["group"], why["causes"]) == ({"shop": "web"}, [])
    assert why["new"] == pytest.approx(incident["value"])
    assert why["group_mix"]["low"] < -0.8 * 0.55 < why["group_mix"]["high"]
    assert "where shop is web" in why["text"]
    assert "more traffic from task “hard”" in why["text"].lower()


def test_a_new_group_is_compared_with_all_rows(run, tmp_path):
    def shops(day):
        return {"app": 0.4, "kiosk": 0.3, "web": 0.3} if day >= 15 else {"app": 0.5, "kiosk": 0.5}

    append(tmp_path / "log", *traffic(16, shops, cats_on_the_web))
    incident = opening(run(ONCE))
    assert incident["group"] == "web"
    assert incident["explanation"]["causes"][0]["pred"] == "<!here>"
    assert incident["explanation"]["text"].endswith("so they are compared with all rows.")


def test_an_accepted_drop_is_the_level_that_a_further_one_is_compared_with(run, tmp_path):
    def confused(day, _):
        return 1.0 if day >= 19 else 0.4 * (day >= 15)

    append(tmp_path / "log", *traffic(20, even, confused, per_day=600))
    cause = opening(run(f"{ONCE} --reference-until 2023-12-03"))["explanation"]["causes"][0]
    assert (cause["old"], cause["new"]) == (pytest.approx(0.4, abs=0.1), 1)


def test_later_steps_stand_in_for_those_that_were_deleted(run, tmp_path):
    events = list(traffic(19, even, lambda day, x: cats_on_the_web(day - 3, x), per_day=600))
    append(tmp_path / "log", *events[: 16 * 600])
    run(ONCE)
    for path in sorted((tmp_path / "h").glob("*.state"))[: 14 * 4]:
        path.unlink()
    append(tmp_path / "log", *events[16 * 600 :])
    why = opening(run(ONCE))["explanation"]
    assert (why["causes"][0]["pred"], why["causes"][0]["old"]) == ("<!here>", 0)


def test_an_incident_is_explained_once_and_told_even_if_that_fails(run, tmp_path, monkeypatch):
    calls = []

    def fail(*_):
        calls.append(1)
        raise MemoryError

    monkeypatch.setattr(causes, "attribute", fail)
    monkeypatch.setattr("streammetrics.stats.attribution.attribute.RAISES_FAULTS", False)
    append(tmp_path / "log", *traffic(17, even, cats_on_the_web, per_day=600))
    incident = opening(printed := run(ONCE))
    assert "An incident has no explanation. Computing it raised MemoryError" in printed.err
    assert (incident["group"], incident["explanation"], len(calls)) == ("web", None, 1)


@pytest.mark.full
def test_the_page_leads_from_the_verdict_to_the_rows_after_a_restart(run, cli, tmp_path, browser):
    def confused(day, event):
        return cats_on_the_web(day, event) or 0.9 * (14 <= day < 14.5 and event["shop"] == "app")

    append(tmp_path / "log", *traffic(17, even, confused))
    told = records(run(f"{ONCE} --examples id").out, "incident")
    assert [x["state"] for x in told].count("resolved") == 1
    why = next(x["explanation"] for x in told if x["group"] == "web")
    with cli.start(f"{LINE} --examples id --port 0 --silent-after 10000d", **PIPES) as process:
        url = address(process)
        eventually(lambda: "Not recovered" in fetch(url), seconds=300)
        assert "row-" not in fetch(f"{url}metrics")
        for n_lines, width in enumerate((1200, 375), 1):
            page = browser.new_page(viewport={"width": width, "height": 800})
            page.goto(url)
            for key in ("Tab", "Enter", "Tab", "Enter"):
                page.keyboard.press(key)
            rows = page.locator("section:target details[open] li")
            assert rows.all_inner_texts() == why["causes"][0]["examples"]
            append(tmp_path / "log", "Traceback")
            page.locator("#lines", has_text=f"{n_lines} set aside").wait_for()
            assert rows.first.is_visible()
            assert page.evaluate("document.activeElement.textContent") == "10 examples"
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert "“app”" in page.locator("#why-earlier h3").inner_text()
            ids = re.findall(r' id="(.*?)"', page.content())
            assert len(ids) == len({*ids})
            page.screenshot(path=tmp_path / f"{width}.png", full_page=True)
