"""One table gives one result, or one refusal, from every source and in any batches."""

import csv
import json
import re
import shlex
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field

import duckdb
import ibis
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streammetrics import (
    Accumulator,
    MultilabelAccumulator,
    ScoreAccumulator,
    TimeWindow,
    evaluate,
    load,
)
from streammetrics.io import blocks

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@dataclass
class Case:
    """Columns, the options in both spellings, and the counts or a pattern of the refusal."""

    true: list
    pred: list | dict
    expected: object
    flags: str = ""
    options: dict = field(default_factory=dict)
    others: dict = field(default_factory=dict)

    @property
    def table(self):
        pred = self.pred if isinstance(self.pred, dict) else {"y_pred": self.pred}
        return pa.table({"y_true": self.true, **pred, **self.others})

    def evaluate(self, source):
        options = {"into": None if isinstance(self.expected, str) else self.expected} | self.options
        options["into"] = None if options["into"] is None else options["into"].empty()
        if isinstance(self.pred, dict):
            options["y_pred"] = [*self.pred]
        return evaluate(source, **options)


def counted(true, pred, labels=None, missing="raise"):
    return Accumulator(labels, missing=missing).update(true, pred)


def days(*times):
    window = TimeWindow(Accumulator(), None, "1d", max_ahead=None, tz="America/New_York")
    return window.update([1, 0], [1, 0], time=times) if times else window


def timed(times, expected, naive_times=None):
    flags = "--time at --tz America/New_York" + f" --naive-times {naive_times}" * bool(naive_times)
    options = {"time": "at", "naive_times": naive_times, "into": days()}
    return Case([1, 0], [1, 0], expected, flags, options, {"at": times})


NA = ["1", "0", "NA", "1", "1"], ["1", "1", "NA", "nan", "1"]
ANSWERED = ["1", "0", "1", "1"], ["1", "1", "nan", "1"]
SPAM = ["spam", "ham", "spam"], ["Spam", "ham", "ham"]
ANSWERS = [*"ABA"], ["The answer is A.", "I think the answer is A", "No idea"]
LISTS = ["['a', 'b']", "['c']", "[]"], ["['b', 'a']", "['a']", "[]"]
MAY_1 = ["2024-05-01T00:30:00", "2024-05-01T23:30:00"]
SCORES = {"p_dog": [0.25, 0.75], "p_cat": [0.75, 0.25]}
GRADES = ["A", "A*", "A-", "A+"]
STRAY = [1, 2, 3, 1, 2, 2], [1, 2, 2, 0, 2, 2]
EXTRACT = r"answer is (\w)"

CASES = {
    "clean": Case([*"aba"], [*"abb"], counted([*"aba"], [*"abb"])),
    "booleans for numbers": Case([1, 0], [True, False], counted([1, 0], [1, 0])),
    "the same as text": Case(["1", "0"], ["True", "False"], counted([1, 0], [1, 0])),
    "numbers beside their text": Case([1, 0], ["1", "0.0"], counted([1, 0], [1, 0])),
    "numbers beside a word": Case([1, 0, 0], [*"10x"], counted([*"100"], [*"10x"])),
    "padding": Case([*"ab"], ["a ", " b"], counted([*"ab"], [*"ab"])),
    "a blank": Case([*"aba"], ["a", "b", " "], "missing"),
    "NA": Case(*NA, "has 'NA', which stands for a missing value"),
    "NA skipped": Case(
        [1, 0, None, 1, 1],
        NA[1],
        counted([1, 0, None, 1, 1], [1, 1, None, None, 1], missing="skip"),
        "--skip-missing",
    ),
    "NA as a miss": Case(
        [1, 0, 1, 1],
        ANSWERED[1],
        counted([1, 0, 1, 1], [1, 1, None, 1], missing="wrong"),
        "--missing wrong",
    ),
    "NA among declared numbers": Case(
        *NA,
        counted([1, 0, None, 1, 1], [1, 1, None, None, 1], [0, 1], "skip"),
        "--labels 0,1 --skip-missing",
    ),
    "NA beside a stray answer": Case(NA[0], [*NA[1][:4], "oops"], "'NA' would count as a class"),
    "other separators": Case(["a b", "c"], ["a_b", "c"], "look alike: 'a b' and 'a_b'"),
    "emphasis": Case([*"ac"], ["a", "**c**"], "look alike: 'c' and"),
    "grades and blood groups": Case(GRADES, GRADES, counted(GRADES, GRADES)),
    "one stray number": Case(*STRAY, counted(*STRAY)),
    "NA as written": Case(*NA, counted(*NA), "--text-labels", {"text_labels": True}),
    "a class named NA": Case(["NA", "EU"], ["NA", "NA"], counted(["NA", "EU"], ["NA", "NA"])),
    "no shared label": Case([1, 0], ["LABEL_1", "LABEL_0"], "share no label.*relabel"),
    "relabeled": Case(
        [1, 0],
        ["LABEL_1", "LABEL_0"],
        counted([1, 0], [1, 0]),
        "--relabel LABEL_1=1,LABEL_0=0",
        {"relabel": {"LABEL_1": 1, "LABEL_0": 0}},
    ),
    "always wrong": Case([*"aa"], [*"bb"], counted([*"aa"], [*"bb"], [*"ab"]), "--labels a,b"),
    "always the other one": Case([0, 1], [1, 0], counted([0, 1], [1, 0])),
    "one answer only": Case([0, 1], [1, 1], counted([0, 1], [1, 1])),
    "-1 for 0": Case([0, 1], [-1, 1], "not the same two.*relabel"),
    "-1 relabeled": Case(
        [0, 1], [-1, 1], counted([0, 1], [0, 1]), "--relabel -1=0", {"relabel": {-1: 0}}
    ),
    "numbered from 1": Case([0, 1, 2], [1, 2, 3], "numbered from 0 and from 1.*y_pred:1"),
    "one column relabeled": Case(
        [0, 1],
        [1, 2],
        counted([0, 1], [0, 1]),
        "--relabel y_pred:1=0 --relabel y_pred:2=1",
        {"relabel": {"y_pred:1": 0, "y_pred:2": 1}},
    ),
    "case": Case(*SPAM, "look alike: 'spam' and 'Spam'.*ignore.case.*relabel.*text.labels"),
    "case ignored": Case(
        *SPAM, counted(SPAM[0], ["spam", "ham", "ham"]), "--ignore-case", {"ignore_case": True}
    ),
    "case as written": Case(*SPAM, counted(*SPAM), "--text-labels", {"text_labels": True}),
    "case declared": Case(*SPAM, counted(*SPAM, ["Spam", "spam", "ham"]), "--labels Spam,spam,ham"),
    "a full stop": Case(["US", "EU"], ["US.", "EU"], "look alike: 'US' and 'US.'"),
    "lost zeros": Case(["01", "10", "11"], [1, 10, 11], "look alike: '1' and '01'"),
    "a failed formula": Case([*"aab"], ["a", "#DIV/0!", "b"], "'#DIV/0!' would count as a class"),
    "relabeled as missing": Case(
        [*"aab"],
        ["a", "#DIV/0!", "b"],
        counted([*"aab"], ["a", None, "b"], missing="wrong"),
        "--relabel '#DIV/0!=' --missing wrong",
        {"relabel": {"#DIV/0!": None}},
    ),
    "other answers": Case(
        ["pos", "neg", "neg"],
        ["pos ", "unsure", "neg"],
        counted(["pos", "neg", "neg"], ["pos", None, "neg"], ["pos", "neg"], "wrong"),
        "--labels pos,neg --missing wrong",
    ),
    "free text": Case(*ANSWERS, "share no label.*extract"),
    "no match": Case(
        *ANSWERS, "finds nothing.*missing.*wrong", f"--extract '{EXTRACT}'", {"extract": EXTRACT}
    ),
    "extracted, then relabeled": Case(
        [1, 2, 1],
        ANSWERS[1],
        counted([1, 2, 1], [1, 1, None], missing="wrong"),
        f"--extract '{EXTRACT}' --relabel A=1,B=2 --missing wrong",
        {"extract": EXTRACT, "relabel": {"A": 1, "B": 2}},
    ),
    "lists as text": Case(*LISTS, "lists written as text.*[Mm]ultilabel"),
    "lists beside a word": Case(["['a', 'b']", "c"], ["['b', 'a']", "c"], "lists written as text"),
    "ranges": Case(["[1,5]", "(5,9]"], ["[1,5]"] * 2, counted(["[1,5]", "(5,9]"], ["[1,5]"] * 2)),
    "lists as sets": Case(
        *LISTS,
        MultilabelAccumulator().update([{"a", "b"}, {"c"}, set()], [{"a", "b"}, {"a"}, set()]),
        "--task multilabel",
    ),
    "names in brackets": Case(
        ["[PAD]", "[UNK]"], ["[PAD]"] * 2, counted(["[PAD]", "[UNK]"], ["[PAD]"] * 2)
    ),
    "a score with a line break": Case(
        [1, 0],
        ["0.75\n", " 0.25"],
        ScoreAccumulator().update([1, 0], [0.75, 0.25]),
        "--score y_pred",
    ),
    "scores in another order": Case(
        ["cat", "dog"],
        SCORES,
        ScoreAccumulator(["cat", "dog"]).update(["cat", "dog"], pd.DataFrame(SCORES)),
        "--score p_dog,p_cat --labels cat,dog",
    ),
    "the score of 0": Case(
        [0, 1],
        {"p0": [0.75, 0.25]},
        "named 'p0'.*pos.label",
        "--score p0",
        {"into": ScoreAccumulator()},
    ),
    "the score of 0, as meant": Case(
        [0, 1],
        {"p0": [0.75, 0.25]},
        ScoreAccumulator(pos_label=0).update([0, 1], [0.75, 0.25]),
        "--score p0 --pos-label 0",
    ),
    "dates": timed(["2024-05-01", "2024-05-02"], days("2024-05-01T04:00Z", "2024-05-02T04:00Z")),
    "naive times": timed(MAY_1, "a time with no zone.*naive.times.*local.*naive.times.*utc"),
    "local times": timed(MAY_1, days(*(f"{x}-04:00" for x in MAY_1)), "local"),
    "times in UTC": timed(MAY_1, days(*MAY_1), "utc"),
    "times with a zone": timed([f"{x}Z" for x in MAY_1], days(*MAY_1)),
    "serials": timed([45413, 45414], "look like the serial numbers.*time.format"),
}


def write_csv(table, path):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([table.column_names, *map(dict.values, table.to_pylist())])


def write_json_lines(table, path):
    path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))


def write_sqlite(table, path):
    with closing(sqlite3.connect(path)) as connection:
        table.to_pandas(integer_object_nulls=True).to_sql("t", connection, index=False)


FILES = {
    "a.csv": write_csv,
    "a.jsonl": write_json_lines,
    "a.parquet": lambda table, path: pq.write_table(table, path, row_group_size=1),
    "a.sqlite": write_sqlite,
}


def sources(table, folder):
    """Yield the table in every form that `evaluate` takes, whole and row by row."""
    for name, write in FILES.items():
        write(table, folder / name)
    yield from (folder / name for name in FILES if name != "a.sqlite")
    rows = [table.slice(row, 1) for row in range(len(table))]
    for convert in (pa.Table.to_pydict, pa.Table.to_pandas, pl.from_arrow):
        yield convert(table)
        yield list(map(convert, rows))
        yield list(map(convert, rows[::-1]))
    yield pl.from_arrow(table).lazy()
    yield duckdb.connect().from_arrow(table)
    with closing(sqlite3.connect(folder / "a.sqlite")) as connection:
        yield ibis.sqlite.from_connection(connection).table("t")


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_evaluate(case, tmp_path):
    for source in sources(case.table, tmp_path):
        if isinstance(case.expected, str):
            with pytest.raises(ValueError, match=case.expected):
                case.evaluate(source)
        else:
            found = case.evaluate(source)
            assert found == case.expected, source


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_report(case, run, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1)
    for name, write in FILES.items():
        write(case.table, tmp_path / name)
        line = f"report {name} {case.flags} --save counts" + " --table t" * (name == "a.sqlite")
        if isinstance(case.expected, str):
            assert re.search(case.expected, run(line, 2).err), name
        else:
            run(line)
            assert load(tmp_path / "counts") == case.expected, name


def test_columns_of_scores_predict_the_class_that_their_names_give(tmp_path):
    table = pa.table({"y_true": [0, 1, 1], "p1": [0.25, 0.75, 0.25], "p0": [0.75, 0.25, 0.75]})
    for source in sources(table, tmp_path):
        found = evaluate(source, y_pred=["p1", "p0"])
        assert found.confusion_matrix().tolist() == [[1, 0], [1, 1]], source


@pytest.mark.parametrize("name", FILES)
def test_compare_judges_and_respells_each_model(name, run, tmp_path):
    rows = {"y_true": [1, 0, 1], "y_pred": ["1", "0", "NA"], "new": ["yes", "no", "no"]}
    FILES[name](pa.table(rows), tmp_path / name)
    line = f"compare {name} --against new --missing wrong" + " --table t" * (name == "a.sqlite")
    assert "predictions in 'new' share no label" in run(line, 2).err
    run(f"{line} --relabel yes=1,no=0 --save counts")
    pair = load(tmp_path / "counts")
    assert pair.a == counted([1, 0, 1], [1, 0, None], missing="wrong")
    assert pair.b == counted([1, 0, 1], [1, 0, 0], missing="wrong")


@pytest.mark.parametrize(
    ("true", "pred"),
    [
        (["<=50K", ">50K"], ["<=50K.", ">50K."]),
        (["a, b", "it's"], ["a, b.", "it's\u200b"]),
        ([0, 1, 2], [1, 2, 3]),
        ([1, 2], [0, 1]),
    ],
)
def test_the_flag_that_a_refusal_spells_out_gives_the_right_figure(run, tmp_path, true, pred):
    write_csv(pa.table({"y_true": true, "y_pred": pred}), tmp_path / "a.csv")
    flag = re.search(r"--relabel .*?(?=\. If )", run("report a.csv", 2).err)[0]
    assert len(shlex.split(flag)) == 2
    assert json.loads(run(f"report a.csv {flag} --format json").out)["accuracy"] == 1
