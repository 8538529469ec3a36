import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.text import Text
from numpy.testing import assert_allclose
from sklearn import metrics as sk

from streammetrics import (
    Accumulator,
    DropAlarm,
    ScoreAccumulator,
    SpanAccumulator,
    TimeWindow,
    plot,
)

matplotlib.use("agg")
ODD = ["$x_1$", "$\\bad{$", "_hidden"]


@pytest.fixture
def ax():
    yield pyplot.subplots()[1]
    pyplot.close("all")


def texts(ax):
    ax.figure.canvas.draw()
    return [text.get_text() for text in ax.findobj(Text)]


@pytest.mark.parametrize(
    "name",
    ["confusion_matrix", "class_metrics", "group_metrics", "roc_curve", "precision_recall_curve"],
)
def test_labels_are_drawn_as_typed(name, ax):
    acc = ScoreAccumulator(ODD).update(ODD, np.eye(3), group=ODD)
    assert getattr(plot, name)(acc, ax) is ax
    assert all(any(text.startswith(label) for text in texts(ax)) for label in ODD)
    assert not any(text.get_parse_math() for text in ax.findobj(Text) if "$" in text.get_text())


def test_the_matrix_shows_shares_of_the_true_class(ax):
    true, pred = [0, 0, 0, 1], [0, 1, 1, 1]
    plot.confusion_matrix(Accumulator().update(true, pred), ax)
    assert_allclose(ax.images[0].get_array(), sk.confusion_matrix(true, pred, normalize="true"))


def test_bars_are_worst_first_with_their_intervals(ax):
    acc = Accumulator().update([*"aabbb"], [*"aabba"])
    plot.class_metrics(acc, ax, metric="recall")
    assert_allclose([bar.get_width() for bar in ax.patches], [2 / 3, 1])
    ends = np.array(ax.collections[0].get_segments())[::-1, :, 0].T
    assert_allclose(ends, acc.interval("recall", None)[1:])


@pytest.mark.parametrize("draw", [plot.confusion_matrix, plot.class_metrics])
def test_of_a_thousand_classes_the_worst_are_shown(draw, ax):
    true = np.arange(1000)
    draw(Accumulator().update(true, np.where(true == 777, 5, true)), ax)
    assert "of 1,000 classes" in ax.get_title()
    assert ax.get_yticklabels()[0].get_text().startswith("777")


def test_curves_are_scikit_learns(ax):
    true, scores = [0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]
    acc = ScoreAccumulator().update(true, scores)
    roc = plot.roc_curve(acc, ax).lines[-1]
    assert_allclose(roc.get_data(), sk.roc_curve(true, scores, drop_intermediate=False)[:2])
    assert_allclose(
        plot.calibration_curve(acc).lines[-1].get_data(), [[0.1, 0.375, 0.8], [0, 0.5, 1]]
    )


def test_the_timeline_marks_alerts(ax):
    true, pred, at = [1] * 200, [1] * 100 + [0] * 100, np.arange(200) * 60
    alerts = DropAlarm(Accumulator().update(true, true)).update(true, pred, time=at)
    plot.timeline(
        TimeWindow(Accumulator(), None, "1h").update(true, pred, time=at), ax, alerts=alerts
    )
    assert_allclose(ax.lines[0].get_ydata()[::3], [1, 2 / 3, 0, np.nan])
    assert ax.collections[0].get_offsets()[:, 1].tolist() == [0]  # of the last hour's 20 minutes
    assert ax.lines[2].get_xdata()[0] == alerts[0].time
    assert "alert: accuracy" in texts(ax)


def test_the_timeline_of_entities_names_its_micro_average(ax):
    true, pred = [["B-a", "B-a", "B-a", "B-b"]], [["B-a", "B-a", "B-a", "O"]]
    plot.timeline(TimeWindow(SpanAccumulator()).update(true, pred, time=0), ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [
        "token accuracy",
        "micro F1",
    ]
    assert_allclose([line.get_ydata()[0] for line in ax.lines], [3 / 4, 6 / 7])


def test_groups_can_be_drawn_by_iou(ax):
    report = Accumulator().update([0, 0, 1], [0, 1, 1], group="a").report(iou=True)
    plot.group_metrics(report, ax, metric="jaccard")
    assert (ax.get_xlabel(), ax.patches[0].get_width()) == ("IoU, macro average", 0.5)


def test_what_cannot_be_plotted_says_why():
    labelled = Accumulator().update([1], [1])
    for draw, source, why in [
        (plot.roc_curve, labelled, "need scores"),
        (plot.group_metrics, labelled, "no groups"),
        (plot.class_metrics, Accumulator(), "no rows"),
    ]:
        with pytest.raises(ValueError, match=why):
            draw(source)
