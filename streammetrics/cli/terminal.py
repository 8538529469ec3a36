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

# A password may hold any character, even a space, so it reaches to the last @ before another URL.
# Digits that no @ follows in the same word are a port. As a path, a URL has only one slash.
_PASSWORD = re.compile(r"(\w:/+[^\s:/@]*:)(?!\d+\b(?!\S*@))(?:(?!://).)*@")


class GateFailed(Exception):
    """A figure is on the wrong side of its bound. Nothing else makes the command exit with 1."""


def without_secrets(message: object) -> str:
    return redact_all(_PASSWORD.sub(r"\1***@", str(message)))


def say(word: str, message: object) -> None:
    """One line on standard error, in which no text from a file can act on the terminal."""
    from streammetrics.report.grids import visible

    print(f"{word}: {visible(without_secrets(message))}", file=sys.stderr)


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
        for note in getattr(error, "__notes__", ()):
            say("Note", note)
        sys.exit(BAD_INPUT)
    except Exception:
        sys.stderr.write(without_secrets(traceback.format_exc()))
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
