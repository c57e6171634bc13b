"""Opens the store, and brings its schema up to date."""

import contextlib
import json
import threading
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import pydantic_core
from sqlalchemy import (
    ARRAY,
    URL,
    Column,
    ColumnElement,
    Connection,
    Table,
    Text,
    any_,
    cast,
    create_engine,
    event,
    func,
    inspect,
    literal,
    make_url,
    select,
    text,
)
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout

MIGRATIONS = Path(__file__).parent / "migrations"
REVISION = str(max(int(file.name.partition("_")[0]) for file in MIGRATIONS.glob("versions/[0-9]*.py")))
MIGRATION_LOCK = 0x6B66  # Any number: names PostgreSQL's advisory lock.
CHUNK = 5_000  # Below both databases' limits on a statement's parameters.
STORE_AWAY = (OperationalError, InterfaceError, PoolTimeout)  # A restart, a full disk, a deadlock: worth another try.

T = TypeVar("T")


class StoreError(Exception):
    pass


class Database:
    def __init__(self, address: str | Path) -> None:
        """`address` is an SQLAlchemy URL, or an SQLite file."""
        try:
            url = URL.create("sqlite", database=str(address)) if isinstance(address, Path) else make_url(address)
            if url.get_backend_name() not in ("sqlite", "postgresql"):
                raise StoreError(f"the store can be sqlite or postgresql, not {url.get_backend_name()}")
            self._is_sqlite = url.get_backend_name() == "sqlite"
            self._engine = create_engine(
                url,
                connect_args={"timeout": 60} if self._is_sqlite else {"connect_timeout": 10},
                json_deserializer=parse_json,
                pool_size=20,
                max_overflow=40,
            )
        except ArgumentError as error:
            raise StoreError("the store's address is no URL like postgresql://user@host/name") from error
        except ImportError as error:
            raise StoreError(f"{error}: install Kernelfarm with its `postgres` extra") from error
        # SQLite's own waiting is by sleeps, which starve some of many threads.
        self._one_writer = threading.RLock() if self._is_sqlite else contextlib.nullcontext()
        if self._is_sqlite:
            event.listen(self._engine, "connect", _configure_sqlite)
        try:
            self._migrate()
        except (DBAPIError, StoreError) as error:
            self.close()
            place = url.database if self._is_sqlite else url
            raise StoreError(f"cannot open the store {place}: {getattr(error, 'orig', error)}") from error

    def close(self) -> None:
        self._engine.dispose()

    def read(self) -> Connection:
        return self._engine.connect()

    @contextlib.contextmanager
    def write(self) -> Iterator[Connection]:
        with self._one_writer, self._engine.begin() as connection:
            if self._is_sqlite:  # A transaction that reads first could not wait for the write lock later.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def _migrate(self) -> None:
        with self.read() as connection:
            has_version = inspect(connection).has_table("alembic_version")
            if has_version and connection.scalar(text("SELECT version_num FROM alembic_version")) == REVISION:
                return
        # Imported only now: Alembic takes a third of a second.
        from alembic import command, config, util

        with self.write() as connection:
            if not self._is_sqlite:
                connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": MIGRATION_LOCK})
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            try:
                command.upgrade(settings, "head")
            except util.CommandError as error:
                raise StoreError("a newer Kernelfarm wrote it; upgrade this one") from error


def parse_json(text: bytes | str) -> Any:
    """As `json.loads`, but quicker: parsing is the largest part of a page's queries."""
    try:
        return pydantic_core.from_json(text)
    except ValueError:  # It refuses half a character, as a file's name may hold, and deep nesting.
        return json.loads(text)


def _configure_sqlite(connection: Any, _: Any) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = NORMAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def insert_missing(connection: Connection, table: Table, rows: list[dict[str, Any]]) -> int:
    """Returns how many rows were new."""
    return len(new_keys(connection, table, rows))


def new_keys(connection: Connection, table: Table, rows: list[dict[str, Any]]) -> list[Any]:
    """Inserts the rows that are missing, and returns their primary keys."""
    if not rows:
        return []
    if connection.dialect.name == "sqlite":
        from sqlalchemy.dialects import sqlite

        inserted = connection.execute(sqlite.insert(table).on_conflict_do_nothing().returning(*table.primary_key), rows)
    else:
        from sqlalchemy.dialects import postgresql

        # An array for each column: the driver parses a long list of parameters anew each time, in Python.
        columns = [table.c[name] for name in rows[0]]
        arrays = [
            literal([row[each.name] for row in rows], postgresql.ARRAY(each.type, dimensions=1)) for each in columns
        ]
        statement = postgresql.insert(table).from_select(columns, select(*map(func.unnest, arrays)))
        inserted = connection.execute(statement.on_conflict_do_nothing().returning(*table.primary_key))
    return [tuple(row) for row in inserted]


def is_among(connection: Connection, column: Column[Any], values: Sequence[int | str]) -> ColumnElement[bool]:
    """Like `in_` for numbers or digests, with one parameter however many there are."""
    if connection.dialect.name == "sqlite":
        return column.in_(select(func.json_each(json.dumps(values)).table_valued("value").c.value))
    listed = f"{{{','.join(map(str, values))}}}"  # As text: the driver would convert a list's items one by one.
    return column == any_(cast(literal(listed, Text), ARRAY(column.type)))


def chunks(items: Sequence[T]) -> Iterator[list[T]]:
    rest = iter(items)
    while chunk := list(islice(rest, CHUNK)):
        yield chunk


def now() -> datetime:
    return datetime.now(UTC)
