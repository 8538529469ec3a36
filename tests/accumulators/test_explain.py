"""`explain`: the split against a naive one, what it takes and refuses, and its words."""

import json
import math
import pickle

import numpy as np
import pytest

import streammetrics as sm
from streammetrics import Accumulator, PairedAccumulator, ScoreAccumulator, Slices, explain
from streammetrics.metrics import registry
from streammetrics.report.explanation import blocks
from tests import explanations as ex
from tests.explanations import PARTS, PLANTED, SCENARIOS, counted, naive_split, population, score

pytestmark = pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")


def estimates(why):
    return [getattr(why, part).estimate for part in PARTS]


def exact(shares, n_rows=100_000, **options):
    """An accumulator with no sampling noise."""
    return counted(np.rint(shares * n_rows).astype(int), **options)


def rows_of(shares, n_rows, random):
    cells = random.choice(shares.size, n_rows, p=shares.ravel())
    return np.unravel_index(cells, shares.shape)


def ragged_tables(seed):
    """Each side lacks a group, and some classes in other groups. The old one lacks a class."""
    random = np.random.default_rng(seed)
    old, new = random.integers(1, 30, (2, 5, 5, 5)) * (random.random((2, 5, 5, 5)) < 0.7)
    old[0], new[1], old[:, 3], old[:, :, 3], new[2, 0], old[3, 1] = 0, 0, 0, 0, 0, 0
    return old, new


@pytest.mark.parametrize("metric", ex.ORACLES)
def test_the_split_is_that_of_a_naive_one_over_scikit_learn(metric):
    for seed in range(2):
        old, new = ragged_tables(seed)
        change, *parts = found = estimates(explain(counted(old), counted(new), metric))
        assert change == pytest.approx(score(metric, new.sum(0)) - score(metric, old.sum(0)))
        assert found == pytest.approx(naive_split(old, new, lambda x: score(metric, x)), abs=1e-12)
        assert sum(parts) == pytest.approx(change, abs=1e-12)


def test_every_metric_of_a_matrix_in_the_registry_is_split():
    old, new = map(counted, ragged_tables(0))
    names = [
        f"{name}:2" if form == ":" else f"{form}-{name}".lstrip("-")
        for key, metric in registry.METRICS.items()
        if metric.needs and metric.needs <= old._sink.kind.offers
        for name in [key.replace("fbeta", "f2")]
        for form in {*metric.forms} - {"samples"}
    ]
    assert len(names) > 30
    for name in names:
        change, *parts = estimates(explain(old, new, name))
        assert change == pytest.approx(new.metrics(name)[name] - old.metrics(name)[name], abs=1e-12)
        assert sum(parts) == pytest.approx(change, abs=1e-12)


def test_a_plain_function_of_the_matrix_needs_no_more_code(monkeypatch):
    def cost(matrix, labels):  # a total, which is lower when it is better, and is not smooth
        missed = matrix[labels.index(2)].sum() - matrix[labels.index(2), labels.index(2)]
        return max(10 * missed, matrix.sum() - matrix.trace())

    def function(figures, _):
        size, true, pred, amounts = figures.matrix[0]
        dense = np.zeros((*amounts.shape[:-1], size, size))
        dense[..., true, pred] = amounts
        values = [cost(x, figures.classes) for x in dense.reshape(-1, size, size)]
        return np.reshape(values, amounts.shape[:-1])

    metric = registry.METRICS["mcc"]._replace(function=function, higher_is_better=False)
    monkeypatch.setitem(registry.METRICS, "total-harm", metric._replace(limits=(0, math.inf)))
    old, new = (
        np.rint(x * n).astype(int) for x, n in zip(SCENARIOS["all three"], (2e4, 3e4), strict=True)
    )
    why = explain(counted(old), counted(new), "total-harm")
    assert estimates(why) == pytest.approx(naive_split(old, new, lambda x: cost(x, [0, 1, 2, 3])))
    assert [cause[:3] for cause in why.causes] == [PLANTED]
    assert why.causes[0].effect.low > 0


def test_a_cause_is_harmful_by_the_metrics_own_direction():
    old, new = map(exact, SCENARIOS["confusion"])
    for metric, sign in {"recall:2": -1, "precision:0": -1, "false-positive-rate:0": 1}.items():
        (cause,) = explain(old, new, metric).causes
        assert cause[:3] == PLANTED
        assert sign * cause.effect.low > 0 < sign * cause.effect.high
    assert explain(old, new, "recall:0").causes == explain(new, old, "accuracy").causes == []
    assert explain(old, new).causes[0].effect.estimate == pytest.approx(-0.3 * 0.2 * 0.2, rel=1e-3)


def test_a_confusion_that_rose_everywhere_is_named_once():
    worse = population()
    worse[:, 2, 0] += (moved := 0.1 * worse[:, 2].sum(axis=1))
    worse[:, 2, 2] -= moved
    assert [x[:3] for x in explain(exact(population()), exact(worse)).causes] == [({}, 2, 0)]


def test_a_class_that_only_one_side_has_is_mix_even_in_a_macro_average():
    def perfect_but(*labels):
        true, pred = ["a", "a", "b", *labels], ["a", "b", "b", *labels]
        return Accumulator().update(true, pred, count=[100] * len(true))

    for old, new in ((perfect_but(), perfect_but("c")), (perfect_but("c"), perfect_but())):
        why = explain(old, new, "macro-f1")
        assert abs(why.change.estimate) == pytest.approx(7 / 9 - 2 / 3)
        assert estimates(why)[1:] == [0, pytest.approx(why.change.estimate), 0]
    assert "The class “c” was 25.0% of the rows, and is gone." in str(why)


def test_a_label_that_is_only_predicted_is_the_models_doing():
    old = Accumulator().update(["a", "b"], ["a", "b"], count=[500, 500])
    new = Accumulator().update(["a", "a", "b"], ["a", "?", "b"], count=[450, 50, 500])
    why = explain(old, new, "macro-f1")
    assert estimates(why)[1:] == [0, 0, pytest.approx(why.change.estimate)]
    assert [x[:3] for x in why.causes] == [({}, "a", "?")]
    assert why.causes[0].effect.estimate == pytest.approx(why.change.estimate)


def test_labels_and_groups_are_matched_by_value_in_any_order_of_rows():
    random, names = np.random.default_rng(0), np.array(["d", "c", "b", "a"])
    sides = [[names[x] for x in rows_of(p, 6000, random)] for p in SCENARIOS["all three"]]

    def count(columns, order, labels=None):
        acc = Accumulator(labels)
        for part in np.array_split(order, 3):
            groups, true, pred = (x[part] for x in columns)
            acc.update(true, pred, group=groups)
        return acc

    first = explain(*(count(x, np.arange(6000)) for x in sides), "macro-f1")
    by_name = [np.lexsort(x)[::step] for x, step in zip(sides, (1, -1), strict=True)]
    assert explain(*map(count, sides, by_name), "macro-f1").to_json() == first.to_json()
    declared = explain(*map(count, sides, by_name, ([*"abcd"], [*"cadb"])), "macro-f1")
    assert estimates(declared) == pytest.approx(estimates(first))
    assert first.causes[0][:3] == declared.causes[0][:3] == ({"group": "c"}, "b", "d")


def test_missing_predictions_and_rows_with_no_group_are_named():
    def count(n_missing):
        acc = Accumulator(missing="wrong").update(
            ["a", "b"], ["a", "b"], group="EU", count=[400] * 2
        )
        return acc.update(["a", "a"], ["a", None], count=[200 - n_missing, n_missing])

    why = explain(count(2), count(62))
    assert estimates(why) == pytest.approx([-0.06, 0, 0, -0.06])
    assert [x[:3] for x in why.causes] == [({"group": None}, "a", None)]
    assert "“a” is more often left unanswered in rows with no group." in str(why)


def test_weights_count_and_need_buckets_for_intervals():
    random = np.random.default_rng(1)
    tables, plain, dealt = np.zeros((2, 4, 4, 4)), [], []
    for table, shares in zip(tables, SCENARIOS["all three"], strict=True):
        groups, true, pred = cells = rows_of(shares, 10_000, random)
        weights = random.integers(0, 4, 10_000) / 2
        np.add.at(table, cells, weights)
        options = {"group": groups, "sample_weight": weights}
        plain.append(Accumulator().update(true, pred, **options))
        dealt.append(Accumulator().update(true, pred, cluster=True, **options))
    without, why = explain(*plain, "macro-f1"), explain(*dealt, "macro-f1")
    expected = pytest.approx(naive_split(*tables, lambda x: score("macro-f1", x)))
    assert estimates(without) == expected == estimates(why)
    assert math.isnan(without.model.low)
    assert not without.causes
    assert "cluster=True" in without.model.reason in str(without)
    assert why.causes[0][:3] == PLANTED


def test_one_users_mistakes_are_no_cause():
    random = np.random.default_rng(2)
    (_, *old), (_, *new) = (rows_of(population(), 5000, random) for _ in range(2))
    new = [np.append(new[0], [2] * 150), np.append(new[1], [0] * 150)]
    users = np.arange(5000) // 5, np.append(np.arange(5000, 10_000) // 5, [-1] * 150)
    assert explain(Accumulator().update(*old), Accumulator().update(*new)).causes
    sides = (Accumulator().update(*x, cluster=y) for x, y in zip((old, new), users, strict=True))
    assert not explain(*sides).causes


def test_too_few_clusters_withhold_the_intervals():
    old = Accumulator().update([0, 1] * 50, [0, 1] * 50, cluster=np.arange(100) % 3)
    new = Accumulator().update([0, 1] * 50, [0, 0] * 50, cluster=np.arange(100) % 3)
    why = explain(old, new)
    assert why.model.estimate == -0.5
    assert "too few clusters" in why.model.reason


def test_the_same_rows_show_a_change_that_other_rows_could_not():
    groups, true, a = rows_of(population(), 20_000, np.random.default_rng(3))
    b, ids = a.copy(), np.arange(20_000)
    b[np.flatnonzero((groups == 1) & (true == 2) & (a == 2))[:25]] = 0
    pair = PairedAccumulator().update(true, a, b, group=groups)
    by_id = (Accumulator().update(true, x, group=groups, cluster=ids) for x in (a, b))
    for why in (explain(pair), explain(*by_id)):
        assert why.group_mix == why.class_mix == (0, 0, 0)
        assert -0.002 < why.model.low < -25 / 20_000 < why.model.high < 0
        assert [x[:3] for x in why.causes] == [PLANTED]
        assert "All of that is the model itself." in str(why)
    assert "within noise" in str(explain(pair.a, pair.b))


def test_scores_count_as_their_decisions():
    random, of_scores, of_labels = np.random.default_rng(4), [], []
    for shift, threshold in ((1.5, 0.5), (0.8, 0.6)):
        true, groups = random.integers(2, size=(2, 3000))
        scores = 1 / (1 + np.exp(-shift * (2 * true - 1) - random.normal(size=3000)))
        of_scores.append(ScoreAccumulator(threshold=threshold).update(true, scores, group=groups))
        of_labels.append(Accumulator().update(true, 1 * (scores >= threshold), group=groups))
    assert explain(*of_scores, "f1:1").to_json() == explain(*of_labels, "f1:1").to_json()


def sliced(random, mobile=0.1, is_broken=lambda region, device: False):
    n = 30_000
    columns = {
        "device": np.where(random.random(n) < mobile, "mobile", "web"),
        "region": random.choice(["EU", "US", "Asia"], n),
        "plan": random.choice(["free", "paid"], n),
    }
    true = random.integers(3, size=n)
    is_wrong = random.random(n) < np.where(columns["device"] == "mobile", 0.35, 0.05)
    pred = (true + is_wrong) % 3
    is_hit = is_broken(columns["region"], columns["plan"]) & (true == 0) & (random.random(n) < 0.3)
    return Slices(Accumulator()).update(true, np.where(is_hit, 2, pred), group=columns)


def test_slices_are_split_by_the_columns_that_explain_most():
    old = sliced(random := np.random.default_rng(5))
    why = explain(old, sliced(random, mobile=0.3))
    assert (why.columns, why.causes) == (["device"], [])
    assert "more traffic from device “mobile”" in str(why)
    assert "Of 6 ways to group the rows, that by device explains most." in str(why)

    def wheres(**options):
        return [x.where for x in explain(old, sliced(random, **options)).causes]

    assert wheres(is_broken=lambda region, _: region == "EU") == [{"region": "EU"}]
    assert wheres(is_broken=lambda region, plan: (region == "EU") & (plan == "free")) == [
        {"plan": "free", "region": "EU"}
    ]
    why = explain(old, sliced(random, 0.3, lambda region, _: region == "EU"))
    assert why.columns == ["device", "region"]
    assert "Device “mobile” went from" in str(why)
    assert "The model got worse in region “EU”." in str(why)


def test_groups_that_the_sides_do_not_share_are_pooled():
    def count(n_wrong, day):
        return Accumulator().update([0, 0, 1], [0, 1, 1], group=day, count=[500, n_wrong, 500])

    for old in (count(5, "Monday"), count(5, None)):
        why = explain(old, count(100, "Tuesday"))
        assert (why.columns, why.group_mix.estimate) == ([], 0)
        assert why.model.high < 0
        assert "share too few groups" in str(why)


def test_the_parts_have_no_bounds_where_most_strata_are_on_one_side_by_chance():
    random = np.random.default_rng(6)

    def count(error):
        groups, true = random.integers(60, size=(2, 3000))
        return Accumulator().update(true, (true + (random.random(3000) < error)) % 60, group=groups)

    why = explain(count(0.1), count(0.3))
    assert why.change.high < 0
    assert math.isnan(why.model.low)
    assert "use fewer groups" in why.class_mix.reason in str(why)


def _labels(*labels, **options):
    return Accumulator(**options).update(labels, labels)


def _scores():
    return ScoreAccumulator().update([0, 1], [0.2, 0.9])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: explain(_scores(), _scores(), "roc-auc"), "no function of the confusion matrix"),
        (lambda: explain(_labels(1), _labels(1), "coverage"), "use difference"),
        (lambda: explain(_labels(1), _labels(1), "f1"), "such as macro-f1"),
        (lambda: explain(_labels(1), _labels("1")), "Text never matches a number"),
        (lambda: explain(_labels("a"), _labels("b")), "no true class in common"),
        (lambda: explain(_labels(1), _labels(1).update([1], [1], sample_weight=[2])), "or neither"),
        (
            lambda: explain(
                *(Accumulator(missing=x).update([1, 1], [1, None]) for x in ("wrong", "skip"))
            ),
            'Count both with missing="wrong"',
        ),
        (lambda: explain(Accumulator(), _labels(1)), "The old side has no rows"),
        (lambda: explain(_labels(1, 2), _labels(1), "recall:2"), "The new side has no rows"),
        (lambda: explain(_labels("a"), _labels("a"), "recall:A"), r"Its classes are \['a'\]"),
        (lambda: explain(_labels(1), _labels(1), ["accuracy"]), "must be one name"),
        (lambda: _labels(1).interval(["accuracy"]), "must be one name"),
        (lambda: explain(_labels(1), _labels(1), confidence=95), "between 0 and 1"),
        (lambda: explain(sm.CountWindow(Accumulator(), 10), _labels(1)), r"window's snapshot\(\)"),
        (lambda: explain(_labels(1)), "new must be an accumulator"),
        (lambda: explain("a.state", "b.state"), r"not 'a.state'\. .* with load\(\)"),
        (lambda: sm.difference([1, 0], _labels(1), "mcc"), r"type list\. Count the rows"),
        (lambda: explain(PairedAccumulator(), "macro-f1"), r'explain\(pair, metric="macro-f1"\)'),
        (lambda: explain(*[sm.MultilabelAccumulator().update([{1}], [{1}])] * 2), "one label"),
        (lambda: explain(*[sm.SpanAccumulator().update([["B-X"]], [["O"]])] * 2), "Entities"),
        (lambda: explain(*[sm.AuditAccumulator().update([1, None], [1, 1])] * 2), "An audit's"),
    ],
)
def test_what_cannot_be_explained_is_refused_with_the_way_out(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_an_ordinal_metric_is_refused_if_the_sides_order_their_classes_differently():
    true, pred = [*"aabbcc"], [*"abbccb"]
    old, new = (Accumulator(x).update(true, pred) for x in ([*"abc"], [*"bac"]))
    with pytest.raises(ValueError, match="order of the classes"):
        explain(old, new, "quadratic-kappa")


def test_the_words_say_no_more_than_the_intervals_allow():
    def said(scenario, n_rows=100_000, metric="accuracy"):
        return str(explain(*(exact(x, n_rows) for x in SCENARIOS[scenario]), metric))

    assert said("group mix").startswith(
        "Accuracy fell by 0.050. Of that, 0.050 is more traffic from group “3”; the model itself "
        "did not change (to within 0.003). Group “3” went from 10.0% to 30.0% of the rows."
    )
    assert "the model's own part could be anything from -0.0" in said("group mix", 3000)
    assert "0.040 is more rows of the class “3”" in said("class mix")
    assert "lowered it by 0.100 and the model itself raised it by 0.030." in said("Simpson")
    assert "Group “3” is new, and is 20.0% of the rows." in said("new group")
    assert ", which is within noise." in said("confusion", 1000)
    assert said("noise", metric="macro-f1") == "Macro F1 stayed the same."
    assert said("confusion").endswith(
        "Class “2” is more often taken for “0” in group “1”. That was 3.3% of those rows before, "
        "and is 23.3% now, which lowered accuracy by 0.012."
    )


def test_the_model_is_not_blamed_for_unseen_traffic_without_a_warning():
    tables = [np.rint(x * 100_000).astype(int) for x in SCENARIOS["group mix"]]
    tables[1][0, 0, 0] += 5  # as in any two samples, the classes' shares differ a little
    cells = np.indices((4, 4)).reshape(2, -1)
    why = explain(*(Accumulator().update(*cells, count=x.sum(0).ravel()) for x in tables))
    assert "About all of that is the model itself." in str(why)
    for text in (str(why), blocks.summary(why._attribution)):
        assert "traffic within a class counts as the model" in text
        assert "the same group=" in text
    assert "counts as the model" not in str(explain(*map(counted, tables)))
    true = [0, 1] * 200
    same_rows = (Accumulator().update(true, x) for x in (true, [0] * 400))
    assert "counts as the model" not in str(explain(*same_rows))


def test_a_part_never_reads_as_more_than_the_whole():
    why = explain(*map(exact, SCENARIOS["group mix"]))._attribution
    change, mix = (sm.Interval(x, x - 0.001, x + 0.001) for x in (-0.0194, -0.0196))
    text = blocks.sentences(why._replace(change=change, group_mix=mix))
    assert text.startswith("Accuracy fell by 0.019. ")
    assert "lowered it by 0.020;" in text


def test_the_first_finding_says_where_a_class_got_worse():
    why = explain(*map(exact, SCENARIOS["confusion"]))._attribution
    first = str(blocks.culprit(why))
    assert first.startswith("The model got worse on class “2”.")
    assert first.endswith(" now. Above all, it is taken for “0” in group “1”.")


def test_a_group_is_not_blamed_for_being_large():
    old, new = (exact(population((0.85, 0.05, 0.05, 0.05), gain=x)) for x in (0, -0.05))
    assert "got worse" not in str(explain(old, new))
    assert "The model got worse in group “1”." in str(explain(*map(exact, SCENARIOS["confusion"])))


def test_models_that_never_differ_could_still_differ_in_a_whole_cluster():
    true, rows = np.arange(4000) % 2, np.arange(4000)
    by_row, by_user = (Accumulator().update(true, true, cluster=x) for x in (rows, rows // 40))
    assert explain(by_row, by_row).model.low > -4 / 4000
    assert explain(by_user, by_user).model.low < -40 / 4000


def test_the_result_pickles_and_keeps_labels_as_text():
    name = "<b>\x1b[31m"
    old, new = (
        Accumulator().update([name, name, "a"], [name, "a", "a"], count=[500, x, 500])
        for x in (5, 200)
    )
    why = explain(old, new)
    assert "\x1b" not in str(why)
    assert "&lt;b&gt;\\x1b[31m" in why._repr_html_()
    assert json.loads(why.to_json())["causes"][0]["true"] == name
    stored = pickle.dumps([why, why.causes])
    assert b"attribution" not in stored
    assert b"report" not in stored
    again, causes = pickle.loads(stored)
    assert (again.to_json(), causes) == (why.to_json(), why.causes)


@pytest.mark.slow
@pytest.mark.parametrize("design", ex.DESIGNS)
def test_a_planted_cause_comes_first_and_noise_has_none(design):
    """A slice of benchmarks/test_explanations.py."""
    planted = ex.simulate(
        "all three", design, "macro-f1", 40, n_rows=10_000 if design != "clusters" else 20_000
    )
    noise = ex.simulate("Simpson", design, "accuracy", 60, n_rows=5000)
    assert planted.planted_first >= 0.9
    assert noise.any_cause <= 0.05
    assert np.mean([planted.covered, noise.covered]) >= 0.93
