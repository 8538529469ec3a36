"""Ways out of an error, in the spelling of whoever will read them.

Python callers set arguments and users of the command pass flags. A message names an option through
`Advice`, which holds both spellings and picks one when the message is put together. Messages are
often wrapped in others, to add a file and a line, so the choice cannot wait until they are printed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_is_command = False


@contextmanager
def in_flags() -> Iterator[None]:
    """Spell advice for the command line. It holds on all threads, which also read files."""
    global _is_command
    before, _is_command = _is_command, True
    try:
        yield
    finally:
        _is_command = before


@dataclass(frozen=True)
class Advice:
    """Words that differ between Python and the command line."""

    python: str
    command: str

    def __str__(self) -> str:
        return self.command if _is_command else self.python


def option(name: str, value: str | bool | None = None) -> Advice:
    """Spell an argument, and the flag of the same name.

    >>> option("ignore_case", True)
    Advice(python='ignore_case=True', command='--ignore-case')
    >>> option("decimal", ",")
    Advice(python='decimal=","', command="--decimal ','")
    """
    flag = name.replace("_", "-")
    if value is None:
        return Advice(f"{name}=", f"--{flag}")
    if isinstance(value, bool):
        return Advice(f"{name}={value}", f"--{'' if value else 'no-'}{flag}")
    return Advice(f'{name}="{value}"', f"--{flag} " + (value if value.isalnum() else f"'{value}'"))


def advise(template: str, *parts: Advice) -> Advice:
    """Put options into a sentence, for a constant whose reader is not known yet.

    >>> advise("Pass {}.", option("header", False))
    Advice(python='Pass header=False.', command='Pass --no-header.')
    """
    return Advice(
        template.format(*(part.python for part in parts)),
        template.format(*(part.command for part in parts)),
    )


def missing_in_table(policy: str) -> Advice:
    """Spell the option `missing` for a table. In Python it belongs to the accumulator."""
    flag = "--skip-missing" if policy == "skip" else f"--missing {policy}"
    return Advice(f'an accumulator with missing="{policy}" as into=', flag)


def remedy_for_missing(may_be_wrong: bool) -> str:
    """Say what to do about a table's missing values. Dropping hard rows would flatter a model."""
    skip = f"Pass {missing_in_table('skip')} to drop such rows."
    return skip + f" To count them as misses, pass {missing_in_table('wrong')}." * may_be_wrong


LABELS = Advice("labels=[...]", "--labels")
SCORES = Advice("ScoreAccumulator", "--score")
MULTILABEL = Advice("multilabel=True", "--task multilabel")
USE_MULTILABEL = Advice("use MultilabelAccumulator", "pass --task multilabel")
USE_SPANS = Advice("use SpanAccumulator", "pass --task spans")
USE_AUDIT = Advice("pass into=AuditAccumulator() (--task audit)", "pass --task audit")
IF_FEW_TRUTHS = advise(
    " If only some rows were picked for labelling, that would bias the figures: {}.",
    Advice("use AuditAccumulator", USE_AUDIT.command),
)
SKIP_MISSING = advise("Pass {} to drop such rows.", Advice('missing="skip"', "--skip-missing"))
