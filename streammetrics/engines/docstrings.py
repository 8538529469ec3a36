"""The texts that the docstrings of the engines share."""

from streammetrics import docstrings

documented = docstrings.documented.extended(
    into_and_columns="""
into : accumulator, optional
    What to add the rows to. Its kind and options say how they are counted: for example, pass
    `ScoreAccumulator()` for scores.
sample_weight : str, optional
    The column of the rows' weights.
group : str or list of str, optional
    Also keep counts for each value of this column. A list of columns gives `Slices`.
count : str, optional
    The column that says how many rows each row stands for.
cluster : str or True, optional
    The column of users or documents that have many rows each, so that intervals allow for rows that
    are alike. Those rows may lie in any partitions. True says that the rows are independent.
example : str, optional
    The column of IDs or texts, of which up to ten are kept for each kind of mistake. Saved states
    and pages then hold that data.
""",
    preds_and_target="""
preds : Tensor
    The model's output: scores of shape (batch, classes, ...), or predictions in the shape of
    `target`.
target : Tensor
    The truth, of shape (batch, ...).
""",
    figures="""
Tensor or dict of str to Tensor
    A scalar if the metric was given one name, and otherwise a scalar for each name.
""",
    # The first lines of examples.
    metric="""
>>> import torch
>>> from streammetrics import Accumulator
>>> from streammetrics.engines.lightning import Metric
>>> metric = Metric(Accumulator(), "accuracy")
""",
)
