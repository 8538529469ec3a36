"""Standard error: messages and progress."""

import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

GATE_FAILED, BAD_INPUT = 1, 2

# The library's advice names its arguments. Here it must name flags.
_IN_FLAGS = {
    r'missing="skip"(?= to)': "--skip-missing",
    r"\b(logits|text_labels|ignore_case)=True": lambda m: f"--{m[1].replace('_', '-')}",
    r'\b(encoding|decimal|time_format)="(.*?)"': lambda m: f"--{m[1].replace('_', '-')} '{m[2]}'",
    r"labels=\[\.\.\.\]": "--labels",
    r"needs pos_label=": "needs the positive label ",
    r"The declared labels are": "The classes, which --labels sets, are",
    r"(Cannot merge .*; )convert them all to one type": r"\1make the states with --text-labels",
    r"Set pos_label": "Set --pos-label",
    r"go to ScoreAccumulator": "go to --score",
    r"raise max_ahead": "raise --max-ahead",
    r"Pass labels= for a part, or use most_confused\(\)": "Use --confused",
    r" Set zero_division to choose its value\.": "",
    r" Make every part from one \w+, with empty\(\)\.": " Make all states with the same options.",
}


def say(word: str, message: object) -> None:
    """One line on standard error, in which no text from a file can act on the terminal."""
    from streammetrics.reports.grids import visible

    text = str(message)
    for advice, flags in _IN_FLAGS.items():
        text = re.sub(advice, flags, text)  # type: ignore[call-overload]
    print(f"{word}: {visible(text)}", file=sys.stderr)


@contextmanager
def plain_messages() -> Iterator[None]:
    """Warnings and bad input as plain lines, with no traceback."""
    warnings.showwarning = lambda message, *_, **__: say("Warning", message)
    try:
        yield
    except (ValueError, OSError, ImportError) as error:
        name = getattr(error, "filename", None)
        say("Error", f"{name}: {error.strerror}." if name else error)  # type: ignore[union-attr]
        sys.exit(BAD_INPUT)


@contextmanager
def progress(total_bytes: int | None) -> Iterator[Callable[[int, int], None]]:
    """A function that takes the bytes and rows done, and shows them if anyone is looking."""
    if not sys.stderr.isatty():
        yield lambda done, rows: None
        return
    from rich import console
    from rich import progress as bars

    columns = (
        bars.TextColumn("{task.fields[rows]:,} rows"),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TransferSpeedColumn(),
        bars.TimeRemainingColumn(),
    )
    on_stderr = console.Console(stderr=True)
    with bars.Progress(*columns, console=on_stderr, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total_bytes, rows=0)
        yield lambda done, rows: bar.update(task, completed=done, rows=rows)
