"""A table behind a database's URL, through Ibis. No message holds the URL's secrets."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, quote, unquote

from streammetrics.advice import Advice
from streammetrics.errors import show
from streammetrics.extras import require
from streammetrics.storage import normalize

if TYPE_CHECKING:
    import ibis

_SCHEMES = (
    "bigquery|clickhouse|databricks|duckdb|mariadb|mssql|mysql|oracle|postgres|postgresql|"
    "snowflake|sqlite|trino"
)
_ALIASES = {"postgresql": "postgres", "mariadb": "mysql"}
# A password may hold any character, so it reaches to the last @, unless it looks like a port.
_URL = re.compile(
    r"(\w+)(?:\+\w+)?://(?:([^:/@]*)(?::(?!\d+/)(.*))?@)?([^?]*)(?:\?(.*))?", re.DOTALL
)
_MAGIC = {"sqlite": rb"SQLite format 3\0", "duckdb": rb"(?s).{8}DUCK..\0\0"}
_EXTRAS = {
    "postgres": ("psycopg", "postgres"),
    "mysql": ("MySQLdb", "mysql"),
    "duckdb": ("duckdb", "join"),
}


def is_database(location: object) -> bool:
    """Whether this is the URL of a database, or the path of a SQLite or DuckDB file."""
    if not isinstance(location, str | os.PathLike):
        return False
    text = normalize(location)
    return bool(re.match(rf"(?i)({_SCHEMES})(\+\w+)?://", text) or _engine_of_file(text))


def _engine_of_file(path: str) -> str | None:
    """Both engines use the suffix .db, so only the first bytes tell them apart."""
    with suppress(OSError):
        if Path(path).is_file():  # and no pipe, which reading would use up
            with Path(path).open("rb") as file:
                start = file.read(16)
            return next((name for name, magic in _MAGIC.items() if re.match(magic, start)), None)
    return None


@contextmanager
def opened(address: str, name: str, option: Advice) -> Iterator["ibis.Table"]:
    """Give the table that `option` names. Whatever goes wrong meanwhile names the database."""
    ibis = require("ibis", "database")
    if found := _URL.fullmatch(address):
        scheme, user, password, place, query = found.groups()
        scheme, shown = _ALIASES.get(scheme.lower(), scheme.lower()), f"{scheme}://{place}"
    else:
        scheme = _engine_of_file(address)
        user, password, place, query, shown = None, None, address, None, address
    if not is_database(address):
        raise ValueError(
            f"{option} needs the URL of a database, or a SQLite or DuckDB file. There is none at "
            f"{shown}."
        )
    if scheme in _EXTRAS:
        require(*_EXTRAS[scheme])
    try:
        if scheme == "sqlite":
            connection = ibis.sqlite.connect(_find_file(place))
        elif scheme == "duckdb":
            connection = ibis.duckdb.connect(
                _find_file(place), read_only=True, autoinstall_known_extensions=False
            )
        else:
            secret = "" if password is None else ":" + quote(unquote(password), safe="")
            login = "" if user is None else f"{user}{secret}@"
            connection = ibis.connect(f"{scheme}://{login}{place}?{query or ''}")
        try:
            yield _find_table(connection, name)
        finally:
            connection.disconnect()
    except (MemoryError, ImportError, Warning):
        raise
    except Exception as error:  # each driver has classes of its own
        options = (
            value
            for key, value in parse_qsl(query or "")
            if re.search("(?i)pass|token|key|secret", key)
        )
        message = " ".join(str(error).split()) or type(error).__name__
        for secret in filter(None, (password, unquote(password or ""), *options)):
            message = message.replace(secret, "***")
        raise ValueError(f"{shown}: {message}") from None


def _find_file(place: str) -> Path:
    # After sqlite:///, SQLAlchemy starts a relative path and Ibis an absolute one.
    paths = {Path(path).resolve() for path in (place, place.removeprefix("/"))}
    if len(found := [path for path in paths if path.is_file()]) != 1:  # Ibis would make a new one
        raise ValueError("That could be two files. Give its path." if found else "No such file.")
    return found[0]


def _find_table(connection: "ibis.BaseBackend", name: str) -> "ibis.Table":
    """Look a table up by its name, or as schema.table."""
    from ibis.common.exceptions import TableNotFound

    schema, dot, rest = name.rpartition(".")
    for table, database in [(name, None), (rest, schema)][: 1 + bool(dot)]:
        with suppress(TableNotFound):
            return connection.table(table, database=database)
    listing = ", ".join(map(show, connection.list_tables()[:50])) or "none"
    raise ValueError(f"There is no table {show(name)}. Its tables are: {listing}.")
