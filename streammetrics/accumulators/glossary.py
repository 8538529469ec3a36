"""The texts that the docstrings of several accumulators share."""

from streammetrics import docstrings

documented = docstrings.documented.extended(
    declared_labels="""
labels : list or dict, optional
    All classes, in order. Each is then reported, and any other label is an error. A model's
    `id2label` or `label2id` is ordered by its IDs. By default, classes are discovered as they come,
    and are reported in sorted order.
""",
    label_options="""
{declared_labels}
num_classes : int, optional
    A short way to declare the labels 0, 1, ..., `num_classes` - 1.
ignore_index : int or str, optional
    Rows whose truth is this label are dropped, as padding is. Predicting it counts as a miss.
missing : {"raise", "skip", "wrong"}
    What to do with a row that has a missing value, such as None, NaN or a null. "raise" refuses
    the batch. "skip" drops the row, and counts it in `n_skipped`. With "wrong", a prediction that
    is missing, or is none of the declared labels, counts as a miss and adds no class.
""",
    row_options="""
{sample_weight}
{group}
{count}
{cluster}
""",
    returns_updated="""
Returns
-------
self
    This accumulator, so that calls can be chained.

Raises
------
ValueError
    If a value is bad. The message names the argument and the first bad row. Nothing is counted.
""",
    rate_sections="""
Parameters
----------
{rate_options}

{returns_rate}
""",
    rate_options="""
{average}
{labels}
{pos_label}
{zero_division}
""",
    returns_rate="""
Returns
-------
float or numpy.ndarray
    One value from 0 to 1, or with `average=None` one for each class. With no rows it is NaN.
""",
    count_sections="""
Parameters
----------
{labels}

Returns
-------
numpy.ndarray of shape (n_classes,)
    The number of such rows for each class or, if the rows have weights, the sum of their weights.
""",
    interval_options="""
metric : str
    A name that `metrics` takes, such as "macro-f1" or "recall:spam". It may also be the name of a
    method, such as "f1" or "cohen_kappa", which then takes `average` and `options`.
average : {"macro", "weighted", "micro", "binary", "samples", None}
    How to combine the classes, where `metric` does not say so itself. With None, a rate such as
    "recall" gives arrays with one value for each class, in the order of `labels`.
{confidence}
seed : int
    The seed of the resampling that some metrics need. The same seed gives the same bounds.
{sequential}
**options
    Further arguments of the method that `metric` names, such as `labels`, `pos_label`,
    `zero_division`, `beta` or `weights`. An average such as "macro-dice" takes only `labels`.
""",
    group_options="""
average : {"macro", "weighted", "micro", "binary", None}
    How to combine the classes within each group, as in `Accumulator.f1`. "binary" gives the rates
    and the support of `pos_label`. None gives a row for each group and class.
zero_division : {0, 1, nan}
    The value of a rate that is 0/0.
{iou}
""",
    own_pos_label="""
pos_label : int, bool or str, optional
    The class that `average="binary"` reports. By default, this accumulator's positive class.
""",
    returns_columns="""
Returns
-------
dict of str to numpy.ndarray
    The columns of a table with one row per group, sorted by key. `pandas.DataFrame` takes it.
""",
    returns_report="""
Returns
-------
Report
    Print it, or write it with a method such as `to_json` or `to_html`. Later updates do not
    change it.
""",
    ranking_average="""
average : {"macro", "weighted", "micro", None}
    How to combine the columns of a matrix of scores, each of which is ranked against the other
    classes. "macro" is their plain mean, and "weighted" weighs them by their true rows. "micro"
    pools all columns, and None gives one value for each. A single column always gives one value.
""",
    label="""
label : int or str, optional
    For a matrix of scores, the class whose column is judged against all other classes. It is not
    needed for one column, or for two if one of them is that of `pos_label`.
""",
    n_bins="""
n_bins : int
    The number of bins of equal width between 0 and 1. It must divide 60.
""",
    pets="""
>>> from streammetrics import Accumulator
>>> true = ["cat", "cat", "dog", "dog", "dog", "dog"]
>>> pred = ["cat", "cat", "cat", "cat", "dog", "dog"]
>>> acc = Accumulator().update(true, pred)
""",
    scores="""
>>> from streammetrics import ScoreAccumulator
>>> acc = ScoreAccumulator().update([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
""",
    topics="""
>>> from streammetrics import MultilabelAccumulator
>>> true, pred = [{"news", "sport"}, {"sport"}], [{"news"}, {"sport"}]
>>> acc = MultilabelAccumulator().update(true, pred)
""",
    entities="""
>>> from streammetrics import SpanAccumulator
>>> true, pred = [["B-PER", "I-PER", "O", "B-LOC"]], [["B-PER", "O", "O", "B-LOC"]]
>>> acc = SpanAccumulator().update(true, pred)
""",
    pair="""
>>> from streammetrics import PairedAccumulator
>>> true, old, new = [1, 1, 0, 0], [1, 0, 1, 0], [1, 1, 0, 1]
>>> pair = PairedAccumulator().update(true, old, new, count=[80, 10, 8, 2])
""",
    audit="""
>>> from streammetrics import AuditAccumulator
>>> true = ["fraud", "fine", "fraud", "fine", None]
>>> pred = ["fraud", "fraud", "fine", "fine", "fine"]
>>> audit = AuditAccumulator().update(true, pred, count=[100, 50, 2, 198, 9800])
""",
    reference="""
>>> from streammetrics import EstimateAccumulator, ScoreAccumulator
>>> true, score = [1, 0, 0, 1], [0.9, 0.9, 0.4, 0.4]
>>> reference = ScoreAccumulator().update(true, score, count=[900, 100, 600, 400])
""",
    regions="""
>>> from streammetrics import Accumulator, Slices
>>> pred, region = [1, 0, 1, 0], ["EU", "EU", "US", "US"]
>>> slices = Slices(Accumulator())
>>> _ = slices.update([1, 1, 1, 1], pred, group={"region": region}, count=[70, 30, 95, 5])
""",
)
