"""The trail: a SQLite file of records, which several proxies can share."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Final

import msgspec

from stallproxy.trail.record import Record, stamp

APPLICATION_ID: Final = int.from_bytes(b"stal")
VERSION: Final = 1
_SCHEMA: Final = (
    """CREATE TABLE requests (
        request_id TEXT NOT NULL, time TEXT NOT NULL, dialect TEXT NOT NULL, path TEXT NOT NULL,
        model TEXT, upstream TEXT, status INTEGER, outcome TEXT NOT NULL, fault TEXT,
        attempts INTEGER, tries TEXT, chunks INTEGER, bytes INTEGER, first_content_ms INTEGER,
        longest_gap_ms INTEGER, silence_ms INTEGER, paused_ms INTEGER, duration_ms INTEGER,
        finish_reason TEXT, output_tokens INTEGER, reasoning_tokens INTEGER,
        reasoning_only INTEGER, upstream_request_id TEXT, thread_id TEXT, run_id TEXT
    )""",
    # One row for each faulty try, so that a mended fault counts against the upstream that had it.
    """CREATE TABLE faults (
        request_id TEXT NOT NULL, time TEXT NOT NULL, upstream TEXT, model TEXT,
        fault TEXT NOT NULL, mid_answer INTEGER NOT NULL
    )""",
    "CREATE INDEX requests_by_time ON requests (time)",
    "CREATE INDEX faults_by_time ON faults (time)",
    # These hold all that the report reads, in its order, so that it never has to sort.
    """CREATE INDEX requests_summed ON requests
        (upstream, model, outcome, time, first_content_ms, longest_gap_ms)""",
    "CREATE INDEX faults_summed ON faults (upstream, model, fault, mid_answer, time)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
)
# A trail gains these when it is opened. The format stays the same, because an earlier version names
# the columns that it writes and reads, and so can go on sharing the file.
_ADDED_COLUMNS: Final = {"client": "TEXT", "stall_ms": "INTEGER"}
_COLUMNS: Final = Record.__struct_fields__
_INSERT: Final = (
    f"INSERT INTO requests ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"
)
_LOCK_WAIT: Final = 30.0
_PRUNE_EVERY: Final = 600.0
_PRUNE_BATCH: Final = 5000


class TrailError(Exception):
    """Says what is wrong with the file, and what to do about it."""


class Writer:
    """Appends records from one thread. It opens the file on first use, and again after trouble."""

    def __init__(self, path: Path, retention: float) -> None:
        self._path, self._retention = path, retention
        self._database: sqlite3.Connection | None = None
        self._file: tuple[int, int] | None = None
        self._prune_at = 0.0

    def write(self, records: list[Record]) -> None:
        try:
            with _explained(self._path):
                if self._file != _identity(self._path):  # or rows would go to a deleted file
                    self.close()
                database = self._database = self._database or self._open()
                with database:
                    database.execute("BEGIN IMMEDIATE")
                    database.executemany(_INSERT, map(_row, records))
                    database.executemany(
                        "INSERT INTO faults VALUES (?,?,?,?,?,?)", _faults(records)
                    )
                    self._prune(database)
        except TrailError:
            self.close()
            raise

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
        self._database = None

    def _open(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        database = self._database = sqlite3.connect(
            self._path, timeout=_LOCK_WAIT, isolation_level=None
        )
        self._file = _identity(self._path)
        with database:
            database.execute("BEGIN IMMEDIATE")
            if _is_blank(database, self._path):
                for statement in _SCHEMA:
                    database.execute(statement)
            for name in _missing_columns(database):
                database.execute(f"ALTER TABLE requests ADD COLUMN {name} {_ADDED_COLUMNS[name]}")
        _enter_wal(database)
        database.execute("PRAGMA synchronous = NORMAL")  # safe in WAL, and no fsync for each row
        return database

    def _prune(self, database: sqlite3.Connection) -> None:
        """A batch with each write, so that no other proxy waits long for the lock."""
        if time.monotonic() < self._prune_at or self._retention > time.time():
            return
        oldest, removed = stamp(datetime.fromtimestamp(time.time() - self._retention, UTC)), 0
        for table in ("requests", "faults"):
            old = f"SELECT rowid FROM {table} WHERE time < ? LIMIT {_PRUNE_BATCH}"
            removed += database.execute(
                f"DELETE FROM {table} WHERE rowid IN ({old})", [oldest]
            ).rowcount
        if removed < _PRUNE_BATCH:
            self._prune_at = time.monotonic() + min(_PRUNE_EVERY, self._retention)


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """Read-only, so a file that cannot be used is left as it is."""
    if not path.exists():
        raise TrailError(f"there is no trail at {path}: run the proxy first, or pass its --trail")
    with _explained(path):
        address = path.absolute().as_uri()
        database = sqlite3.connect(f"{address}?mode=ro", uri=True, isolation_level=None)
        try:
            database.execute("BEGIN")  # every query sees the same moment
            if _is_blank(database, path):
                raise TrailError(f"the trail at {path} is empty: run the proxy first")
            if missing := _missing_columns(database):
                # This view hides the table, so that no query has to know which version wrote it.
                nulls = ", ".join(f"NULL AS {name}" for name in missing)
                database.execute(
                    f"CREATE TEMP VIEW requests AS SELECT rowid, *, {nulls} FROM main.requests"
                )
            yield database
        finally:
            database.close()


def records(database: sqlite3.Connection, since: str) -> Iterator[dict[str, Any]]:
    """Oldest first."""
    return select(database, "WHERE time >= ? ORDER BY time, rowid", since)


def select(database: sqlite3.Connection, clauses: str, *values: object) -> Iterator[dict[str, Any]]:
    """The records that the SQL clauses pick, each as its JSON would have it."""
    for row in database.execute(f"SELECT {', '.join(_COLUMNS)} FROM requests {clauses}", values):
        record = dict(zip(_COLUMNS, row, strict=True))
        tries = msgspec.json.decode(record["tries"])
        yield record | {"tries": tries, "reasoning_only": bool(record["reasoning_only"])}


def _missing_columns(database: sqlite3.Connection) -> list[str]:
    present = database.execute("SELECT name FROM pragma_table_info('requests')").fetchall()
    return [name for name in _ADDED_COLUMNS if (name,) not in present]


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(FileNotFoundError):
        found = path.stat()
        return found.st_dev, found.st_ino
    return None


def _row(record: Record) -> list[object]:
    row = list(msgspec.structs.astuple(record))
    row[_COLUMNS.index("tries")] = msgspec.json.encode(record.tries).decode()
    return row


def _faults(records: list[Record]) -> Iterator[tuple[object, ...]]:
    for record in records:
        for each in record.tries:
            if each.fault:
                facts = (each.upstream, record.model, each.fault, each.mid_answer)
                yield record.request_id, record.time, *facts


def _is_blank(database: sqlite3.Connection, path: Path) -> bool:
    """Raises unless the file is either new or a trail that this version can use."""
    owner, version, tables = database.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if owner != APPLICATION_ID and (owner or version or tables):
        raise TrailError(f"{path} is another program's database: give trail a file of its own")
    if version > VERSION:
        raise TrailError(
            f"the trail at {path} is from a newer stallproxy (format {version}; this one reads "
            f"{VERSION}): upgrade, or give trail another file"
        )
    return not owner


def _enter_wal(database: sqlite3.Connection) -> None:
    """The switch fails at once, without waiting, if another proxy is opening the file too."""
    give_up = time.monotonic() + _LOCK_WAIT
    while True:
        try:
            database.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                raise
            time.sleep(0.01)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.OperationalError, OSError) as error:
        why = "it is a folder" if path.is_dir() else getattr(error, "strerror", None) or error
        raise TrailError(f"cannot use the trail at {path}: {why}") from None
    except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
        advice = "move it away, and the proxy starts a new one"
        raise TrailError(f"the trail at {path} is damaged ({error}): {advice}") from None
