"""The metric functions of scikit-learn, with the same names, signatures and defaults.

Change the import, and a program keeps working. Each function takes all rows at once. To count in
batches or on several workers, use an `Accumulator` or a `ScoreAccumulator` instead. The functions
of scores never put them in bins, so they are exact for any number of distinct scores. The guide
"Coming from another library" lists every difference from scikit-learn.

Examples
--------
>>> from streammetrics.functional import f1_score, roc_auc_score
>>> f1_score([0, 1, 1, 0], [0, 1, 0, 0])
0.6666666666666666
>>> roc_auc_score([0, 1, 1, 0], [0.1, 0.9, 0.3, 0.4])
0.75
"""

from streammetrics.functional.labels import (
    accuracy_score,
    balanced_accuracy_score,
    classification_report,
    cohen_kappa_score,
    confusion_matrix,
    f1_score,
    fbeta_score,
    hamming_loss,
    jaccard_score,
    matthews_corrcoef,
    multilabel_confusion_matrix,
    precision_recall_fscore_support,
    precision_score,
    recall_score,
)
from streammetrics.functional.losses import brier_score_loss, log_loss, top_k_accuracy_score
from streammetrics.functional.scores import (
    average_precision_score,
    precision_recall_curve,
    roc_auc_score,
    roc_curve,
)

__all__ = [
    "accuracy_score",
    "average_precision_score",
    "balanced_accuracy_score",
    "brier_score_loss",
    "classification_report",
    "cohen_kappa_score",
    "confusion_matrix",
    "f1_score",
    "fbeta_score",
    "hamming_loss",
    "jaccard_score",
    "log_loss",
    "matthews_corrcoef",
    "multilabel_confusion_matrix",
    "precision_recall_curve",
    "precision_recall_fscore_support",
    "precision_score",
    "recall_score",
    "roc_auc_score",
    "roc_curve",
    "top_k_accuracy_score",
]
