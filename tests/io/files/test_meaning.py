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


def test_a_file_that_needs_its_quotes_elsewhere_only_gets_a_warning(read):
    with pytest.warns(UserWarning, match="line 2: A quoted cell"):
        assert read(TOKENS + '"a\tb"\tO\tO / ', "t", "p").n_samples == 3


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
    with pytest.warns(UserWarning, match="line 1: .*above the header"):
        read("a,a / y_true,y_pred / a,a / ")


@pytest.mark.parametrize("last", ["cat,cat", "dog,cat"])
@pytest.mark.parametrize("labels", [None, ["cat", "dog"]])
def test_declared_labels_are_no_way_out_for_positions(read, labels, last):
    content = f"cat,dog / dog,dog / {last} / "
    with pytest.raises(ValueError, match="header=False") as refusal:
        read(content, 1, 2, into=Accumulator(labels))
    assert "labels=" not in str(refusal.value)
    assert read(content, 1, 2, into=Accumulator(labels), header=False).n_samples == 3
    assert read(content, "cat", "dog", into=Accumulator(["cat", "dog"])).n_samples == 2


def test_a_header_that_may_well_be_a_row_gets_a_warning(read):
    with pytest.warns(UserWarning, match="line 1: .*header=False"):
        assert read("fox,fox / cat,cat / dog,cat / ", 1, 2).n_samples == 2
    with pytest.warns(UserWarning, match="line 1: .*header=False"):
        assert read("1,2 / 1,1 / 2,1 / ", 1, 2, into=Accumulator([1, 2])).n_samples == 2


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


def test_a_last_label_that_may_be_cut_off_gets_a_warning(read):
    with pytest.warns(UserWarning, match="line 3: The file ends in 'ca'"):
        read("y_true,y_pred / cat,cat / cat,ca")
    assert read("y_true,y_pred / cat,cat / cat,cat").n_samples == 2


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


def test_sets_that_list_a_label_twice_only_get_a_warning(read):
    with pytest.warns(UserWarning, match="line 2: Column 'y_true' has a label twice"):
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
    counts = read(lists(*[(1.0, 1.0)] * 40, (2**53 + 1, 2**53)))
    assert counts.labels == [1, 2**53, 2**53 + 1]


def test_a_field_that_first_comes_late_is_found(read):
    late = '{"y_true": 1, "y_pred": 1, "g": "a"}\n'
    assert list(read(lists(*[(1, 1)] * 1100) + late, group="g").groups) == ["a"]


def test_sides_that_share_no_label_get_a_warning(read):
    with pytest.warns(UserWarning, match=r"share no label: \['no', 'yes'\] and \['0', '1'\]"):
        assert read("y_true,y_pred / yes,1 / no,0 / ").accuracy() == 0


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


def test_the_rule_of_a_markdown_table_gets_a_warning(read):
    with pytest.warns(UserWarning, match="a table's rule"):
        read("y_true|y_pred / ---|--- / a|a / ")
