"""`relabel` equals counting the relabelled rows, or is refused."""

import numpy as np
import pytest
from sklearn.metrics import f1_score

from streammetrics import (
    Accumulator,
    AuditAccumulator,
    EstimateAccumulator,
    MultilabelAccumulator,
    PairedAccumulator,
    ScoreAccumulator,
    Slices,
    SpanAccumulator,
    combine,
    from_bytes,
    load,
)
from tests import kinds

N = 600
PETS = np.array(["cat", "dog", "kitten", "puppy", "fish"], object)
JOIN = {"kitten": "cat", "puppy": "dog"}


def mapped(column, mapping):
    return [mapping.get(x, x) for x in np.asarray(column, object).tolist()]


def pets(models=1, gaps=0.0):
    random = np.random.default_rng(0)
    true, *others = (PETS[x] for x in kinds.integers(random, N, len(PETS), models))
    return true, *(np.where(random.random(N) < gaps, None, x) for x in others)


def extras(sliced=False):
    random = np.random.default_rng(1)
    group = random.choice(["EU", "US", "JP"], N)
    return {
        "group": {"region": group, "age": random.integers(0, 2, N)} if sliced else group,
        "sample_weight": random.choice([0, 0.5, 2], N),
        "cluster": random.integers(0, 90, N),
        "example": np.arange(N),
    }


def assert_same(found, wanted):
    assert found == wanted
    assert (found.labels, found.n_skipped) == (wanted.labels, wanted.n_skipped)
    assert from_bytes(found.to_bytes()) + wanted == wanted + wanted
    assert found.metrics() == pytest.approx(wanted.metrics(), nan_ok=True)


@pytest.mark.parametrize("sliced", [False, True])
@pytest.mark.parametrize(("kind", "models"), [(Accumulator, 1), (PairedAccumulator, 2)])
@pytest.mark.parametrize(
    ("mapping", "missing"),
    [
        (JOIN, "raise"),
        (JOIN, "wrong"),
        ({"cat": "dog", "dog": "cat", "emu": "cat"}, "skip"),
        (JOIN | {"fish": None}, "skip"),
        (dict(zip(PETS, [1, 0, 1, 0, 2], strict=True)), "wrong"),
    ],
)
def test_single_labels_equal_a_recount(kind, models, mapping, missing, sliced):
    columns, blank = pets(models, 0.1 * (missing != "raise")), kind(missing=missing)
    blank = Slices(blank) if sliced else blank
    old = blank.empty().update(*columns, **extras(sliced))
    before = old.copy()
    wanted = blank.empty().update(*(mapped(x, mapping) for x in columns), **extras(sliced))
    assert_same(old.relabel(mapping), wanted)
    assert old == before


def test_joined_classes_equal_scikit_learn():
    true, pred = pets()
    wanted = f1_score(mapped(true, JOIN), mapped(pred, JOIN), average="macro")
    assert Accumulator().update(true, pred).relabel(JOIN).f1("macro") == pytest.approx(wanted)


def test_declared_labels_keep_their_order_and_their_names():
    columns, declared = pets(), ["puppy", "fish", "kitten", "cat", "dog", "unseen"]
    found = Slices(Accumulator(declared)).update(*columns, **extras(True)).relabel(JOIN)
    wanted = Slices(Accumulator(["fish", "cat", "dog", "unseen"]))
    assert_same(found, wanted.update(*(mapped(x, JOIN) for x in columns), **extras(True)))
    assert found["region"]["EU"] == wanted["region"]["EU"]
    swapped = Accumulator(num_classes=2).update([0, 1], [1, 1]).relabel({0: 1, 1: 0})
    assert swapped == Accumulator(num_classes=2).update([1, 0], [0, 0])
    named = Accumulator({0: "NEG", 1: "MEH", 2: "POS"}).update([1, 2], [0, 2]).relabel({1: 2})
    assert named.metrics("recall:POS") == {"recall:POS": 0.5}


@pytest.mark.parametrize("declared", [None, [0, 1, 2]])
def test_a_class_may_become_the_ignored_label(declared):
    true, pred = kinds.integers(np.random.default_rng(0), N, 3)
    old = Accumulator(declared, ignore_index=255).update(true, pred, **extras())
    wanted = Accumulator(declared and [1, 2], ignore_index=255)
    wanted.update(mapped(true, {0: 255}), mapped(pred, {0: 255}), **extras())
    assert_same(old.relabel({0: 255}), wanted)
    names = dict(enumerate("abc"))
    wanted = Accumulator(declared and [*"abc"], ignore_index=255)
    assert_same(
        old.relabel(names), wanted.update(mapped(true, names), mapped(pred, names), **extras())
    )


def test_sets_and_matrices_are_renamed():
    names = dict(enumerate("edcba"))
    true, pred = kinds.indicators(np.random.default_rng(0), N)
    old = MultilabelAccumulator().update(true, pred, **extras())
    assert_same(
        old.relabel(names), MultilabelAccumulator([*"edcba"]).update(true, pred, **extras())
    )
    old = MultilabelAccumulator().update([{"a", "b"}], [{"a"}], example=["x"])
    wanted = MultilabelAccumulator().update([{"a", "z"}], [{"a"}], example=["x"])
    assert_same(old.relabel({"b": "z"}), wanted)
    true, scores = kinds.label_scores(np.random.default_rng(0), N)
    old, wanted = (
        ScoreAccumulator(labels, multilabel=True, logits=True).update(true, scores, **extras())
        for labels in (None, [*"edcba"])
    )
    assert_same(old.relabel(names), wanted)


@pytest.mark.parametrize("mapping", [{0: "ham", 1: "spam"}, {0: 1, 1: 0}, {0: 7}])
def test_one_column_of_scores_follows_its_class(mapping):
    true, scores = kinds.scores(np.random.default_rng(0), N)
    old, wanted = ScoreAccumulator(), ScoreAccumulator(pos_label=mapping.get(1, 1))
    old.update(true, scores, **extras())
    assert_same(old.relabel(mapping), wanted.update(mapped(true, mapping), scores, **extras()))
    assert old.empty().relabel(mapping) == wanted.empty()
    estimates = (EstimateAccumulator(x).update(scores) for x in (old, wanted))
    found, direct = next(estimates).relabel(mapping), next(estimates)
    for name in (f"recall:{label}" for label in direct.labels):
        assert found.metrics(name) == pytest.approx(direct.metrics(name))


def test_columns_of_scores_stand_for_the_new_classes():
    true, scores = kinds.score_matrix(np.random.default_rng(0), N)
    names = dict(enumerate("cab"))
    found = ScoreAccumulator(logits=True).update(true, scores, **extras()).relabel(names)
    wanted = ScoreAccumulator([*"cab"], logits=True)
    assert_same(found, wanted.update(mapped(true, names), scores, **extras()))


def test_types_of_entities_are_renamed_with_their_tags():
    new = np.array([tag.replace("ant", "bee") for tag in kinds.TAGS], object)
    old, wanted = (
        SpanAccumulator(tags).update(
            *kinds.sequences(np.random.default_rng(0), N, tags), **extras()
        )
        for tags in (kinds.TAGS, new)
    )
    assert_same(old.relabel({"ant": "bee"}), wanted)


def test_an_audit_joins_only_classes_that_were_sampled_alike():
    columns = kinds.audited(np.random.default_rng(0), 3000)
    old = AuditAccumulator().update(*columns)
    wanted = AuditAccumulator().update(*(np.where(x == 2, 1, x) for x in columns))
    assert_same(old.relabel({2: 1}), wanted)
    with pytest.raises(ValueError, match="labelled at different rates"):
        old.relabel({1: 0})


REFUSED = {
    "shared a row": (MultilabelAccumulator().update([{1, 2}], [{1}]), {2: 1}),
    "cannot be dropped": (MultilabelAccumulator(missing="skip").update([{1}], [{1}]), {1: None}),
    "a row's scores": (ScoreAccumulator().update([0], [[0.2, 0.3, 0.5]]), {2: 1}),
    "two classes": (ScoreAccumulator().update([0], [0.2]), {0: 1}),
    "shared a place": (SpanAccumulator().update([["B-a"]], [["B-b"]]), {"a": "b"}),
    "must be text": (SpanAccumulator().update([["B-a"]], [["B-a"]]), {"a": 1}),
    "beside the text": (Accumulator().update([0], [1]), {0: "no"}),
    "none of the labels, .0": (Accumulator().update([0], [1]), {"0": 1}),
    "none of the labels, .'a": (Accumulator(["a"]), {"b": "a"}),
    "lack its true rows": (Accumulator(ignore_index=9).update([0], [9]), {9: 0}),
    "which is ignored": (Accumulator(ignore_index=9, missing="skip").update([0], [None]), {0: 9}),
    "missing value in y_pred": (Accumulator().update([0], [1]), {1: None}),
    "takes a mapping": (Accumulator(), ["a"]),
    "relabel has 0.5": (Accumulator(), {0: 0.5}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_counts_cannot_tell_is_refused(message):
    counts, mapping = REFUSED[message]
    with pytest.raises(ValueError, match=message):
        counts.relabel(mapping)


def test_relabelled_rows_are_still_counted_once():
    first, second = Accumulator().update(*pets()), Accumulator().update(*pets())
    states = [x.relabel(JOIN).to_bytes() for x in (first, first, second, first + second)]
    with pytest.warns(UserWarning, match="[Ll]eft out"):
        assert combine(states) == (first + second).relabel(JOIN)


def test_a_baseline_survives_a_change_of_taxonomy(run, tmp_path):
    def write(name, true, pred):
        rows = (f"{n},{n % 2},{a},{b}\n" for n, (a, b) in enumerate(zip(true, pred, strict=True)))
        (tmp_path / name).write_text("id,shop,y_true,y_pred\n" + "".join(rows))

    true, pred = pets()
    write("old.csv", true, pred)
    write("same.csv", mapped(true, JOIN), mapped(pred, JOIN))
    write("worse.csv", mapped(true, JOIN), ["fish"] * 60 + mapped(pred, JOIN)[60:])
    run("report old.csv --id id --by shop --save old.state")
    load(tmp_path / "old.state").relabel(JOIN).save(tmp_path / "new.state")
    gate = "--id id --by shop --fail-if-worse macro-f1=0.01 --baseline"
    run(f"report same.csv {gate} old.state", 1)
    run(f"report same.csv {gate} new.state")
    run(f"report worse.csv {gate} new.state", 1)


@pytest.mark.parametrize("key", ["kiten", "Kitten"])
def test_a_misspelt_label_is_pointed_out(key):
    counts = Accumulator().update(["cat", "kitten"], ["cat", "cat"])
    with pytest.warns(UserWarning, match=f"'{key}', which no row has. Did you mean 'kitten'"):
        assert counts.relabel({key: "cat"}) == counts


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mapping", [{"puppy": "dog"}, {"Cat": "cat"}, {"class_7": "cat"}])
def test_a_part_of_the_rows_may_lack_a_label(mapping):
    counts = Accumulator().update(["cat", "class_1"], ["cat", "cat"])
    assert counts.relabel(mapping) == counts
