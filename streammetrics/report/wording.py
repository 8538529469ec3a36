"""The names for kinds, classes, metrics and amounts."""

import math

import numpy as np

from streammetrics.arrays import Array
from streammetrics.report.document import abbreviate
from streammetrics.report.grids import NO_GROUP, short_names
from streammetrics.report.summary import AuditFacts, Summary, in_coarsest_unit, records

FIGURE_TITLES = {
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "log_loss": "Log loss",
    "brier_score": "Brier score",
    "calibration_error": "Calibration error",
    "hamming_loss": "Hamming loss",
    "exact_match": "Exact match",
    "token_accuracy": "Token accuracy",
    "cost": "Cost",
    "cheapest_cost": "Cheapest cost",
    "drift": "Drift of scores",
    "drift_p_value": "P-value of drift",
}
# For each sort of curve, its title and the names of its x and its y.
CURVE_TITLES = {
    "roc": ("ROC curve", "False positive rate", "True positive rate"),
    "precision_recall": ("Precision and recall", "Recall", "Precision"),
    "calibration": ("Calibration", "Predicted probability", "Observed share"),
}
_HEADINGS = {
    "n_samples": "rows",
    "n_labelled": "labelled",
    "f1": "F1",
    "jaccard": "IoU",
    "iou": "IoU",
    "mcc": "MCC",
    "npv": "NPV",
    "roc_auc": "ROC AUC",
    "brier_score": "Brier score",
}
_NAMED = 3  # classes in a sentence
_AVERAGES = ("macro", "micro", "weighted", "samples")


def heading(name: str) -> str:
    """A column's or a metric's name in words: `recall:spam` is "recall of spam"."""
    metric, colon, label = name.partition(":")
    metric = metric.replace("-", "_")
    average, _, rest = metric.partition("_")
    words = _HEADINGS.get(metric, metric.replace("_", " "))
    words = f"{average} {heading(rest)}" if average in _AVERAGES and rest else words
    return f"{words} of {abbreviate(label)}" if colon else words


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def quoted(name: object) -> str:
    return NO_GROUP if name is None else f"“{abbreviate(str(name))}”"


def amount(x: float) -> str:
    """A number of rows, or a sum of weights."""
    return f"{round(x):,}" if math.isfinite(x) and (x % 1 == 0 or x >= 100) else f"{x:.3g}"


def counted(n: float, one: str, many: str = "") -> str:
    return f"{amount(n)} {one if n == 1 else many or one + 's'}"


def percent(share: float) -> str:
    """With digits enough that only none reads 0%, and only all 100%."""
    if math.isnan(share):
        return "undefined"
    near = min(share, 1 - share)
    digits = 0 if near <= 0 else min(max(1, -math.floor(math.log10(near * 100))), 10)
    return f"{share:.{digits}%}"


def row_word(summary: Summary) -> str:
    return "sequence" if summary.task.entities else "row"


def class_words(summary: Summary) -> tuple[str, str]:
    if summary.task.entities:
        return "type", "types"
    return ("label", "labels") if summary.is_multilabel else ("class", "classes")


def positive_name(summary: Summary) -> str:
    """Return the name of the positive class in quotes. It is empty if there is none."""
    place = summary.classes.positive
    return "" if place is None else quoted(summary.classes.name(place))


def accuracy_name(summary: Summary) -> str:
    if summary.task.entities:
        return "token accuracy"
    return "exact match" if summary.is_multilabel else "accuracy"


def lead_name(summary: Summary, metric: str) -> str:
    """What a rate of the positive class, or of all entities, is called."""
    if metric == "accuracy":
        return accuracy_name(summary)
    if summary.classes.positive is None:
        return heading(f"micro_{metric}")
    classes = summary.classes
    name = short_names([*map(classes.name, range(len(classes.labels)))])[summary.classes.positive]
    return heading(f"{metric}:{'class ' * (not name[:1].isalpha())}{name}")  # not "recall of 1"


def kind(summary: Summary) -> str:
    if summary.audit:
        return "An audit: the figures of all rows, estimated from those that have a true label"
    if summary.task.is_estimate:
        return "An estimate: scores with no truth, judged by a reference"
    if summary.task.entities:
        return "Entities: each counts as found only if its type and both its ends are right"
    if summary.is_multilabel:
        what = "Multilabel scores" if summary.has_scores else "Multilabel"
        return f"{what}: a row can have any number of labels, and each is judged by itself"
    if summary.has_scores:
        scores = "Scores, as logits" if summary.task.logits else "Scores"
        return f"{scores}: each row has one true class"
    return "Labels: each row has one true class and one predicted"


def threshold(summary: Summary) -> str | None:
    """How scores became predictions."""
    if own := summary.task.label_thresholds:
        shown = [f"{cut:g} for {quoted(label)}" for label, cut in [*own.items()][:10]]
        more = f", and {len(own) - len(shown):,} more" * (len(own) > len(shown))
        return f"A score predicts its label if it is at least {', '.join(shown)}{more}"
    if summary.task.set_threshold is not None:
        return f"A score of {summary.task.set_threshold:g} or more predicts its label"
    if not summary.has_scores or (
        summary.task.score_columns is None and summary.task.threshold is None
    ):
        return None
    if (summary.task.score_columns or 1) > 1 and not summary.is_multilabel:
        return "None: the class with the highest score is predicted"
    unnamed = "its label" if summary.is_multilabel else "the positive class"
    what = positive_name(summary) or unnamed
    if summary.task.threshold is not None:
        return f"A score of {summary.task.threshold:g} or more predicts {what}"
    return f"A score above {0 if summary.task.logits else 0.5}, the default, predicts {what}"


def facts(summary: Summary) -> list[tuple[str, str]]:
    """What was judged."""
    found = [*summary.annotations.about.items(), ("Kind", kind(summary))]
    rows = f"{summary.n_samples:,}"
    if summary.rows.weighted:
        rows += ", weighted: counts below are sums of weights"
    classes = f"{len(summary.classes.labels):,}"
    if positive := positive_name(summary):
        classes += f", with {positive} taken as the positive one"
    found += [(f"{row_word(summary).title()}s", rows), (class_words(summary)[1].title(), classes)]
    return found + ([("Threshold", rule)] if (rule := threshold(summary)) else [])


def what_to_label(audit: AuditFacts) -> str:
    """Say which predictions to label next. It is empty if all rows have a truth."""
    pairs = zip(audit.to_label["predicted"], audit.to_label["label_next"].tolist(), strict=True)
    parts = [(name, n_rows) for name, n_rows in pairs if n_rows]
    if not parts:
        return ""
    listed = [f"{n_rows} predicted as {quoted(name)}" for name, n_rows in parts[:_NAMED]]
    if n_others := sum(n_rows for _, n_rows in parts[_NAMED:]):
        listed.append(f"{n_others} of other classes")
    rows = counted(sum(n_rows for _, n_rows in parts), "more row")
    return f"To narrow macro F1 most, label {rows}, picked at random: {', '.join(listed)}."


def mixed_slices(summary: Summary) -> tuple[str, str] | None:
    """Say in two parts which slices have a low accuracy only for their mix of classes, if any."""
    if summary.slices is None or not (rows := records(summary.slices.mixed or {})):
        return None
    rest = (
        f"It is {rows[0]['value']:.3f} there, against {rows[0]['rest']:.3f} in the other rows, but "
        "class by class the model is not clearly worse."
    )
    if len(rows) > 1:
        rest += f" The same holds for {counted(len(rows) - 1, 'more slice')}."
    return f"The mix of classes lowers accuracy where {abbreviate(rows[0]['slice'])}.", rest


def times(instants: Array) -> list[str]:
    """Each as short as all of them allow."""
    instants = in_coarsest_unit(instants, ("D", "m", "s", "us"))
    return [text.replace("T", " ") for text in np.datetime_as_string(instants).tolist()]
