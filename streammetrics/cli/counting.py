"""From flags to counts."""

import itertools
import os
from pathlib import Path
from typing import Any

from streammetrics.accumulators.score import ScoreAccumulator
from streammetrics.cli.terminal import progress
from streammetrics.files import spelling
from streammetrics.files.run import Run
from streammetrics.files.sources import STDIN


def typed(texts: list[str], as_text: bool) -> list[Any]:
    """Labels from the command line, read by the rule for those in files."""
    texts = [text.strip() for text in texts]
    plain = not as_text and spelling.common_type(texts) in (bool, int)
    return list(map(spelling.literal, texts)) if plain else texts


def predictions(pred: str | None, score: list[str] | None) -> list[str]:
    if pred is not None and score:
        raise ValueError("Give --pred or --score, not both: scores predict their likeliest class.")
    return (
        [name.strip() for names in score for name in names.split(",")]
        if score
        else [pred or "y_pred"]
    )


def score_accumulator(
    columns: list[str], labels: list[Any] | None, pos_label: str, as_text: bool, **options: Any
) -> ScoreAccumulator:
    if labels is None and len(columns) > 1:
        labels = typed(_classes_of(columns), as_text)
    return ScoreAccumulator(labels, pos_label=typed([pos_label], as_text)[0], **options)


def _classes_of(columns: list[str]) -> list[str]:
    """What is left of score_cat and score_dog, or p0 and p1, without the part that they share."""
    alike = itertools.takewhile(lambda letters: len({*letters}) == 1, zip(*columns, strict=False))
    shared = "".join(letters[0] for letters in alike).rstrip("0123456789")
    numbered = all(name[len(shared) :].isdecimal() for name in columns)
    cut = len(shared) if numbered else max(map(shared.rfind, "_.:- ")) + 1
    return [name[cut:] for name in columns]


def counted(run: Run, save: Path | None) -> Any:
    """Run with a progress bar, and save the counts."""
    if save is not None:  # what would go wrong at the end is refused at the start
        kept = [run.checkpoint, *(source.path for source in run.sources if source.path != STDIN)]
        if save.resolve() in (Path(path).resolve() for path in kept if path is not None):
            raise ValueError(f"--save would overwrite {save}, which this run needs.")
        if not os.access(save.resolve().parent, os.W_OK):
            raise ValueError(f"{save} cannot be saved: its folder is missing or read-only.")
    sizes = [source.size for source in run.sources]
    with progress(None if None in sizes else sum(filter(None, sizes))) as run.progress:
        counts = run.counts()
    if save is not None:
        counts.save(save)
    return counts
