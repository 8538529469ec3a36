"""What a column means is decided by all its rows, wherever the blocks are cut."""

import decimal
import json
import warnings

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streammetrics import Accumulator, MultilabelAccumulator, ScoreAccumulator, evaluate
from streammetrics.io import blocks

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(params=[1, 60, 1 << 22])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", request.param)

    def read(content, *columns, **options):
        (tmp_path / "data").write_text(content.replace(" / ", "\n"), "utf-8")
        return evaluate(tmp_path / "data", *columns, **options)

    return read


def lists(*pairs):
    return "".join(json.dumps({"y_true": true, "y_pred": pred}) + "\n" for true, pred in pairs)


TOKENS = 'w\tt\tp / "\tO\tO / Oslo\tB\tO / wins\tO\tB / "\tO\tO / ok\tO\tO / '


def test_quotes_that_may_be_tokens_are_refused_until_an_option_says(read):
    with pytest.raises(ValueError, match=r"line 2: A quoted cell.*quotes=False.*quotes=True"):
        read(TOKENS, "t", "p")
    plain, quoted = (read(TOKENS, "t", "p", quotes=quotes) for quotes in (False, True))
    assert (plain.n_samples, plain.accuracy(), quoted.n_samples) == (5, 0.6, 2)


@pytest.mark.parametrize(
    "content",
    [
        TOKENS + '"a\tb"\tO\tO / ',
        'w,t,p / "a, b",O,O / "5 in,O,B / c,B,B / 7 in",B,O / ',
        't,p,w / O,O,"a, b" / O,B,"5 in / B,B,c / B,O,7 in" / ',
    ],
)
def test_a_stray_quote_is_refused_in_a_file_that_needs_its_other_quotes(read, content):
    with pytest.raises(ValueError, match=r"line \d: A quoted cell.*quotes=True"):
        read(content, "t", "p")


def test_lines_of_a_text_that_only_have_the_commas_of_a_row_are_one_cell(read):
    content = 'w,t,p / "a, b",O,O / "one, two, three / and four",B,B / '
    assert read(content, "t", "p") == Accumulator().update([*"OB"], [*"OB"])


def test_joined_files_with_byte_order_marks(read):
    assert read("\ufeffy_true,y_pred / 1,1 / 0,0 / " * 2).n_samples == 4


@pytest.mark.parametrize("header", ["id,y_true,y_pred", "a,Y_PRED,Y TRUE", "n,y_pred,y_true"])
def test_another_header_is_refused(read, header):
    with pytest.raises(ValueError, match="line 3: This is another header"):
        read(f"y_true,y_pred,id / a,a,1 / {header} / 2,c,c / ")


@pytest.mark.parametrize(("a", "b"), [("human", "model"), (0, 1)])
def test_rows_that_read_like_the_header_need_their_labels_declared(read, a, b):
    content = f"{a},{b} / {a},{a} / {a},{b} / {b},{b} / "
    with pytest.raises(ValueError, match=r"may be labels.*labels=\[\.\.\.\]"):
        read(content, a, b)
    counts = read(f"{content}{b},{a} / ", a, b, into=Accumulator([a, b]))
    assert counts.confusion_matrix().tolist() == [[1, 1], [1, 1]]


def test_a_first_row_is_not_lost_for_a_header(read):
    content = "cat,dog,x / dog,dog,y / cat,cat,z / "
    with pytest.raises(ValueError, match=r"line 1: .*header=False"):
        read(content, 1, 2)
    assert read(content, 1, -2, header=False).n_samples == 3
    with pytest.raises(ValueError, match=r"line 1: .*above the header"):
        read("a,a / y_true,y_pred / a,a / ")
    assert read("Model,v2 / y_true,y_pred / a,a / ").n_samples == 1


@pytest.mark.parametrize("last", ["cat,cat", "dog,cat"])
@pytest.mark.parametrize("labels", [None, ["cat", "dog"]])
def test_declared_labels_are_no_way_out_for_positions(read, labels, last):
    content = f"cat,dog / dog,dog / {last} / "
    with pytest.raises(ValueError, match="header=False") as refusal:
        read(content, 1, 2, into=Accumulator(labels))
    assert "labels=" not in str(refusal.value)
    assert read(content, 1, 2, into=Accumulator(labels), header=False).n_samples == 3
    assert read(content, "cat", "dog", into=Accumulator(["cat", "dog"])).n_samples == 2


@pytest.mark.parametrize(
    ("content", "into"),
    [
        ("fox,fox / cat,cat / dog,cat / ", Accumulator()),
        ("fox,cat / cat,cat / dog,cat / ", Accumulator()),
        ("7,8 / 1,1 / 2,1 / ", Accumulator()),
        ("1,2 / 1,1 / 2,1 / ", Accumulator([1, 2])),
        ("no,0.3 / yes,0.9 / yes,0.8 / ", ScoreAccumulator(pos_label="yes")),
        ("a,b / " + "".join(f"c{n},c{n} / " for n in range(200)), Accumulator()),
    ],
    ids=["a hit", "one label", "numbers", "the positions", "a score", "rare labels"],
)
def test_a_header_that_may_well_be_a_row_is_refused(read, content, into):
    with pytest.raises(ValueError, match=r"line 1: .*header=False"):
        read(content, 1, 2, into=into.empty())
    assert read(content, 1, 2, into=into.empty(), header=False).n_samples == content.count("/")


def test_positions_may_stand_for_the_names_of_a_header(read):
    assert read("gold,guess / cat,cat / dog,cat / ", 1, 2).n_samples == 2


@pytest.mark.parametrize("title", ["Results", "Results, by year", "Results, by year, v2, final"])
def test_names_that_are_numbers_are_found_under_a_title(read, title):
    counts = read(f"{title} / id,2023,2024 / 1,a,a / 2,b,a / ", 2023, 2024)
    assert counts.confusion_matrix().tolist() == [[1, 0], [1, 0]]


def test_a_row_is_no_header_for_positions_out_of_range(read):
    with pytest.raises(ValueError, match="There is no column '0'"):
        read("t,p / 1,1 / 0,1 / 0,0 / 1,1 / ", 0, 1)
    with pytest.raises(ValueError, match="There is no column '5'"):
        read("t,p / 1,1 / 3,5 / 2,2 / ", 1, 5)


def test_the_default_header_of_pandas(read):
    content = "0,1 / 0,0.2 / 1,0.9 / 1,0.1 / "
    counts = read(content, 0, 1, into=ScoreAccumulator())
    assert (counts.n_samples, counts.roc_auc()) == (3, 0.5)
    with pytest.raises(ValueError, match=r"line 5: .*may be labels"):
        read(f"{content}0,1 / ", 0, 1, into=ScoreAccumulator())
    assert read(f"{content}0,1 / ", 0, 1, into=ScoreAccumulator([0, 1])).n_samples == 4


def test_the_extension_picks_the_delimiter_where_no_names_do(read, tmp_path):
    content = "a, b, c, d\tx\tx\ne\ty\tx\n"
    (tmp_path / "a.tsv").write_text(content)
    counts = evaluate(tmp_path / "a.tsv", 2, 3, header=False)
    assert counts.confusion_matrix().tolist() == [[1, 0], [1, 0]]
    with pytest.raises(ValueError, match=r"line 2: This row has 1 cells.*delimiter="):
        read(content, 2, 3, header=False)


def test_a_name_that_occurs_twice_is_picked_by_position(read, tmp_path):
    content = "y_true,p,p / 1,1,0 / 0,0,0 / "
    with pytest.raises(ValueError, match=r"2 columns are named 'p'.*2 or 3"):
        read(content, y_pred="p")
    assert [read(content, y_pred=place).accuracy() for place in (2, 3, -1)] == [1, 0.5, 0.5]
    table = pa.table([[1, 0], [1, 0], [0, 0]], ["y_true", "p", "p"])
    pq.write_table(table, tmp_path / "parquet")
    with pa.ipc.new_file(tmp_path / "arrow", table.schema) as writer:
        writer.write_table(table)
    for name in ("parquet", "arrow"):
        assert [evaluate(tmp_path / name, y_pred=n).accuracy() for n in (2, 3)] == [1, 0.5]


def test_a_condition_takes_a_position(read):
    assert read("a,a,x / a,b,y / ", 1, 2, header=False, where={3: "x"}).accuracy() == 1


def test_a_last_label_that_is_cut_off_is_refused(read):
    content = "y_true,y_pred / cat,cat / cat,ca"
    for into in (Accumulator(), Accumulator(["cat"], missing="wrong")):
        with pytest.raises(ValueError, match=r"line 3: The file ends in 'ca'.*end it with a line"):
            read(content, into=into)
    assert read(content + " / ").labels == ["ca", "cat"]
    assert read(content, into=Accumulator(["ca", "cat"])).n_samples == 2


@pytest.mark.parametrize("rows", ["cat,cat / cat,cat", "1,10 / 10,10 / 10,1", "a,a / a,b"])
def test_a_whole_last_label_needs_no_line_break(read, rows):
    assert read(f"y_true,y_pred / {rows}").n_samples == rows.count(",")


def weights(*cells):
    return "y_true\ty_pred\tw / " + "".join(f"1\t1\t{cell} / " for cell in cells)


@pytest.mark.parametrize(("proof", "total"), [("0,5", 1.234 * 9 + 0.5), ("1,000.5", 12106.5)])
def test_any_row_settles_a_comma_for_all(read, proof, total):
    for cells in ([*["1,234"] * 9, proof], [proof, *["1,234"] * 9]):
        assert read(weights(*cells), sample_weight="w").support() == pytest.approx([total])


def test_a_whole_number_says_nothing_of_the_decimal_mark(read):
    assert read(weights("0,5", *["100"] * 20), sample_weight="w").support() == [2000.5]


@pytest.mark.parametrize("other", ["1,000.5", "1.234"])
def test_marks_that_contradict_each_other_are_refused(read, other):
    with pytest.raises(ValueError, match=r"Other rows differ\. Say which mark"):
        read(weights("0,5", *["2"] * 20, other), sample_weight="w")


TAGS = ["B-ORG", "I-ORG", "O", "O"], ["O", "O", "B-ORG", "I-ORG"]


@pytest.mark.parametrize(
    "pair", [TAGS, (["B-X", "O"], ["O", "B-X"]), (["DET", "NOUN", "DET"], ["NOUN", "DET", "DET"])]
)
def test_sequences_are_refused_until_they_are_called_sets(read, pair):
    with pytest.raises(ValueError, match=r"sequences of tags.*MultilabelAccumulator"):
        read(lists(pair))
    assert read(lists(pair), into=MultilabelAccumulator()).f1("micro") == 1


def test_sets_of_unlike_sizes_may_list_a_label_twice(read):
    assert read(lists((["a"], ["a", "b"]), (["a", "a"], ["a"]))).accuracy() == 0.5


@pytest.mark.parametrize("place", [0, 50, 99])
def test_indicators_beside_lists_of_another_length_are_refused(read, place):
    pairs = [([0, 0, 1], [0, 1, 0])] * 99
    pairs.insert(place, ([], []))
    with pytest.raises(ValueError, match="Other rows"):
        read(lists(*pairs))


def test_a_later_row_shows_that_zeros_and_ones_are_indicators(read, tmp_path):
    true, pred = [[0, 1], [1, 1]], [[0, 1], [1, 0]]
    pq.write_table(pa.table({"y_true": true, "y_pred": pred}), tmp_path / "a.parquet")
    counts = read(lists(*zip(true, pred, strict=True)))
    assert counts == evaluate(tmp_path / "a.parquet")
    assert counts.recall().tolist() == [1, 0.5]
    with pytest.raises(ValueError, match="Write indicators as true and false"):
        read(lists(([0, 1], [1, 0])))
    assert read(lists(([False, True], [True, True]))).hamming_loss() == 0.5


def test_a_large_integer_after_floats_keeps_its_digits(read):
    counts = read(lists(*[(1.0, 1.0)] * 40, (2**53 + 1, 2**53), (1, 2**53 + 1)))
    assert counts.labels == [1, 2**53, 2**53 + 1]


def test_a_field_that_first_comes_late_is_found(read):
    late = '{"y_true": 1, "y_pred": 1, "g": "a"}\n'
    assert list(read(lists(*[(1, 1)] * 1100) + late, group="g").groups) == ["a"]


def test_a_long_note_does_not_hide_the_usual_message(read):
    with pytest.raises(ValueError, match="line 3: Column 'y_pred' has a missing value"):
        read(f"y_true,y_pred,note / 1,1,{'x' * 140_000} / 1,,y / ")


def test_options_that_have_no_effect_get_a_warning(read):
    for option in ({"decimal": ","}, {"time_format": "%d"}):
        with pytest.warns(UserWarning, match="has no effect"):
            read("y_true,y_pred / 1,1 / ", **option)


def test_typed_columns_keep_their_values(tmp_path):
    frame = pd.DataFrame(
        {
            "y_true": [0, 1],
            "p": [decimal.Decimal("0.100000"), decimal.Decimal("0.700000")],
            "month": pd.period_range("2024-01", periods=2, freq="M"),
            "at": pd.to_datetime(["2024-01-01 09:00"] * 2).tz_localize("Asia/Tokyo"),
        }
    )
    frame.to_parquet(tmp_path / "a.parquet")
    with warnings.catch_warnings(action="error"):
        found = [
            evaluate(tmp_path, y_pred="p", group=group, into=ScoreAccumulator())
            for group in ("month", "at")
        ]
    assert [list(scores.groups) for scores in found] == [
        ["2024-01", "2024-02"],
        ["2024-01-01 00:00:00"],
    ]
    assert found[0].roc_curve()[2][1:].tolist() == [0.7, 0.1]


def test_the_rule_of_a_markdown_table_is_no_class(read):
    content = "y_true|y_pred / ---|--- / a|a / "
    with pytest.raises(ValueError, match=r"relabel=\{'---': None\}"):
        read(content)
    assert read(content, relabel={"---": None}, into=Accumulator(missing="skip")).labels == ["a"]
