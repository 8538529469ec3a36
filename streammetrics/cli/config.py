"""`--config`: a TOML file whose keys are flags.

A message never repeats what came from the environment, or a value of the wrong type: either may be
a secret.
"""

import datetime
import difflib
import glob
import os
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from streammetrics.cli.terminal import say
from streammetrics.errors import show
from streammetrics.remote import is_url
from streammetrics.storage import require_local

Table = dict[str, object]

_PATHS = {"FILE", "DIR", "STATE", "SOURCE"}  # the metavars of flags that name files
_VARIABLE = re.compile(r"\$(\$?)\{([^{}]*)\}")
_BEFORE_PASSWORD = re.compile(r"[\w+]+://[^:/@]*:")
_TYPES: dict[type, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    list: "a list",
    dict: "a table",
}


class Key(NamedTuple):
    """A flag or an argument of a command, as a file may set it."""

    parameter: str  # the name that the parser knows it by
    metavar: str
    type: type  # of each value: bool, int, float or str
    is_repeatable: bool
    convert: Callable[[object], object]  # the parser's own check, which raises ValueError
    is_negated: bool = False  # as no-follow is


class Setting(NamedTuple):
    """A value for a parameter, and the key that gave it."""

    key: str
    value: object


def read_config(
    location: str,
    command: str,
    keys: Mapping[str, Key],
    known: Mapping[str, Collection[str]],
    overridden: Collection[str],
) -> dict[str, Setting]:
    """Return the settings of a command, by parameter. `known` has the keys of every command.

    Parameters that are `overridden` on the command line are left out, and so need no variables.
    """
    path = require_local(location, "--config")
    top = _parse(path)
    tables = {name: _table_of(name, top.pop(name), path) for name in known if name in top}
    for name, table in tables.items():
        _require_known(table, known[name], known, f"under [{name}] in {path}")
    _require_known(top, {*known}.union(*known.values()), known, f"in {path}")
    for name in top:
        if not any(_dashed(name) in known[user] for user in (command, *tables)):
            say("Warning", f"{name} in {path} has no effect on {command}.")
    settings: dict[str, Setting] = {}
    for table in (tables.get(command, {}), top):  # the first to set a parameter wins
        names: dict[str, str] = {}
        for name, value in table.items():
            if (key := keys.get(_dashed(name))) is None:
                continue
            if (other := names.setdefault(key.parameter, name)) != name:
                raise ValueError(f"{other} and {name} in {path} set the same flag. Keep one.")
            if key.parameter not in overridden and key.parameter not in settings:
                try:
                    settings[key.parameter] = Setting(name, _read(name, value, key, path))
                except ValueError as error:
                    raise ValueError(f"{name} in {path}: {error}") from None
    return settings


def _parse(path: Path) -> Table:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not in UTF-8, which TOML requires. Save it as that.") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(
            f'{path} is not valid TOML: {error}. Write each key once, as in time = "at", and put '
            "text that has backslashes in single quotes."
        ) from None


def _table_of(command: str, value: object, path: Path) -> Table:
    if not isinstance(value, dict):
        raise ValueError(f"{command} in {path} names a command. Write [{command}] above its keys.")
    return value


def _dashed(name: str) -> str:
    return name.replace("_", "-")


def _require_known(
    table: Table, allowed: Collection[str], known: Mapping[str, Collection[str]], place: str
) -> None:
    for name in table:
        if (dashed := _dashed(name)) not in allowed:
            (nearest,) = difflib.get_close_matches(dashed.lower().strip("-"), allowed, 1, 0)
            users = " and ".join(command for command, keys in known.items() if dashed in keys)
            elsewhere = f" It belongs to {users}." if users else ""
            raise ValueError(
                f"{show(name)} {place} is no known key.{elsewhere} The nearest is {nearest}."
            )


def _read(name: str, value: object, key: Key, path: Path) -> object:
    """Return a value as the command line would have given it."""
    if isinstance(value, dict) and ("=" in key.metavar or key.metavar == "BOUND"):
        value = list(_pairs(value, key.metavar))
        value = value[0] if len(value) == 1 and not key.is_repeatable else value
    elif isinstance(value, dict) and key.metavar == "SCORES":
        value = _join([*_pairs(value, key.metavar)])
    elif isinstance(value, list) and key.metavar in ("A,B,...", "SCORES"):
        value = _join(value)
    if not key.is_repeatable:
        return _read_one(name, value, key, path)
    return [_read_one(name, x, key, path) for x in (value if isinstance(value, list) else [value])]


def _pairs(table: Table, metavar: str, prefix: str = "") -> Iterator[str]:
    """Spell a table as NAME=VALUE. TOML nests a name with dots, such as out.label."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _pairs(value, metavar, f"{prefix}{name}.")
        elif not (values := value if isinstance(value, list) else [value]):
            raise ValueError(f"The list of {show(name)} is empty.")
        elif metavar == "COL=EDGES":
            yield f"{prefix}{name}={_join(values)}"
        else:
            yield from (f"{prefix}{name}={_spell(x)}" for x in values)


def _join(values: list[object]) -> str:
    if any("," in text for text in map(_spell, values)):
        raise ValueError("An item of this list cannot hold a comma.")
    return ",".join(map(_spell, values))


def _spell(value: object) -> str:
    if isinstance(value, list | dict):
        raise ValueError(f"It has {_TYPES[type(value)]} where a single value belongs.")
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return str(value).lower() if isinstance(value, bool) else str(value)


def _accepted_types(key: Key) -> tuple[type, ...]:
    if key.type is not str:
        return (float, int) if key.type is float else (key.type,)
    others: dict[str, tuple[type, ...]] = {
        "COL": (int,),
        "SCORES": (int, float),
        "SPAN|EVENTS": (int,),
        "LABEL": (int, bool),
        "DATE": (datetime.date, datetime.datetime),
    }
    return str, *others.get(key.metavar, ())


def _read_one(name: str, value: object, key: Key, path: Path) -> object:
    variables = _VARIABLE.findall(value) if isinstance(value, str) else []
    variables = [variable for escape, variable in variables if not escape]
    if not variables and type(value) not in _accepted_types(key):
        given = _TYPES.get(type(value), "a date or a time")
        raise ValueError(f"It takes {_TYPES[key.type]}, and not {given}.")
    text = _VARIABLE.sub(_substitute, _spell(value))
    try:
        found = key.convert(text)
        _check(f"--{_dashed(name)}", key.metavar, text)
    except ValueError:
        if variables:
            raise ValueError(f"The value of {' or '.join(variables)} does not suit it.") from None
        raise
    if key.type is not str and not key.is_repeatable:
        return not found if key.is_negated else found
    return _resolve(text, path) if key.metavar.strip("[].") in _PATHS else text


def _substitute(found: re.Match[str]) -> str:
    escape, variable = found.groups()
    if escape:
        return found[0][1:]
    if not variable.isidentifier():
        raise ValueError("Name a variable as in ${PASSWORD}, or write $${ for a plain ${.")
    if not (value := os.environ.get(variable)):
        raise ValueError(f"The environment variable {variable} is not set, or is empty.")
    before, after = found.string[: found.start()], found.string[found.end() :]
    is_password = _BEFORE_PASSWORD.fullmatch(before) and after.startswith("@")
    return quote(value, safe="", errors="surrogateescape") if is_password else value


def _check(flag: str, metavar: str, text: str) -> None:
    """Parse a value as its command will later, while it is still known which key gave it."""
    from streammetrics.gating.rules import Rule, is_of_cost
    from streammetrics.io.planning import parse_where
    from streammetrics.monitor.calendars import Calendar, length_of
    from streammetrics.stats.intervals import tail

    parsers: dict[str, Callable[[], object]] = {
        "SPAN": lambda: length_of(text, "It"),
        "ZONE": lambda: Calendar.of(1, text),
        "DATE": lambda: Calendar(1).instant(text, "It"),
        "LEVEL": lambda: tail(float(text)),
        "METRIC=X": lambda: is_of_cost(text) or Rule.parse(text, flag),
        "BOUND": lambda: is_of_cost(text) or Rule.parse(text, flag),
        "COL=VALUE": lambda: parse_where([text]),
    }
    if metavar in parsers:
        parsers[metavar]()


def _resolve(text: str, config: Path) -> str:
    """Start a relative path from the file's folder, because a scheduler starts anywhere."""
    if not text:
        raise ValueError("The name of a file is empty.")
    if text == "-" or is_url(text):
        return text
    if text.startswith("~") or Path(text).is_absolute():
        return os.path.expanduser(text)  # noqa: PTH111 (which keeps a slash at the end)
    # A link to the file itself is not followed: Kubernetes changes its target with each update.
    folder = str(config.absolute().parent.resolve())
    is_pattern = glob.escape(text) != text and not os.path.lexists(Path(folder, text))
    return os.path.join(glob.escape(folder) if is_pattern else folder, text)  # noqa: PTH118
