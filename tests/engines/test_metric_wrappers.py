"""`Metric` inside torchmetrics' own wrappers and compute groups, and inside `torch.compile`."""

import weakref

import pytest
from sklearn import metrics as sk

from streammetrics import Accumulator, ScoreAccumulator

pytestmark = pytest.mark.full


@pytest.fixture
def tm(needs):
    return needs(module="torchmetrics")


@pytest.fixture
def Metric(needs, tm):
    return needs(module="streammetrics.engines.lightning").Metric


@pytest.fixture
def batches(torch):
    return [(torch.randn(n, 3), torch.randint(3, (n,))) for n in (20, 20, 9, 31, 12)]


def expected(batches):
    true = [label for _, target in batches for label in target.tolist()]
    pred = [label for logits, _ in batches for label in logits.argmax(1).tolist()]
    figures = {
        "f1": sk.f1_score(true, pred, average="macro"),
        "mcc": sk.matthews_corrcoef(true, pred),
    }
    return {name: pytest.approx(value) for name, value in figures.items()}


@pytest.mark.parametrize("groups", [True, False, [["f1", "mcc"]], [["mcc", "f1"]]], ids=str)
def test_every_member_of_a_compute_group_counts_each_row_once(tm, Metric, batches, groups):
    members = {"f1": Metric(Accumulator(), "macro-f1"), "mcc": Metric(Accumulator(), "mcc")}
    collection = tm.MetricCollection(members, compute_groups=groups)
    for _ in range(2):
        for number, batch in enumerate(batches):
            if number % 2:
                assert collection(*batch) == expected([batch])
            else:
                collection.update(*batch)
        assert collection.compute() == expected(batches)
        assert [member.accumulator.n_samples for member in members.values()] == [92, 92]
        collection.reset()


def test_unlike_metrics_stay_apart_even_after_an_empty_batch(tm, Metric, batches):
    scores = Metric(ScoreAccumulator(logits=True), "mcc")
    collection = tm.MetricCollection({"f1": Metric(Accumulator(), "macro-f1"), "mcc": scores})
    for batch in [[x[:0] for x in batches[0]], *batches]:
        collection.update(*batch)
    assert collection.compute() == expected(batches)


def test_a_group_of_unlike_metrics_is_refused(tm, Metric, batches):
    def count(first):
        members = {"first": first, "f1": Metric(Accumulator(), "macro-f1")}
        collection = tm.MetricCollection(members, compute_groups=[["first", "f1"]])
        collection.update(*batches[0])
        collection.compute()

    for first in (Metric(ScoreAccumulator(logits=True)), tm.classification.MulticlassF1Score(3)):
        with pytest.raises(ValueError, match="Leave out compute_groups"):
            count(first)


def test_running_gives_the_figure_of_the_last_batches(tm, Metric, batches):
    running = tm.wrappers.Running(Metric(Accumulator(), "macro-f1"), window=3).to("cpu")
    for end, batch in enumerate(batches, 1):
        if end % 2:
            assert running(*batch) == expected([batch])["f1"]
        else:
            running.update(*batch)
        assert running.compute() == expected(batches[:end][-3:])["f1"]
    running.reset()
    running.update(*batches[0])
    assert running.compute() == expected(batches[:1])["f1"]


def test_classwise_is_refused_and_its_advice_gives_each_class(tm, Metric, batches):
    by_class = Metric(Accumulator(), "f1:0", "f1:1", "f1:2")
    for inner in (by_class, tm.wrappers.Running(by_class), Metric(Accumulator(), "macro-f1")):
        with pytest.raises(ValueError, match="Name a figure for each class"):
            tm.ClasswiseWrapper(inner)
    theirs = tm.ClasswiseWrapper(tm.classification.MulticlassF1Score(3, average=None), prefix="f1:")
    figures = {name: pytest.approx(value.item()) for name, value in theirs(*batches[0]).items()}
    assert by_class(*batches[0]) == figures


def test_the_other_wrappers_equal_those_of_torchmetrics_own_metric(torch, tm, Metric, batches):
    def figures(make):
        torch.manual_seed(0)
        tracker, twice = tm.MetricTracker(make()), make() * 2
        tracker.increment()
        extremes, resampled = tm.MinMaxMetric(make()), tm.BootStrapper(make(), 3)
        heads = tm.ClasswiseWrapper(tm.MultioutputWrapper(make(), 2, remove_nans=False))
        for logits, target in batches:
            for wrapper in (tracker, twice, extremes, resampled):
                wrapper.update(logits, target)
            heads.update(torch.stack([logits, -logits], -1), torch.stack([target, target], -1))
        found = extremes.compute() | resampled.compute() | heads.compute()
        return [*map(float, (tracker.best_metric(), twice.compute(), *found.values()))]

    theirs = figures(lambda: tm.classification.MulticlassF1Score(3))
    assert figures(lambda: Metric(Accumulator(), "macro-f1")) == pytest.approx(theirs, abs=1e-6)


def test_states_merge_and_stay_on_the_host(Metric, batches):
    first, second, third = (Metric(Accumulator(), "macro-f1") for _ in range(3))
    for metric, batch in zip((first, second, third), batches, strict=False):
        metric.update(*batch)
    first.merge_state(second)
    first.merge_state(third.metric_state)
    assert first.compute() == expected(batches[:3])["f1"]
    held = first.accumulator
    assert first.to("meta").accumulator is held


def test_a_compiled_module_counts_and_computes(torch, Metric, batches):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.f1, self.mcc = Metric(Accumulator(), "macro-f1"), Metric(Accumulator(), "mcc")

        def forward(self, logits, target):
            self.mcc.update(logits * 2, target)
            return self.f1(logits * 2, target), self.mcc.compute()

    model = torch.compile(Model(), backend="aot_eager")
    for end, batch in enumerate(batches, 1):
        assert model(*batch) == (expected([batch])["f1"], expected(batches[:end])["mcc"])
    assert model.f1.compute() == expected(batches)["f1"]
    torch.compiler.reset()


def test_outputs_that_need_gradients_are_counted_and_not_kept(torch, Metric, batches):
    logits, target = batches[0]
    for blank in (Accumulator(), ScoreAccumulator(logits=True)):
        metric, output = Metric(blank, "mcc"), logits.clone().requires_grad_() * 2
        metric.update(output, target)
        metric.update(output.T[None], target[None])
        held = weakref.ref(output)
        del output
        assert held() is None
        assert (metric.update_count, metric.compute()) == (2, expected(batches[:1])["mcc"])


def test_compute_groups_and_running_count_in_a_compiled_step(torch, tm, Metric, batches):
    members = {"f1": Metric(Accumulator(), "macro-f1"), "mcc": Metric(Accumulator(), "mcc")}
    collection = tm.MetricCollection(members, compute_groups=[["f1", "mcc"]])
    running = tm.wrappers.Running(Metric(Accumulator(), "mcc"), window=2)

    @torch.compile(backend="eager")
    def step(logits, target):
        collection.update(logits * 2, target)
        running.update(logits * 2, target)
        return running.compute()

    for end, batch in enumerate(batches[:3], 1):
        assert step(*batch) == expected(batches[:end][-2:])["mcc"]
    assert collection.compute() == expected(batches[:3])
    torch.compiler.reset()
