"""A table behind a database's URL, through Ibis. No message holds the URL's secrets."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

from streammetrics.errors import show
from streammetrics.extras import require

_SCHEMES = (
    "bigquery|clickhouse|databricks|duckdb|mssql|mysql|oracle|postgres|postgresql|snowflake|sqlite|"
    "trino"
)
# A password may hold any character, so it reaches to the last @, unless it looks like a port.
_URL = re.compile(
    r"(\w+)(?:\+\w+)?://(?:([^:/@]*)(?::(?!\d+/)(.*))?@)?([^?]*)(?:\?(.*))?", re.DOTALL
)
_FILES = {".db": "sqlite", ".sqlite": "sqlite", ".sqlite3": "sqlite", ".duckdb": "duckdb"}
_EXTRAS = {"postgres": ("psycopg", "postgres"), "duckdb": ("duckdb", "join")}


def is_database(path: object) -> bool:
    return isinstance(path, str) and bool(re.match(rf"(?i)({_SCHEMES})(\+\w+)?://", path))


@contextmanager
def opened(address: str, name: str) -> Iterator[Any]:
    """The table, while its connection is open. What goes wrong meanwhile names the database."""
    ibis = require("ibis", "database")
    if found := _URL.fullmatch(address):
        scheme, user, password, place, query = found.groups()
        scheme, shown = scheme.lower().replace("postgresql", "postgres"), f"{scheme}://{place}"
    elif scheme := _FILES.get(Path(address).suffix.lower(), ""):
        user, password, place, query, shown = None, None, address, None, address
    else:
        raise ValueError("--table needs a database: a URL, or a .sqlite, .db or .duckdb file.")
    if scheme in _EXTRAS:
        require(*_EXTRAS[scheme])
    try:
        if scheme in _FILES.values():
            connection = _connect_to_file(ibis, scheme, place)
        else:
            secret = "" if password is None else ":" + quote(unquote(password), safe="")
            login = "" if user is None else f"{user}{secret}@"
            connection = ibis.connect(f"{scheme}://{login}{place}?{query or ''}")
        try:
            yield _find_table(connection, name)
        finally:
            connection.disconnect()
    except MemoryError:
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


def _connect_to_file(ibis: Any, scheme: str, place: str) -> Any:
    # After sqlite:///, SQLAlchemy starts a relative path and Ibis an absolute one.
    paths = {Path(path).resolve() for path in (place, place.removeprefix("/"))}
    if len(found := [path for path in paths if path.is_file()]) != 1:  # Ibis would make a new one
        raise ValueError("That could be two files. Give its path." if found else "No such file.")
    if scheme == "sqlite":
        return ibis.sqlite.connect(found[0])
    return ibis.duckdb.connect(found[0], read_only=True, autoinstall_known_extensions=False)


def _find_table(connection: Any, name: str) -> Any:
    """Look a table up by its name, or as schema.table."""
    from ibis.common.exceptions import TableNotFound

    schema, dot, rest = name.rpartition(".")
    for table, database in [(name, None), (rest, schema)][: 1 + bool(dot)]:
        with suppress(TableNotFound):
            return connection.table(table, database=database)
    raise ValueError(f"There is no table {show(name)}.")
