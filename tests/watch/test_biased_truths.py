"""`watch` on truths that are no fair sample, against scikit-learn on the truths of all rows."""

import http.server
import json
import shutil
import sqlite3
import threading
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, precision_score, recall_score

from streammetrics import AuditAccumulator, combine
from streammetrics.stats.strata import biased_parts
from streammetrics.watch import parking
from streammetrics.watch.outputs.figures import LiveFigures
from streammetrics.watch.outputs.page import Page
from streammetrics.watch.outputs.series import WatchCollector
from streammetrics.watch.outputs.time_series import TimeSeriesCache
from tests.watch.events import DAY, HOUR, START, append, last, lines, records

JOINED = "watch log.jsonl --truth truth.jsonl --id id --time at --no-follow"
WHOLE = "watch log.jsonl --time at --no-follow"


class Traffic(NamedTuple):
    at: np.ndarray
    true: np.ndarray
    pred: np.ndarray
    chance: np.ndarray  # a uniform number for each row, which decides whether it is labelled

    @classmethod
    def of(cls, n=20_000, span=HOUR * 0.9, recall=lambda at: 0.52, seed=0):
        random = np.random.default_rng(seed)
        at = np.sort(random.uniform(0, span, n))
        is_fraud = random.random(n) < 0.2
        is_flagged = random.random(n) < np.where(is_fraud, recall(at), 0.03)
        true, pred = (np.where(x, "fraud", "fine") for x in (is_fraud, is_flagged))
        return cls(at, true, pred, random.random(n))

    def reviewed(self, share):
        """All flagged rows, and this share of the others."""
        return (self.pred == "fraud") | (self.chance < share)

    def recall(self, rows=slice(None)):
        return recall_score(self.true[rows], self.pred[rows], pos_label="fraud")

    def write(self, is_labelled, delay=1.0, is_whole=False, **more):
        columns = {"at": START + self.at, "y_pred": self.pred, "id": np.arange(len(self.at))} | more
        if is_whole:
            columns["y_true"] = np.where(is_labelled, self.true, None)
        rows = zip(*(x.tolist() for x in columns.values()), strict=True)
        Path("log.jsonl").write_text(lines(*(dict(zip(columns, x, strict=True)) for x in rows)))
        times = START + self.at + delay
        ids = [x for x in np.argsort(times).tolist() if is_labelled[x]]
        truths = ({"id": x, "y_true": str(self.true[x]), "at": times[x]} for x in ids)
        Path("truth.jsonl").write_text(lines(*truths))


def fraud(window):
    return next(x for x in window["classes"] if x["label"] == "fraud")


def problems(printed):
    return [(x["problem"], x["state"]) for x in records(printed, "health")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        JOINED,
        f"{JOINED} --task audit",
        f"{JOINED} --score p",
        f"{JOINED} --by shop --by app",
        WHOLE,
        f"{WHOLE} --missing skip",
        f"{WHOLE} --task audit",
        f"{WHOLE} --id id",
    ],
)
def test_recall_is_unknown_from_flagged_rows_and_right_with_an_audit(run, command):
    rows = Traffic.of()
    ids = np.arange(len(rows.at))
    more = {"p": np.where(rows.pred == "fraud", 0.9, 0.1), "shop": ids % 3, "app": ids % 2}
    command += " --pos-label fraud" * ("--score" in command)
    is_whole = "--truth" not in command
    rows.write(rows.reviewed(0), is_whole=is_whole, **more)
    window = last(run(command).out)["window"]
    assert fraud(window)["recall"] is window["accuracy"] is None
    assert "No row that was predicted as 'fine' has a label" in window["reason"]
    precision = precision_score(rows.true, rows.pred, pos_label="fraud")
    assert fraud(window)["precision"] == pytest.approx(precision)

    rows.write(labelled := rows.reviewed(0.02), is_whole=is_whole, **more)
    window = last(run(f"{command} --history h").out)["window"]
    assert rows.recall(labelled) > 0.95
    assert fraud(window)["recall_low"] < rows.recall() < fraud(window)["recall_high"] < 0.75
    assert window["accuracy"] == pytest.approx(accuracy_score(rows.true, rows.pred), abs=0.03)
    assert (window["n_samples"], window["n_labelled"]) == (len(ids), labelled.sum())
    assert "roc_auc" not in window
    audit = AuditAccumulator().update(np.where(labelled, rows.true, None), rows.pred)
    merged = json.loads(run("merge h --format json").out)
    for found in (window, merged):
        assert fraud(found)["recall"] == pytest.approx(*audit.metrics("recall:fraud").values())


@pytest.mark.parametrize("by", ["", "--by shop", "--by shop --by app"])
def test_predictions_far_ahead_of_their_truths_wait_on_disk_and_count_once(run, monkeypatch, by):
    monkeypatch.setattr(parking, "BLOCK_CELLS", 50)
    rows = Traffic.of(6000, span=6 * HOUR)
    ids, labelled = np.arange(len(rows.at)), rows.reviewed(0.1)
    n_blocks = []
    for hours in (0, 1.5, 1.7, 4, 6):  # of predictions whose truths have come, at each restart
        has_truth = labelled & (rows.at < hours * HOUR)
        rows.write(has_truth, 7 * HOUR, shop=ids % 3, app=ids % 2)
        line = last(run(f"{JOINED} {by} --window 1h --checkpoint run").out)
        with closing(sqlite3.connect("run")) as database:
            n_blocks += database.execute("select count(*) from parked").fetchone()
        if hours:
            minutes = (START + rows.at) // 60
            age = minutes[has_truth].max() - minutes
            is_in = (age >= 0) & (age < 60)
            true = np.where(has_truth, rows.true, None)[is_in]
            shops = ids[is_in] % 3 if by == "--by shop" else None  # Slices are no strata.
            audit = AuditAccumulator().update(true, rows.pred[is_in], group=shops)
            (recall,) = audit.metrics("recall:fraud").values()
            assert line["window"]["n_samples"] == is_in.sum()
            assert fraud(line["window"])["recall"] == pytest.approx(recall)
    assert n_blocks[0] > n_blocks[3] > n_blocks[4] == 0


@pytest.mark.parametrize("share", [1, 0.1])
def test_a_fair_sample_keeps_its_plain_figures(run, share):
    rows = Traffic.of()
    rows.write(labelled := rows.chance < share)
    window = last(run(f"{JOINED} --history h").out)["window"]
    for found in (window, json.loads(run("merge h --format json").out)):
        assert fraud(found)["recall"] == pytest.approx(rows.recall(labelled))
        assert found["n_samples"] == labelled.sum()
        assert "n_labelled" not in found


def test_truths_that_are_later_for_one_class_are_not_scaled_up(run):
    """Chargebacks leave recall right as it is, and scaling by predicted class would raise it."""
    rows = Traffic.of(span=DAY)
    delay = np.where(rows.true == "fraud", 2 * DAY * rows.chance, 60)
    rows.write(has_come := rows.at + delay < DAY, delay)
    window = last(run(f"{JOINED} --window 2d --history h").out)["window"]
    audit = AuditAccumulator().update(np.where(has_come, rows.true, None), rows.pred)
    assert audit.metrics("recall:fraud")["recall:fraud"] > rows.recall() + 0.1
    for found in (window, json.loads(run("merge h --format json").out)):
        assert fraud(found)["recall"] == pytest.approx(rows.recall(), abs=0.03)


def test_a_window_far_behind_the_predictions_is_corrected_by_those_of_its_own_time(run):
    rows = Traffic.of(40_000, 4 * DAY, recall=lambda at: np.where(at < DAY, 0.52, 0.95))
    rows.write(rows.reviewed(0.2) & (rows.at < DAY), 3 * DAY)
    window = last(run(f"{JOINED} --window 12h").out)["window"]
    is_in = (rows.at >= DAY / 2) & (rows.at < DAY)
    assert window["n_samples"] == is_in.sum()
    assert fraud(window)["recall_low"] < rows.recall(is_in) < fraud(window)["recall_high"] < 0.7


def test_a_window_too_small_to_show_the_bias_is_still_corrected(run):
    rows = Traffic.of(2000, 4 * DAY)
    rows.write(rows.reviewed(0))
    window = last(run(JOINED).out)["window"]
    assert window["n_samples"] < 40
    assert fraud(window)["recall"] is None


def test_missing_answers_stay_misses(run):
    rows = Traffic.of()
    pred = np.where(np.arange(len(rows.at)) % 5 == 0, None, rows.pred)
    rows._replace(pred=pred).write((pred == "fraud") | (rows.chance < 0.1))
    window = last(run(f"{JOINED} --history h").out)["window"]
    run("merge h --save all.state")
    answers = np.where(pred == None, "none", rows.pred)  # noqa: E711
    for found in (window, json.loads(run("merge all.state --format json").out)):
        assert [x["label"] for x in found["classes"]] == ["fine", "fraud"]
        assert found["accuracy"] == pytest.approx(accuracy_score(rows.true, answers), abs=0.02)


@pytest.mark.parametrize(
    ("labels", "flags"),
    [([False, True], ""), ([False, True], "--labels false,true"), ([-1, 1], "")],
)
def test_labels_that_are_no_text_keep_their_type(run, labels, flags):
    rows = Traffic.of(4000)
    true, pred = (np.array(labels, object)[(x == "fraud") * 1] for x in (rows.true, rows.pred))
    for has_gaps in (False, True):
        pred[::10] = None if has_gaps else pred[::10]
        rows._replace(true=true, pred=pred).write(rows.reviewed(0.2), is_whole=True)
        window = last(run(f"{WHOLE} {flags}").out)["window"]
        found = [x["label"] for x in window["classes"]]
        assert found == labels
        assert has_gaps or repr(found) == repr(labels)  # Beside a gap, True is shown as 1.
        assert window["accuracy"] == pytest.approx(np.mean(true == pred), abs=0.04)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("share", "flags", "failure"),
    [
        (0.1, "--fail-under recall:fraud=0.8", "recall of 'fraud' is 0.5"),
        (0.1, "--fail-under recall:fraud=0.3", ""),
        (0, "--fail-under recall:fraud=0.3", "No row that was predicted as 'fine' has a label"),
        (0, "--fail-under precision:fraud=0.7", ""),
        (0.1, "--fail-over log-loss=9 --pred y_pred --score p --pos-label fraud", "is unknown"),
    ],
)
def test_bounds_judge_the_corrected_figure(run, share, flags, failure):
    rows = Traffic.of()
    rows.write(rows.reviewed(share), p=np.where(rows.pred == "fraud", 0.9, 0.1))
    printed = run(f"{JOINED} {flags}", code=bool(failure))
    assert failure in printed.err


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "--history h --every 10m"])
def test_the_page_and_prometheus_show_the_corrected_figures(run, monkeypatch, flags):
    rows, seen, as_tree = Traffic.of(), [], LiveFigures.as_tree
    monkeypatch.setattr(LiveFigures, "as_tree", lambda self: seen.append(self) or as_tree(self))
    rows.write(rows.reviewed(0.2), p=np.where(rows.pred == "fraud", 0.9, 0.1))
    window = last(run(f"{JOINED} --pred y_pred --score p --pos-label fraud {flags}").out)["window"]
    series = {
        (x.name.removeprefix("streammetrics_"), x.labels.get("class")): x.value
        for family in WatchCollector(seen[-1]).collect()
        for x in family.samples
    }
    assert series["window_class_recall", "fraud"] == fraud(window)["recall"]
    assert series["window_accuracy", None] == window["accuracy"]
    assert not {"true_positives_total", "window_roc_auc"} & {name for name, _ in series}
    page = Page(seen[-1], {"Source": "log"}, []).render("all")
    assert f"estimated from the {window['n_labelled']:,} that have a truth" in page
    assert f"{window['accuracy']:.3f}" in page
    signal, watcher = ("recall:fraud", None), seen[-1].watcher
    chart = TimeSeriesCache(watcher).columns([signal], watcher.now)[signal]["measured"]
    assert np.nanmean(chart) == pytest.approx(rows.recall(), abs=0.05)


def test_a_challenger_and_scores_have_no_figures_from_a_biased_sample(run):
    rows = Traffic.of(5000)
    rows.write(rows.reviewed(0.1), new=rows.true, p=np.where(rows.pred == "fraud", 0.9, 0.1))
    found = last(run(f"{JOINED} --against new --pred y_pred --score p --pos-label fraud").out)
    assert set(found["scores"].values()) == {None}
    assert {(x["champion"], x["difference"]) for x in found["challenger"]} == {(None, None)}


def test_the_alarm_of_a_reference_says_that_it_is_off(run):
    rows = Traffic.of(5000)
    rows.write(rows.reviewed(1), is_whole=True)
    run("report log.jsonl --save reference.state")
    rows.write(rows.reviewed(0.1))
    printed = run(f"{JOINED} --reference reference.state").out
    assert not records(printed, "alert")
    assert problems(printed) == [("alarm-off", "opened")]


ALARM = "--history h --every 12h --window 1d"


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after"), [(1, 0.1)])
def test_a_change_in_who_gets_labelled_is_no_incident(run, before, after):
    rows = Traffic.of(24_000, 20 * DAY)
    rows.write(rows.reviewed(np.where(rows.at < 15 * DAY, before, after)))
    printed = run(f"{JOINED} {ALARM} --judge-after 1h").out
    assert not records(printed, "incident")
    assert ("alarm-off", "opened") not in problems(printed)
    merged = json.loads(run("merge h --format json").out)
    assert fraud(merged)["recall"] == pytest.approx(rows.recall(), abs=0.03)
    replay = json.loads(run("backtest h --reference-until 2023-11-29 --format json").out)
    assert replay["incidents"] == []


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "--task audit"])
def test_a_drop_that_the_labelled_rows_hide_is_an_incident(run, flags):
    rows = Traffic.of(24_000, 20 * DAY, recall=lambda at: np.where(at < 15 * DAY, 0.8, 0.4))
    rows.write(labelled := rows.reviewed(np.where(rows.at < 15 * DAY, 1, 0.1)))
    assert rows.recall(labelled & (rows.at > 15 * DAY)) > 0.8
    first, *_ = records(run(f"{JOINED} {ALARM} --judge-after 1h {flags}").out, "incident")
    assert first["state"] == "opened"
    assert first["value"] < first["expected"]
    assert "with --since and --until" in run("merge h", code=2).err
    merged = json.loads(run("merge 'h/2023-12-*.state' --format json").out)
    assert fraud(merged)["recall"] == pytest.approx(0.4, abs=0.07)


def test_an_alarm_that_cannot_tell_recall_says_so_unless_it_follows_only_precision(run):
    rows = Traffic.of(12_000, 20 * DAY)
    rows.write(rows.reviewed(rows.at < 15 * DAY))
    printed = run(f"{JOINED} {ALARM} --judge-after 1h").out
    (problem,) = (x for x in records(printed, "health") if x["problem"] == "alarm-off")
    assert "'recall:fraud'" in problem["detail"]
    assert last(printed)["status"] == "blind"
    assert not records(printed, "incident")
    printed = run(f"{JOINED} {ALARM} --judge-after 1h --metric precision:fraud").out
    assert "alarm-off" not in last(printed)["problems"]


@pytest.mark.parametrize("command", [JOINED, WHOLE])
def test_an_audit_with_a_judge_and_groups_survives_restarts(run, command):
    rows = Traffic.of(6000, 5 * HOUR)
    ids = np.arange(len(rows.at))
    judge = np.where(ids % 7 == 0, rows.pred, rows.true)
    labelled = rows.reviewed(np.where(ids % 2, 0.3, 0.05))
    rows.write(labelled, 1800, "--truth" not in command, llm=judge, shop=ids % 2)
    logs = {x: Path(x).read_text().splitlines() for x in ("log.jsonl", "truth.jsonl")}
    for name in logs:
        Path(name).write_text("")
    for third in range(3):
        for name, events in logs.items():
            append(Path(name), *np.array_split(np.array(events, object), 3)[third])
        printed = run(f"{command} --task audit --judge llm --by shop --window 6h --history h").out
    true = np.where(labelled, rows.true, None)
    audit = AuditAccumulator().update(true, rows.pred, judge, group=ids % 2)
    assert combine("h").snapshot() == audit
    assert last(printed)["window"]["accuracy"] == pytest.approx(audit.metrics()["accuracy"])


def test_slices_that_were_labelled_unevenly_are_corrected_by_that_column(run):
    rows = Traffic.of()
    shop = np.where(rows.true == "fraud", rows.at % 10 < 8, rows.at % 10 < 2).astype(int)
    rows.write(rows.reviewed(np.where(shop, 0.5, 0.05)), shop=shop, app=np.arange(len(shop)) % 2)
    window = last(run(f"{JOINED} --by shop --by app").out)["window"]
    assert fraud(window)["recall"] == pytest.approx(rows.recall(), abs=0.04)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--judge llm", "--task audit"),
        ("--task spans", "Use report"),
        ("--task audit --against new", "--against"),
        ("--task audit --missing wrong", "a label of their own"),
    ],
)
def test_options_that_do_not_go_with_an_audit_are_refused(run, flags, message):
    assert message in run(f"{WHOLE} {flags}", code=2).err


def with_small_group(rows, share=1.0):
    """Return each row's shop, and its being labelled. In shop 1 only flagged rows are, if any."""
    shop = (np.arange(len(rows.at)) % 40 == 0) * 1
    return shop, np.where(shop, rows.reviewed(0), rows.chance < share)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "share"),
    [(f"{JOINED} --by shop", 1), (f"{WHOLE} --by shop", 0.9), (f"{JOINED} --by shop --by app", 1)],
)
def test_a_small_biased_group_does_not_hide_beside_a_large_fair_one(run, command, share):
    rows = Traffic.of()
    shop, labelled = with_small_group(rows, share)
    assert rows.recall(labelled & (shop == 1)) == 1 > 0.6 > rows.recall(shop == 1)
    rows.write(labelled, is_whole="--truth" not in command, shop=shop, app=rows.at % 2 < 1)
    window = last(run(f"{command} --history h").out)["window"]
    assert (window["n_samples"], window["n_labelled"]) == (len(shop), labelled.sum())
    assert fraud(window)["recall"] is None
    if "app" in command:
        assert "Group by this column alone" in run("merge h", code=2).err
        return
    large, small = json.loads(run("merge h --format json").out)["groups"]
    assert small["accuracy"] is None
    expected = accuracy_score(rows.true[shop == 0], rows.pred[shop == 0])
    assert large["accuracy"] == pytest.approx(expected, abs=0.005)


def test_the_history_shows_the_bias_of_a_group_that_the_window_is_too_small_for(run):
    rows = Traffic.of(span=20 * HOUR)
    shop, labelled = with_small_group(rows)
    rows.write(labelled, shop=shop)
    window = last(run(f"{JOINED} --by shop --window 15m --history h --every 1h").out)["window"]
    assert window["n_labelled"] < window["n_samples"] < 300


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "--by app", "--score p --pos-label fraud"])
def test_report_refuses_a_small_biased_group_and_takes_fair_ones(run, flags):
    rows = Traffic.of()
    shop, labelled = with_small_group(rows)
    more = {"shop": shop, "app": rows.at % 2 < 1, "p": np.where(rows.pred == "fraud", 0.9, 0.1)}
    command = f"report log.jsonl --truth truth.jsonl --id id --skip-missing --by shop {flags}"
    rows.write(labelled, **more)
    assert "is '1': " in (refusal := run(command, code=2).err)
    assert "--task audit" in refusal
    rows.write(labelled := rows.chance < 0.3, **more)
    report = json.loads(run(f"{command} --format json").out)
    assert fraud(report)["recall"] == pytest.approx(rows.recall(labelled))


def test_many_fair_groups_are_seldom_called_biased():
    random = np.random.default_rng(0)
    parts = np.repeat(np.arange(1, 501), 2)
    rows, shares = random.integers(1, 400, len(parts)), np.repeat(random.random(500), 2)
    found = [biased_parts(parts, rows, random.binomial(rows, shares)).any() for _ in range(300)]
    assert sum(found) <= 3


@pytest.mark.slow
@pytest.mark.parametrize(("command", "where"), [(JOINED, ""), (WHOLE, "--where shop=1")])
def test_an_archive_of_a_fair_sample_keeps_its_weight_beside_biased_steps(run, command, where):
    rows = Traffic.of(span=4 * DAY)
    rows = rows._replace(at=rows.at + -START % DAY)
    is_early = rows.at < -START % DAY + 2 * DAY
    shop = np.arange(len(rows.at)) % 2
    labelled = np.where(is_early, rows.chance < 0.1, rows.reviewed(0.1))
    rows.write(labelled, is_whole="--truth" not in command, shop=shop)
    run(f"{command} --by shop --history h --every 1d")
    expected = json.loads(run(f"merge h {where} --format json").out)
    first, second, third, fourth = sorted(Path("h").glob("*.state"))
    shutil.copytree("h", "then")  # as it was before the biased steps
    for step in (third, fourth):
        Path("then", step.name).unlink()
    run(f"merge then --until {third.name[:10]} {where} --save old.state")
    combine("then").save("bare.state")
    assert "n_labelled" not in json.loads(
        run("merge old.state --save again.state --format json").out
    )
    assert json.loads(run(f"merge bare.state h {where} --format json").out)["accuracy"] == (
        pytest.approx(expected["accuracy"])
    )
    for step in (first, second):
        for path in [*Path("h").rglob(step.name)]:
            path.unlink()
    is_chosen = shop >= bool(where)
    for archive in ("old.state", "again.state"):
        merged = json.loads(run(f"merge {archive} h {where} --format json").out)
        assert merged["n_samples"] == is_chosen.sum()
        assert merged["accuracy"] == pytest.approx(expected["accuracy"])
        assert fraud(merged)["recall"] == pytest.approx(rows.recall(is_chosen), abs=0.05)
    assert "bare.state does not say" in run("merge bare.state h", code=2).err


@pytest.mark.parametrize(("command", "query"), [(JOINED, ""), (WHOLE, "?key=1")])
def test_a_history_on_a_web_server_is_corrected_or_refused(run, command, query):
    class Handler(http.server.SimpleHTTPRequestHandler):
        missing = 404

        def send_error(self, *_):
            super().send_error(self.missing)

        def log_message(self, *_):
            pass

    rows = Traffic.of(8000)
    rows.write(rows.reviewed(0.2), is_whole="--truth" not in command)
    run(f"{command} --history h")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        host = f"http://127.0.0.1:{server.server_port}"
        urls = " ".join(f"{host}/{x.as_posix()}{query}" for x in Path("h").glob("*.state"))
        merged = json.loads(run(f"merge {urls} --format json").out)
        Handler.missing = 403
        refusal = run(f"merge {urls}", code=2).err
        server.shutdown()
    assert merged["n_samples"] == len(rows.at)
    assert fraud(merged)["recall"] == pytest.approx(rows.recall(), abs=0.05)
    assert "Copy the history" in refusal


def test_slow_classes_stay_with_an_archive_and_a_damaged_list_is_refused(run):
    rows = Traffic.of(span=DAY)
    delay = np.where(rows.true == "fraud", 2 * DAY * rows.chance, 60)
    rows.write(rows.at + delay < DAY, delay)
    run(command := f"{JOINED} --window 2d --history h --every 1d")
    run("merge h --save all.state")
    for damage in ('["fra', "", "{}"):
        Path("h/predictions/slow-classes.json").write_text(damage)
        assert "slow-classes.json is damaged" in run("merge h", code=2).err
    run(command)
    for source in ("h", "all.state"):
        merged = json.loads(run(f"merge {source} --format json").out)
        assert fraud(merged)["recall"] == pytest.approx(rows.recall(), abs=0.03)


def test_each_step_shows_the_precision_that_flagged_rows_tell(run):
    rows = Traffic.of(6000, 3 * HOUR)
    rows.write(rows.reviewed(0))
    run(f"{JOINED} --history h --every 1h")
    steps = (START + rows.at) // HOUR
    expected = [
        precision_score(rows.true[steps == x], rows.pred[steps == x], pos_label="fraud")
        for x in np.unique(steps)
    ]
    timeline = json.loads(run("merge h --format json").out)["timeline"]
    assert [x["precision:fraud"] for x in timeline] == pytest.approx(expected)
    for form in ("text", "markdown", "html", "csv"):
        assert f"{expected[0]:.2f}"[:3] in (printed := run(f"merge h --format {form}").out)
        assert ("precision of fraud" if form == "html" else "precision:fraud") in printed


def test_an_audit_prints_its_support_in_whole_rows():
    rows = Traffic.of(12_000)
    audit = AuditAccumulator().update(np.where(rows.reviewed(0.1), rows.true, None), rows.pred)
    assert " 12000\n" in str(audit.report())
