"""Standard error: messages and progress."""

import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from streammetrics import advice
from streammetrics.remote import redact_all

GATE_FAILED, BAD_INPUT, INTERNAL_ERROR, BROKEN_PIPE = 1, 2, 70, 141

_PASSWORD = re.compile(r"(\w:/+[^\s:/@]*:)\S*@")  # of a URL that was given in place of a file

# The library's advice names its arguments. Here it must name flags.
_IN_FLAGS = {
    r'missing="skip"(?= to)': "--skip-missing",
    r"\b(logits|text_labels|ignore_case)=True": lambda m: f"--{m[1].replace('_', '-')}",
    r'\b(encoding|decimal|time_format)="(.*?)"': lambda m: f"--{m[1].replace('_', '-')} '{m[2]}'",
    r"\b(quotes|header)=(True|False)": lambda m: f"--{'no-' * (m[2] == 'False')}{m[1]}",
    r"(use MultilabelAccumulator|pass into=MultilabelAccumulator\(\))": "pass --task multilabel",
    r"Give Slices a column": "Repeat --by, with a column",
    r"use SpanAccumulator": "pass --task spans",
    r"with tags=\[\.\.\.\]": "with --labels",
    r'scheme="(\w+)"': r"--scheme \1",
    r"(?<=With |pass )multilabel=True": "--task multilabel",
    r"Put a single sequence in a list, or use update_one\.": "Or leave out --task.",
    r"or use Accumulator\.": "or leave out --task.",
    r"give MultilabelAccumulator a threshold": "pass --threshold",
    r"pass delimiter=\.": "pass --delimiter.",
    r"\b(truth|id|truth_id|where)=(?=[ ,.])": lambda m: f"--{m[1].replace('_', '-')}",
    r'missing="wrong"': "--missing wrong",
    r"as count=": "as --count",
    r"with bins=\.": "with --bins.",
    r"Give cluster= to all, or none\.": "Make all states with the same --cluster and --confidence.",
    r"Count the rows with cluster=True if .*": (
        "Count with --cluster, a column of users or of row IDs. "
        "For sets and tags, --confidence will do."
    ),
    r"with cluster=True or,": "with --confidence or --cluster or,",
    r"go to sample_weight": "go to --weight",
    r"labels=\[\.\.\.\]": "--labels",
    r"needs pos_label=": "needs the positive label ",
    r"The declared labels are": "The classes, which --labels sets, are",
    r"(Cannot merge .*; )convert them all to one type": r"\1make the states with --text-labels",
    r"Set pos_label": "Set --pos-label",
    r"go to ScoreAccumulator": "go to --score",
    r"raise max_ahead": "raise --max-ahead",
    r"Pass labels= for a part, or use most_confused\(\)": "Use --confused",
    r" The truth is the first argument\.": "",
    r" Set zero_division to choose its value\.": "",
    r" Make every part from one \w+, with empty\(\)\.": " Make all states with the same options.",
}


class GateFailed(Exception):
    """A figure is on the wrong side of its bound. Nothing else makes the command exit with 1."""


def in_flags(message: object) -> str:
    text = _PASSWORD.sub(r"\1***@", redact_all(str(message)))
    for words, flags in _IN_FLAGS.items():
        text = re.sub(words, flags, text)  # type: ignore[call-overload]
    return text


def say(word: str, message: object) -> None:
    """One line on standard error, in which no text from a file can act on the terminal."""
    from streammetrics.report.grids import visible

    print(f"{word}: {visible(in_flags(message))}", file=sys.stderr)


@contextmanager
def plain_messages() -> Iterator[None]:
    """Warnings and bad input as plain lines, and every failure as its exit code."""
    warnings.showwarning = lambda message, *_, **__: say("Warning", message)
    try:
        with advice.in_flags():
            yield
    except GateFailed:
        sys.exit(GATE_FAILED)
    except SystemExit as leaving:  # the parser of flags has reasons of its own to exit with 1
        if leaving.code == GATE_FAILED:
            sys.exit(BROKEN_PIPE if isinstance(leaving.__context__, BrokenPipeError) else BAD_INPUT)
        raise
    except (ValueError, OSError, ImportError, MemoryError) as error:
        name = getattr(error, "filename", None)
        cause = f"{name}: {error.strerror}." if name else str(error)  # type: ignore[union-attr]
        say("Error", cause or "There is not enough memory.")
        sys.exit(BAD_INPUT)
    except Exception:
        traceback.print_exc()
        sys.exit(INTERNAL_ERROR)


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
