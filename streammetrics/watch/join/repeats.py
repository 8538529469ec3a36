"""Predictions that repeat an ID: harmless duplicates, or the answers of a second model."""

from collections.abc import Sequence

from streammetrics.errors import show
from streammetrics.state import State
from streammetrics.watch.join.entries import Prediction

# A run is refused when this share of all its predictions are repeats, this share of the repeats
# have another answer, and so many IDs are among those. At the end of the input, two are enough.
_REPEATED_SHARE, _DIFFERING_SHARE, _MIN_IDS, _MIN_IDS_AT_END = 0.1, 0.01, 10, 2


class Repeats:
    """Counts repeated predictions, and refuses the run if they show that models share IDs.

    `model_fields` are the values of a prediction that say which model made it, and
    `answer_fields` are the positions of its answers.
    """

    def __init__(self, model_fields: slice, answer_fields: list[int], saved: State) -> None:
        self._model_fields, self._answer_fields = model_fields, answer_fields
        self.n_predictions: int = saved.get("n_predictions", 0)  # without the repeats
        self._n_repeated: int = saved.get("n_repeated", 0)
        self._n_differing: int = saved.get("n_differing", 0)
        self._ids: list[str] = saved.get("ids", [])  # the first that had differing answers

    def find_earlier(self, earlier: Sequence[Prediction], new: Prediction) -> Prediction | None:
        """Return the prediction that the same model has already made for this ID, if any."""
        model = list(new[self._model_fields])
        return next((x for x in earlier if list(x[self._model_fields]) == model), None)

    def has_answer(self, prediction: Prediction) -> bool:
        return any(prediction[field] is not None for field in self._answer_fields)

    def add(self, key: str, earlier: Prediction, new: Prediction, n_more_predictions: int) -> bool:
        """Count a repeat, and return whether its answer differs from the earlier one."""
        self._n_repeated += 1
        if all(earlier[field] == new[field] for field in self._answer_fields):
            return False
        self._n_differing += 1
        if len(self._ids) < _MIN_IDS and key not in self._ids:
            self._ids.append(key)
        self._require_one_model(self.n_predictions + n_more_predictions, _MIN_IDS)
        return True

    def finish(self) -> None:
        """Refuse a whole input that is too short for the check along the way."""
        self._require_one_model(self.n_predictions, _MIN_IDS_AT_END)

    def _require_one_model(self, n_predictions: int, min_ids: int) -> None:
        n_all = n_predictions + self._n_repeated
        if (
            len(self._ids) >= min_ids
            and self._n_repeated >= _REPEATED_SHARE * n_all
            and self._n_differing >= _DIFFERING_SHARE * self._n_repeated
        ):
            raise ValueError(
                f"{self._n_repeated:,} of {n_all:,} predictions repeat an ID, and "
                f"{self._n_differing:,} of them have another answer, as for the ID "
                f"{show(self._ids[0])}. Only the first of each would count. If models share IDs, "
                "tell them apart, as with --by model or --where model=v2, and start a new "
                "--history or --checkpoint if you have one. If IDs are used again after some "
                "time, pass a shorter time as --max-wait."
            )

    def state(self) -> State:
        return {
            "n_predictions": self.n_predictions,
            "n_repeated": self._n_repeated,
            "n_differing": self._n_differing,
            "ids": self._ids,
        }
