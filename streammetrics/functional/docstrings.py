"""The texts that the docstrings of scikit-learn's functions share."""

from streammetrics import docstrings

documented = docstrings.documented.extended(
    single_labels="""
{y_true}
y_pred : array-like of shape (n_rows,)
    The predicted label of each row.
""",
    labels_or_indicators="""
y_true : array-like of shape (n_rows,) or (n_rows, n_classes)
    The true label of each row: an integer, a boolean or text. If rows can have several labels, it
    is an indicator matrix, dense or sparse, with a 1 for each label that the row has.
y_pred : array-like of shape (n_rows,) or (n_rows, n_classes)
    The predictions, in the same form as `y_true`.
""",
    sorted_labels="""
labels : list, optional
    The classes to include, in this order. By default, all that are true or predicted in any row,
    sorted. The classes of an indicator matrix are the numbers of its columns, from 0.
""",
    rate_options="""
{sorted_labels}
{pos_label}
{average}
{sample_weight}
{zero_division}
""",
    beta="""
beta : float
    How many times as much recall matters as precision. 1 gives F1, and 0 gives precision.
""",
    rate="""
float or ndarray of shape (n_classes,)
    A value from 0 to 1, or one for each class if `average` is None. Higher is better.
""",
    column_labels="""
labels : list, optional
    All classes, sorted. Pass them if the scores have a column for a class that `y_true` lacks.
""",
    truth_and_scores="""
y_true : array-like of shape (n_rows,) or (n_rows, n_classes)
    The true label of each row. If rows can have several labels, it is an indicator matrix, with a 1
    for each label that the row has.
y_score : array-like of shape (n_rows,) or (n_rows, n_classes)
    With two classes, the score of the positive one, such as a probability or a logit. Otherwise, a
    column for each label in sorted order, or for each column of the indicator matrix.
""",
    ranking_average="""
average : {"macro", "weighted", "micro", "samples", None}
    How to combine several columns of scores. It has no effect on a single column.

    - "macro" is the plain mean over the classes.
    - "weighted" weighs each class by the number of its true rows.
    - "micro" ranks all entries of the matrix together.
    - "samples" ranks the classes within each row, and takes the mean over the rows.
    - None gives one value per class.
""",
    curve_arguments="""
{y_true}
y_score : array-like of shape (n_rows,)
    The score of the positive class, such as a probability or a logit.
pos_label : int, bool or str, optional
    The positive class. All others are negative. It may be left out if the labels are 0 and 1, -1
    and 1, or booleans.
{sample_weight}
""",
)
