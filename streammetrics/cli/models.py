"""From flags to the accumulator that they describe."""

import re
from typing import Any, NamedTuple

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.multilabel import MultilabelAccumulator
from streammetrics.accumulators.score import ScoreAccumulator
from streammetrics.accumulators.single import Accumulator
from streammetrics.accumulators.slices import Slices
from streammetrics.accumulators.span import SpanAccumulator
from streammetrics.cli.options import Task
from streammetrics.cli.terminal import say
from streammetrics.errors import show
from streammetrics.io import spelling

_PADDING = -100  # the ID that tokenizers pad tags with


def typed(texts: list[str], as_text: bool) -> list[Any]:
    """Labels from the command line, read by the rule for those in files."""
    texts = [text.strip() for text in texts]
    plain = not as_text and spelling.common_type(texts) in (bool, int)
    return list(map(spelling.literal, texts)) if plain else texts


def declared(labels: str | None, as_text: bool) -> list[Any] | None:
    return None if labels is None else typed([*filter(str.strip, labels.split(","))], as_text)


def when_missing(missing: str | None, skips: bool) -> str:
    if skips and missing not in (None, "skip"):
        raise ValueError(f"Give --skip-missing or --missing {missing}, not both.")
    return "skip" if skips else str(missing or "raise")


def split(flags: list[str]) -> list[str]:
    return [name.strip() for names in flags for name in names.split(",")]


class Grouping(NamedTuple):
    """--by and --bins. One column of values gives groups, and anything more gives slices."""

    columns: list[str]
    bins: dict[str, list[float]]

    @classmethod
    def of(cls, by: list[str] | None, flags: list[str] | None) -> "Grouping":
        bins: dict[str, list[float]] = {}
        for flag in flags or ():
            name, _, edges = (part.strip() for part in flag.rpartition("="))
            try:
                numbers = list(map(float, edges.split(",")))
            except ValueError:
                numbers = []
            if not name or not numbers or name in bins:
                raise ValueError(
                    f"--bins takes each column once, as in age=30,50, not {show(flag)}."
                )
            bins[name] = numbers
        return cls([*(by or ()), *(name for name in bins if name not in (by or ()))], bins)

    @property
    def argument(self) -> list[str] | str | None:
        """As `evaluate` takes its `group`."""
        return self.columns if self.bins or self.columns[1:] else next(iter(self.columns), None)

    def applied(self, accumulator: BaseAccumulator) -> BaseAccumulator:
        return (
            Slices(accumulator, bins=self.bins) if isinstance(self.argument, list) else accumulator
        )


class Flags(NamedTuple):
    """The flags that say what the predictions are."""

    pred: str | None
    score: list[str] | None
    pos_label: str
    logits: bool
    threshold: float | None
    labels: str | None
    as_text: bool = False
    task: Task | None = None
    scheme: str | None = None
    true: str = "y_true"

    def columns(self) -> list[str]:
        if self.pred is not None and self.score:
            raise ValueError(
                "Give --pred or --score, not both: scores predict their likeliest class."
            )
        pred = [self.pred or "y_pred"]
        return split(self.score or pred) if self.score or self.task is Task.multilabel else pred

    def truths(self) -> list[str]:
        return split([self.true]) if self.task is Task.multilabel else [self.true]

    def _classes(self) -> list[Any] | None:
        """Those of --labels, or else those that several columns are named after."""
        named = [
            typed(_classes_of(x), self.as_text) for x in (self.truths(), self.columns()) if x[1:]
        ]
        classes = declared(self.labels, self.as_text) or next(iter(named), None)
        for other in named:  # a number in a name may be a position, so only text is checked
            if other != classes and set(other) == set(classes or ()) and isinstance(other[0], str):
                raise ValueError(
                    f"Columns go by their order, and these are named after {show(other)}. Put "
                    f"them in the order {show(classes)}."
                )
        return classes

    def accumulators(self, missing: str = "raise") -> list[BaseAccumulator]:
        """The one to count with, and perhaps another for a truth that turns out to hold lists."""
        classes = self._classes()
        if self.scheme and self.task is Task.multilabel:
            raise ValueError("--scheme is for --task spans.")
        if self.task is Task.spans:
            if self.score or self.threshold is not None:
                raise ValueError("--task spans judges tags, and takes no --score or --threshold.")
            return [
                SpanAccumulator(classes, scheme=self.scheme, ignore_index=_PADDING, missing=missing)
            ]
        if self.score:
            return [self._of_scores(classes, missing)]
        if missing == "wrong" and not self.task and self.threshold is None:
            return [Accumulator(classes, missing=missing)]
        sets = MultilabelAccumulator(classes, threshold=self.threshold, missing=missing)
        if self.task:
            return [sets]
        if self.threshold is not None:
            raise ValueError("--threshold needs --score, the column of scores.")
        return [Accumulator(classes, missing=missing), sets]

    def _of_scores(self, classes: list[Any] | None, missing: str) -> ScoreAccumulator:
        columns = self.columns()
        if len(columns) > 1 and self.pos_label != "1":
            say("Warning", "--pos-label has no effect on a column of scores for each class.")
        return ScoreAccumulator(
            classes,
            pos_label=typed([self.pos_label], self.as_text)[0],
            logits=self.logits,
            missing=missing,
            multilabel=self.task is Task.multilabel,
            threshold=self.threshold,
        )


def _classes_of(columns: list[str]) -> list[str]:
    """What is left of p0 and p1, or of cat_score and dog_score, without what they share."""
    if len({name.rstrip("0123456789") for name in columns}) == 1:
        return [name[len(name.rstrip("0123456789")) :] for name in columns]
    words = [re.split(r"([_.: -])", name) for name in columns]
    for end in (0, -1):
        while min(map(len, words)) > 1 and len({parts[end] for parts in words}) == 1:
            words = [parts[2:] if end == 0 else parts[:-2] for parts in words]
    return list(map("".join, words))
