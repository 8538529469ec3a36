"""Labels that are settled once a table has been read, and options that rewrite them."""

import datetime
import json
import pickle
import zoneinfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streammetrics import (
    Accumulator,
    MultilabelAccumulator,
    PairedAccumulator,
    ScoreAccumulator,
    Slices,
    SpanAccumulator,
    TimeWindow,
    evaluate,
    load,
)
from streammetrics.io.dialect import Dialect
from streammetrics.io.run import PipelineRun
from streammetrics.io.scan import FileScan
from streammetrics.io.spec import ColumnSpec
from streammetrics.io.tables import process_table

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def write(tmp_path):
    def write(content, name="a.csv"):
        (tmp_path / name).write_text(content.replace(" / ", "\n") + "\n", "utf-8")
        return tmp_path / name

    return write


@pytest.mark.parametrize("missing", ["skip", "wrong"])
@pytest.mark.parametrize("layout", ["groups", "slices", "days"])
@pytest.mark.parametrize("kind", [Accumulator, PairedAccumulator])
def test_na_among_numbers_counts_as_an_empty_cell_does(tmp_path, kind, layout, missing):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.integers(0, 3, (300, 7)), columns=[*"tpqghuw"]).astype("Int64")
    rows["at"] = random.integers(0, 3, 300) * 86400
    for name in "pq" + "t" * (missing == "skip"):
        rows.loc[random.random(300) < 0.2, name] = None
    blank, options = kind(missing=missing), {"group": "g", "cluster": "u", "sample_weight": "w"}
    if layout == "slices":
        blank, options = Slices(blank), options | {"group": ["g", "h"]}
    elif layout == "days":
        blank, options = TimeWindow(blank, None, "1d"), options | {"time": "at"}
    found = []
    for mark in ("", "NA"):
        rows.to_csv(path := tmp_path / f"a{mark}.csv", na_rep=mark)
        pred = "p" if kind is Accumulator else ["p", "q"]
        found.append(evaluate(path, "t", pred, into=blank.empty(), **options))
    assert found[0] == found[1]


def test_rows_of_na_do_not_pass_for_right_answers(write, run):
    write("y_true,y_pred / " + "1,1 / 0,0 / 1,0 / 0,1 / " * 25 + "NA,NA / " * 400)
    assert "--skip-missing" in run("report a.csv", 2).err
    found = json.loads(run("report a.csv --skip-missing --format json").out)
    assert (found["accuracy"], found["n_samples"], found["n_skipped"]) == (0.5, 100, 400)


def test_other_answers_are_misses_from_the_command(write, run):
    write("y_true,y_pred / " + "pos,pos / neg,neg / " * 3 + "pos,unsure / neg,mixed")
    line = "report a.csv --labels pos,neg --missing wrong"
    run(f"{line} --save counts")
    assert (load("counts").accuracy(), load("counts").f1("macro")) == (0.75, pytest.approx(6 / 7))


def test_earlier_rows_vouch_for_their_labels_and_for_no_others():
    into = Accumulator().update([*"aAb"], [*"aAb"])
    assert evaluate({"y_true": ["a"], "y_pred": ["A"]}, into=into).accuracy() == 0.75
    with pytest.raises(ValueError, match="look alike: 'b' and 'B'"):
        evaluate({"y_true": ["B"], "y_pred": ["B"]}, into=into)
    assert into.n_samples == 4


def test_groups_that_look_alike_are_right_as_written_and_get_a_warning():
    rows = {"y_true": [1, 1], "y_pred": [1, 0], "g": ["US", "us"]}
    with pytest.warns(UserWarning, match="groups of 'g' look alike.*ignore_case=True"):
        assert list(evaluate(rows, group="g").groups) == ["US", "us"]
    assert list(evaluate(rows, group="g", ignore_case=True).groups) == ["us"]
    assert list(evaluate(rows, group="g", relabel={"g:us": "US"}).groups) == ["US"]
    assert list(evaluate(rows, group="g", relabel={"g:us": None, "US": "x"}).groups) == ["US"]


@pytest.mark.parametrize("order", [1, -1])
def test_the_runs_of_workers_merge_if_only_some_met_text_beside_numbers(order):
    spec = ColumnSpec.of((target := Accumulator())._sink.kind, "t", "p")
    blank = pickle.loads(pickle.dumps(PipelineRun(spec, target, None, Dialect(relabel={"y": 1}))))
    parts = [{"t": [0, 1], "p": [0, 0]}, {"t": [0, 1], "p": ["0", "y"]}][::order]
    runs = [blank.empty().count([process_table(part, blank.pipeline)]) for part in parts]
    assert blank.merge(*runs).finish() == Accumulator().update([0, 1, 0, 1], [0, 0, 0, 1])


REFUSED = {
    "--relabel yes=1,no=0": "1,yes,u / 0,no,v / 0,yes,v",
    "--relabel y_pred:1=0,y_pred:2=1": "0,1,u / 1,2,v / 1,1,v",
    "--extract 'is (.)' --missing wrong": "a,it is a,u / b,it is a,v / b,no idea,v",
    "--ignore-case": "spam,Spam,u / ham,ham,U",
    "--text-labels": "spam,Spam,1 / ham,ham,2",
    "--text-labels --labels 0.5,1.5": "0.5,1.5,1 / 0.5,0.5,2",
    "--skip-missing": "1,1,1 / 0,NA,2 / 0,0,2",
    "--labels 0,1": "0,1,u / 0,1,v",
    "--labels a,b --missing wrong": "a,a,u / b,unsure,v",
}


@pytest.mark.parametrize("layout", ["", "--by g --by y_true", "--by g --time at"])
@pytest.mark.parametrize("way_out", REFUSED)
def test_the_way_out_of_a_refusal_reads_no_row_again(write, run, monkeypatch, way_out, layout):
    write(f"y_true,y_pred,g,at / {REFUSED[way_out].replace(' / ', ',7 / ')},7")
    run(f"report a.csv {layout} {way_out} --save expected")
    line = f"report a.csv {layout} --checkpoint run.state"
    assert run(line, 2).err == run(line, 2).err
    monkeypatch.delattr(FileScan, "chunks")
    run(f"{line} {way_out} --save found")
    assert load("found") == load("expected")


def test_a_wrong_way_out_does_not_spoil_the_checkpoint(write, run):
    write("y_true,y_pred / 1,yes / 0,no / 2,Maybe / 2,maybe")
    line = "report a.csv --checkpoint run.state --format json --relabel yes=1,no=0"
    run(line, 2)
    assert json.loads(run(f"{line},maybe=0 --ignore-case").out)["accuracy"] == 0.5
    assert json.loads(run(f"{line},maybe=2 --ignore-case").out)["accuracy"] == 1
    for other in (",1=2", " --extract .", " --decimal ,"):  # those need the rows themselves
        assert "options changed" in run(line + other, 2).err


def test_a_state_records_how_its_labels_were_rewritten(write, run):
    write("y_true,y_pred / 1,is yes / 0,is no")
    run("report a.csv --extract 'is (.*)' --relabel yes=1,no=0 --save counts")
    (origin,) = load("counts")._sink.provenance().origins()
    assert origin.option("extract") == "is (.*)"
    assert origin.option("relabel") == [["no", 0], ["yes", 1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extract": "("}, "takes a regular expression"),
        ({"extract": 1}, "takes a regular expression"),
        ({"relabel": str.lower}, "takes a mapping"),
        ({"relabel": {"a": 0.5}}, "relabel has 0.5"),
        ({"relabel": ["a"]}, "takes pairs"),
        ({"relabel": ["a=b=c"]}, "backslash"),
        ({"relabel": ["a=b", "a=c"]}, "two names"),
        ({"naive_times": "Paris"}, "naive_times"),
        ({"naive_times": "local", "time": "y_true", "into": TimeWindow(Accumulator(), 9, 1)}, "tz"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        evaluate({"y_true": [1], "y_pred": [1]}, **options)


def test_extract_takes_the_group_that_matched_or_else_the_whole_match():
    rows = {"y_true": [*"AB"], "y_pred": ["so it is A", "(B), not A"]}
    assert evaluate(rows, extract=r"is (\w)|\((\w)\)").accuracy() == 1
    assert evaluate(rows, extract="[AB]").accuracy() == 1
    rows = {"y_true": [1, 0], "y_pred": ["p = 0.75", "p = 0.25"]}
    expected = ScoreAccumulator().update([1, 0], [0.75, 0.25])
    assert evaluate(rows, extract=r"[\d.]+", into=ScoreAccumulator()) == expected


def test_relabel_reaches_sets_tags_and_the_truth_of_scores():
    rows = {"y_true": [["cat", "dog"], ["dog"]], "y_pred": [["kitten", "cat"], ["dog"]]}
    expected = MultilabelAccumulator().update(rows["y_true"], [["cat"], ["dog"]])
    assert evaluate(rows, relabel={"kitten": "cat"}) == expected
    rows = {"y_true": [["B-PER", "O"]], "y_pred": [["B-PERSON", "O"]]}
    with pytest.raises(ValueError, match="share no label"):
        evaluate(rows, into=SpanAccumulator())
    assert evaluate(rows, relabel={"B-PERSON": "B-PER"}, into=SpanAccumulator()).f1("micro") == 1
    rows = {"y_true": ["yes", "no"], "y_pred": [0.9, 0.2]}
    assert evaluate(rows, relabel={"yes": 1, "no": 0}, into=ScoreAccumulator()).roc_auc() == 1


def test_spellings_in_sets_cannot_be_joined_from_counts_and_are_refused():
    rows = {"y_true": [["1", "2"]], "y_pred": [["1.0", "2"]]}
    with pytest.raises(ValueError, match="look alike"):
        evaluate(rows)
    assert evaluate(rows, relabel={"1.0": "1"}).accuracy() == 1


@pytest.mark.parametrize(
    "cell",
    [
        "['a b', \"it's\"]",
        '["it\'s","a b"]',
        "['a b' \"it's\"]",
        "('a b', \"it's\")",
        "{'a b', 'it\\'s'}",
        "[a b, it's]",
        "[np.str_('a b'), np.str_(\"it's\")]",
    ],
)
def test_lists_are_read_as_each_tool_writes_them(cell):
    rows = {"y_true": [["a b", "it's"], []], "y_pred": [cell, "[]"]}
    assert evaluate(rows, into=MultilabelAccumulator()).accuracy() == 1


def test_lists_of_numbers_survive_a_csv_from_pandas(tmp_path):
    flags, scores = np.array([[0, 1, 1], [1, 0, 0]]), np.array([[0.25, 0.75], [0.5, 0.5]])
    rows = {"a": list(flags), "b": flags.tolist(), "c": [[3, -4], []], "t": [1, 0], "s": [*scores]}
    pd.DataFrame(rows).to_csv(path := tmp_path / "a.csv")
    for true, pred in ("ab", "cc"):
        expected = MultilabelAccumulator().update(rows[true], rows[pred])
        assert evaluate(path, true, pred, into=MultilabelAccumulator()) == expected
    expected = ScoreAccumulator().update([1, 0], scores)
    assert evaluate(path, "t", "s", into=ScoreAccumulator()) == expected


@pytest.mark.parametrize("cell", ["a", "['a', 'b'", "[0 1 ... 1]"])
def test_a_cell_that_is_no_whole_list_is_refused(cell):
    with pytest.raises(ValueError, match=r"row 1\. Write every row as a whole list"):
        evaluate({"y_true": ["['a']", cell], "y_pred": ["[]"] * 2}, into=MultilabelAccumulator())


NEW_YORK = zoneinfo.ZoneInfo("America/New_York")
# Around both changes of the clock, and just after midnight.
WALL = pd.to_datetime(
    ["2024-03-10 01:59", "2024-03-10 03:00", "2024-11-03 01:30", "2024-11-04 00:10"]
)


def by_hour(times, **options):
    window = TimeWindow(Accumulator(), None, "1h", tz=NEW_YORK)
    rows = {"y_true": [1] * len(times), "y_pred": [1] * len(times), "at": times}
    return evaluate(rows, time="at", into=window, **options).timeline()["start"].tolist()


@pytest.mark.parametrize(
    "convert",
    [pd.Series, np.array, pa.array, list, lambda x: list(x.strftime("%d %b %Y %I:%M %p"))],
    ids=["pandas", "numpy", "arrow", "objects", "words"],
)
def test_times_with_no_zone_are_refused_until_they_are_placed(convert):
    with pytest.raises(ValueError, match="a time with no zone at row 0"):
        by_hour(convert(WALL))
    local = [x.replace(tzinfo=NEW_YORK).timestamp() for x in WALL.to_pydatetime()]
    assert by_hour(convert(WALL), naive_times="local") == by_hour(local)
    assert by_hour(convert(WALL), naive_times="utc") == by_hour([x.timestamp() for x in WALL])


@pytest.mark.parametrize("convert", [pd.Series, pa.array, list, lambda x: list(map(str, x))])
def test_times_with_a_zone_need_no_option(convert):
    assert by_hour(convert(WALL.tz_localize("UTC"))) == by_hour([x.timestamp() for x in WALL])


@pytest.mark.parametrize(
    ("dates", "spelling"),
    [
        ([datetime.date(2024, 5, 1)], None),
        (pa.array([datetime.date(2024, 5, 1)]), None),
        (np.array(["2024-05-01"], "M8[D]"), None),
        (["May 1, 2024"], None),
        (["01/05/2024"], "%d/%m/%Y"),
        ([20240501], "%Y%m%d"),
        ([45413], "excel"),
    ],
)
def test_dates_are_local(dates, spelling):
    assert by_hour(dates, time_format=spelling) == by_hour(["2024-05-01T04:00Z"])


TOKENS = ["Anna,B-PER,B-PER", "Lee,I-PER,O", "Oslo,I-PER,B-LOC", "won,O,O"]


@pytest.mark.parametrize(
    ("name", "cells"),
    [("id", "7 7 8 8"), ("sentence", "a a b b"), ("n", "1 2 1 2"), ("x", "s:1  s:2 ")],
)
def test_sequences_that_only_a_column_tells_apart_are_refused(write, name, cells):
    lines = [f"{cell},{token}" for cell, token in zip(cells.split(" "), TOKENS, strict=True)]
    header = f"{name},word,y_true,y_pred"
    with pytest.raises(ValueError, match=f"Only the column '{name}'.*an empty line after each"):
        evaluate(write(" / ".join([header, *lines])), into=SpanAccumulator())
    lines.insert(2, "")
    assert evaluate(write(" / ".join([header, *lines])), into=SpanAccumulator()).n_samples == 2


def test_one_sequence_is_read_if_it_is_short_or_ends_with_an_empty_line(write):
    lines = [f"{n},0.9,{TOKENS[n % 4]}" for n in range(200)]
    assert evaluate(write(" / ".join(lines[:9])), into=SpanAccumulator()).n_samples == 1
    with pytest.raises(ValueError, match="has no empty line"):
        evaluate(write(" / ".join(lines)), into=SpanAccumulator())
    assert evaluate(write(" / ".join([*lines, ""])), into=SpanAccumulator()).n_samples == 1


def test_score_columns_go_by_their_names_and_only_positions_by_their_order(write):
    path, blank = write("t,2,1 / 1,0.25,0.75 / 2,0.75,0.25"), ScoreAccumulator([1, 2])
    assert evaluate(path, "t", [2, 1], into=blank.empty()).roc_auc() == 1
    path = write("a,b,t / 0.25,0.75,1 / 0.75,0.25,2")
    assert evaluate(path, "t", [2, 1], into=blank.empty()).roc_auc() == 1
    assert evaluate(path, "t", [1, 2], into=ScoreAccumulator([2, 1])).roc_auc() == 1


PETS = {"y_true": ["cat", "kitten", "mitten"], "y_pred": ["cat"] * 3, "g": ["north", "south", "x"]}


@pytest.mark.parametrize(
    ("old", "near"), [("kiten", "kitten"), ("y_true:Kitten", "kitten"), ("g:nort", "north")]
)
def test_a_misspelt_old_label_is_pointed_out(tmp_path, old, near):
    pd.DataFrame(PETS).to_csv(path := tmp_path / "pets.csv")
    for table in (PETS, path):
        with pytest.warns(UserWarning, match=f"which no row has. Did you mean '{near}'"):
            evaluate(table, group="g", relabel={old: "cat"})


def test_an_old_label_that_was_renamed_is_no_misspelling(tmp_path):
    pd.DataFrame(PETS).to_csv(path := tmp_path / "pets.csv")
    options = {"relabel": {"kitten": "cat", "puppy": "dog"}, "checkpoint": tmp_path / "progress"}
    for _ in range(2):  # The second run reads no row.
        assert evaluate(path, **options).labels == ["cat", "mitten"]


def test_a_misspelt_column_is_pointed_out():
    with pytest.warns(UserWarning, match="no column 'y_tru' is read. Did you mean 'y_true'"):
        evaluate(PETS, relabel={"y_tru:kitten": "cat"})
    # A label may have a colon, and a mapping may serve the columns of several models.
    table = {"y_true": ["y_tru:x"], "model_a": ["cat"]}
    renames = {"y_tru:x": "cat", "model_b:x": "cat", "model_a_tuned:x": "cat"}
    assert evaluate(table, "y_true", "model_a", relabel=renames).accuracy() == 1


@pytest.mark.parametrize(("column", "n_warnings"), [("y_pred", 0), ("y_prd", 1), ("y_tru", 1)])
def test_a_misspelt_column_of_compared_files_is_pointed_out(run, tmp_path, column, n_warnings):
    for name in ("old.csv", "new.csv"):
        pd.DataFrame(PETS).to_csv(tmp_path / name, index_label="id")
    said = run(f"compare old.csv new.csv --id id --relabel {column}:kitten=cat").err
    assert said.count("Did you mean") == n_warnings
