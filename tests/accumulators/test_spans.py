"""Entities, held to seqeval."""

import json
import warnings

import numpy as np
import pyarrow as pa
import pytest
from seqeval import metrics as seqeval
from seqeval import scheme as schemes

from streammetrics import SpanAccumulator, TimeWindow, evaluate

PREFIXES = {
    "IOB1": "IB",
    "IOB2": "IB",
    "IOE1": "IE",
    "IOE2": "IE",
    "IOBES": "IBES",
    "BILOU": "BILU",
}
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
TRUE = [["B-PER", "I-PER", "O", "B-LOC"], ["O", "B-LOC"], []]
PRED = [["B-PER", "O", "O", "B-LOC"], ["B-PER", "I-LOC"], []]


def malformed(seed, prefixes, types=("-A", "-B-c")):
    """Tags in any order at all, of which predictions keep most."""
    random = np.random.default_rng(seed)
    tags = np.array(["O", "O", *(prefix + name for prefix in prefixes for name in types)])
    true = [random.choice(tags, random.integers(0, 9)) for _ in range(300)]
    pred = [np.where(random.random(len(t)) < 0.8, t, random.choice(tags, len(t))) for t in true]
    return [row.tolist() for row in true], [row.tolist() for row in pred]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "is_strict"),
    [(name, True) for name in PREFIXES] + [(name, False) for name in PREFIXES if name != "BILOU"],
)
@pytest.mark.parametrize("seed", range(3))
def test_random_sequences_equal_seqeval(name, is_strict, seed):
    true, pred = malformed(seed, PREFIXES[name], ("-A", "-B-c", *[""] * (seed == 2)))
    options = {"mode": "strict", "scheme": getattr(schemes, name)} if is_strict else {}
    acc = SpanAccumulator(scheme=options.get("scheme"))
    acc.update(true[:100], pred[:100]).update(pa.array(true[100:]), pa.array(pred[100:]))
    expected = seqeval.classification_report(true, pred, output_dict=True, **options)
    found = acc.report().to_dict()
    assert list(found) == list(expected)
    for row, figures in expected.items():
        assert found[row] == pytest.approx(figures, abs=1e-12)
    assert acc.accuracy() == seqeval.accuracy_score(true, pred)
    assert acc.metrics()["micro-f1"] == pytest.approx(seqeval.f1_score(true, pred, **options))


def test_the_text_is_seqevals():
    assert str(SpanAccumulator().update(TRUE, PRED).report()) == seqeval.classification_report(
        TRUE, PRED
    )


@pytest.mark.parametrize("tags", [None, ["O", "B-A", "L-A", "U-A"]])
@pytest.mark.parametrize("side", [0, 1])
def test_bilou_tags_are_refused_until_the_scheme_is_named(tags, side):
    named = [[["B-A", "O", "O"]], [["B-A", "O", "O"]]]
    named[side] = [["U-A", "B-A", "L-A"]]
    given = named if tags is None else [[list(map(tags.index, rows[0]))] for rows in named]
    with pytest.raises(ValueError, match=r'position 0 at row 0.* need scheme="BILOU"'):
        SpanAccumulator(tags).update(*given)
    acc = SpanAccumulator(tags, scheme="BILOU").update(*given).update(given[side], given[side])
    both = [rows + named[side] for rows in named]
    assert acc.f1("micro") == seqeval.f1_score(*both, mode="strict", scheme=schemes.BILOU)


def test_the_command_names_the_scheme_for_bilou_tags(run, tmp_path):
    (tmp_path / "tags.conll").write_text("a U-A U-A\nb U-A O\n")
    assert "need --scheme BILOU" in run("report tags.conll --task spans", 2).err
    found = json.loads(run("report tags.conll --task spans --scheme BILOU --format json").out)
    assert found["averages"]["micro"]["recall"] == 0.5


def test_types_that_start_with_l_or_u_need_no_scheme():
    tags = [["B-L", "I-L", "B-U-turn", "S-LOC"]]
    assert SpanAccumulator().update(tags, tags).labels == ["L", "LOC", "U-turn"]


def test_ids_logits_and_padding_equal_the_tags():
    random = np.random.default_rng(0)
    true, logits = random.integers(0, 5, (40, 12)), random.normal(size=(40, 12, 5))
    true[random.random(true.shape) < 0.3] = -100  # within words too, as for their later pieces
    logits[true == -100] = np.nan
    ids = logits.argmax(axis=-1)
    lists = [
        [[TAGS[i] for i in row[t >= 0]] for row, t in zip(x, true, strict=True)]
        for x in (true, ids)
    ]
    blank = SpanAccumulator(dict(enumerate(TAGS)), ignore_index=-100)
    expected = blank.empty().update(*lists)
    assert expected.f1("micro") == pytest.approx(seqeval.f1_score(*lists))
    assert blank.empty().update(true, ids) == expected
    assert blank.empty().update(list(true), np.where(true < 0, -100, ids).tolist()) == expected
    assert blank.empty().update(true, logits, class_axis=-1) == expected
    assert blank.empty().update(true, logits.transpose(0, 2, 1), class_axis=1) == expected
    assert blank.empty().update(true.tolist(), logits.tolist()) == expected
    assert blank.update(true[:, :1], ids[:, :1]).n_samples == 40


@pytest.mark.parametrize("ignored", [0, "PAD"])
def test_padding_may_have_a_tag_of_its_own(ignored):
    for true, pred in (
        ([2, 0, 1], [2, 2, 1]),
        ([*"201"], [*"221"]),
        (["B-x", "PAD"], ["B-x", "B-x"]),
    ):
        acc = SpanAccumulator(["PAD", "O", "B-x"], ignore_index=ignored).update_one(true, pred)
        assert acc.f1("micro") == acc.accuracy() == 1


def test_a_sequence_has_one_weight_group_and_count():
    acc = SpanAccumulator().update(TRUE, PRED, count=[2, 1, 1], group=["x", "y", "y"])
    twice = [TRUE[0], *TRUE], [PRED[0], *PRED]
    assert acc.f1("micro") == pytest.approx(seqeval.f1_score(*twice))
    assert (acc.n_samples, acc.accuracy()) == (4, seqeval.accuracy_score(*twice))
    weighted = SpanAccumulator().update(TRUE, PRED, sample_weight=[2, 1, 1])
    assert weighted.metrics() == acc.metrics()
    groups = json.loads(acc.report().to_json())["groups"]
    assert [row["f1"] for row in groups] == pytest.approx([0.5, 2 / 3])
    window = TimeWindow(SpanAccumulator()).update(TRUE, PRED, time=[0, 60, 60])
    assert window.timeline()["f1"] == pytest.approx([0.5, 2 / 3])


@pytest.mark.parametrize(
    ("options", "true", "pred", "message"),
    [
        (
            {},
            [["O"], ["O", "PER"]],
            [["O"], ["O", "O"]],
            "y_true has the unknown tag 'PER' in position 1 at row 1",
        ),
        (
            {},
            [["O"], ["O"]],
            [["O"], ["ORG"]],
            "y_pred has the unknown tag 'ORG' in position 0 at row 1",
        ),
        ({}, [["O"], ["O", "O"]], [["O"], ["O"]], "y_pred has 1 tags at row 1. y_true has 2"),
        ({}, [["O", "O"], ["O"]], [["O"], ["O", "O"]], "at row 0"),
        ({}, [["B-P I-P O"]], [["O"]], "unknown tag"),
        ({}, [["B-P\n"]], [["O"]], "unknown tag"),
        ({}, ["O", "B-X"], ["O", "B-X"], "Put a single sequence in a list"),
        ({}, [[0, 1]], [[0, 1]], r"Name the IDs with tags="),
        ({}, [["O"], None], [["O"], ["O"]], "missing value at row 1"),
        ({}, [["O"], ["O"]], [["O"], [None]], "y_pred has a missing value at row 1"),
        (
            {"scheme": "iob2"},
            [["S-X"]],
            [["O"]],
            "A tag of IOB2 is O, or a type after one of I-, B-",
        ),
        ({"tags": TAGS}, [[0, 5]], [[0, 0]], "unknown tag 5 in position 1"),
        ({"tags": TAGS}, [[0, -100]], [[0, 0]], "pass ignore_index=-100"),
        ({"tags": TAGS, "ignore_index": 0}, [[0, 1]], [[1, 1]], "names the tag O"),
        ({"ignore_index": "O"}, [["O"]], [["B-X"]], "names the tag O"),
        ({"tags": TAGS}, [["B-ORG"]], [["O"]], "unknown tag 'B-ORG'"),
        ({"tags": TAGS, "ignore_index": -100}, [[0, 1]], [[0, -100]], "no tag in position 1"),
        ({"tags": TAGS}, np.zeros((1, 2), int), np.zeros((1, 2, 5)), "class_axis"),
        ({"tags": TAGS}, [[0]], [[[0.1, 0.9]]], "2 values for each position"),
    ],
)
def test_bad_sequences_are_refused_by_row(options, true, pred, message):
    acc = SpanAccumulator(**options)
    with pytest.raises(ValueError, match=message):
        acc.update(true, pred)
    assert acc == acc.empty()


def test_what_entities_do_not_have_is_refused():
    acc = SpanAccumulator().update(TRUE, PRED)
    for call in (
        acc.specificity,
        acc.true_negatives,
        lambda: acc.metrics("mcc"),
        lambda: acc.f1("samples"),
    ):
        with pytest.raises(ValueError, match=r"no true negatives|has no mcc|average must be"):
            call()
    for options in ({"scheme": "BIO"}, {"tags": ["O", "PER"]}, {"tags": {1: "O"}}, {"tags": {"O"}}):
        with pytest.raises(ValueError, match=f"^{next(iter(options))}"):
            SpanAccumulator(**options)


def conll(separator=" ", end="\n", head=""):
    """With tokens that other readers would take for quotes, comments and delimiters."""
    words = ['"', "#", ",", "a;b"]
    lines = (
        [separator.join(cells) + end for cells in zip(words, t, p, strict=False)]
        for t, p in zip(TRUE, PRED, strict=True)
    )
    return head + end.join(map("".join, lines))


@pytest.mark.parametrize(
    "text",
    [
        conll(),
        conll().rstrip(),
        conll("\t"),
        conll("\t").replace("#", "New York"),
        conll("   ", " \r\n"),
        conll(end="\r"),
        conll(head="\ufeff-DOCSTART- -X- O\n\n\n# sent_id = 1\n"),
        conll("\t", head="token\ty_true\ty_pred\n"),
        conll(",", head="token,Y True,y_pred\n").replace("\n\n", "\n,,\n"),
        conll(" NN ")
        .replace("NN B-PER\n", "B-PER\n")
        .replace("NN O\n", "O\n")
        .replace("NN B-LOC\n", "B-LOC\n")
        .replace("NN I-LOC\n", "I-LOC\n"),
    ],
)
@pytest.mark.parametrize("block", [8, 1 << 22])
def test_conll_files_as_they_are_saved(text, block, tmp_path, monkeypatch):
    monkeypatch.setattr("streammetrics.io.blocks.BLOCK_BYTES", block)
    (path := tmp_path / "tags.txt").write_bytes(text.encode())
    with warnings.catch_warnings(action="error"):
        assert evaluate(path, into=SpanAccumulator()) == SpanAccumulator().update(
            TRUE[:2], PRED[:2]
        )


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (
            "a O O\n\nb O O\nc O PER\n",
            "--task spans",
            "line 3: Column 'y_pred' has the unknown tag 'PER' in position 1",
        ),
        ("a O O\nb O\n", "--task spans", "line 2: This line has 2 cells"),
        ("a O O\n#tag B-H\n", "--task spans", "line 2: This line has 2 cells"),
        ("a O O\n# B-H\n", "--task spans", "line 2: This line has 2 cells"),
        ("a O O\n#tag B-H H\n", "--task spans", "the unknown tag 'H'"),
        (
            "a x O O\nb y O O\n",
            "--task spans --by 2",
            "line 2: Column '2' changes within a sequence",
        ),
        ("a O O\n", "--task spans --true gold", "lacks a column"),
        ("a O O\nb B-X B-X\n", "", "pass --task spans"),
        ("a O O\n", "--task spans --matrix", "need one label per row"),
    ],
)
def test_bad_conll_files_name_the_line(run, tmp_path, text, flags, message):
    (tmp_path / "tags.conll").write_text(text)
    assert message in run(f"report tags.conll {flags}", 2).err


def test_the_command_reads_lists_of_tags_and_of_ids(run, tmp_path):
    expected = json.loads(SpanAccumulator(scheme="IOB2").update(TRUE, PRED).report().to_json())
    for spell, flags in ((str, ""), (TAGS.index, f"--labels {','.join(TAGS)}")):
        rows = (
            {"y_true": [*map(spell, t)], "y_pred": [*map(spell, p)]}
            for t, p in zip(TRUE, PRED, strict=True)
        )
        (tmp_path / "tags.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        line = f"report tags.jsonl --task spans --scheme IOB2 {flags}"
        assert json.loads(run(f"{line} --format json").out) == expected
        assert "micro-f1 is 0.333333" in run(f"{line} --fail-under micro-f1=0.5", 1).err
        assert "Micro F1" in run(f"{line} --format html").out


def test_conllevals_published_figures(run, published):
    found = json.loads(
        run(f"report {published / 'conlleval_chunks.txt'} --task spans --format json").out
    )
    figures = [found["accuracy"], *list(found["averages"]["micro"].values())[:3]]
    assert [round(100 * x, 2) for x in figures] == [84.08, 68.83, 80.83, 74.35]
