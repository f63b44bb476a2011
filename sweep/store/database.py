"""The sweep database: the SQLite file `record.db`, which is the source of truth for a sweep's trials.

ASHA's rungs, the Optuna study, the leaderboard and the MLflow runs are all derived from it.
"""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sweep.store.metadata import SweepMetadata
from sweep.store.migrations import MIGRATIONS
from sweep.store.trial import Trial
from vae.errors import VaeError, WriteError
from vae.support.files import atomic_write
from vae.training.epoch import Epoch

DATABASE_FORMAT = 3
_SCHEMA = f"""
PRAGMA user_version = {DATABASE_FORMAT};
CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE trials (
    number INTEGER, rerun INTEGER, params TEXT NOT NULL, outcome TEXT NOT NULL, searched INTEGER NOT NULL,
    error TEXT, traceback TEXT, started REAL NOT NULL, revision INTEGER NOT NULL, run_id TEXT,
    PRIMARY KEY (number, rerun)
);
CREATE INDEX trials_by_revision ON trials (revision);
CREATE TABLE epochs (
    number INTEGER, rerun INTEGER, epoch INTEGER, facts TEXT NOT NULL, recorded REAL NOT NULL,
    PRIMARY KEY (number, rerun, epoch)
);
"""
# SQLite's errors for a full disk, an exceeded quota, and no free inode for the journal.
_NO_SPACE_ERRORS = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")
# The field of `Trial` that each column of the `trials` table stores.
_TRIAL_FIELD_BY_COLUMN = {
    "number": "number",
    "rerun": "rerun_index",
    "params": "params",
    "outcome": "state",
    "searched": "search_epoch_count",
    "error": "error",
    "traceback": "traceback",
    "started": "started_at",
    "revision": "revision",
    "run_id": "run_id",
}
_UPSERT_TRIAL = """
INSERT INTO trials VALUES (:number, :rerun, :params, :outcome, :searched, :error, :traceback, :started, :revision, NULL)
ON CONFLICT (number, rerun) DO UPDATE
SET outcome = :outcome, searched = :searched, error = :error, traceback = :traceback, revision = :revision
"""


class SweepDatabase:
    """A sweep's `record.db`.

    A read of an older format migrates an in-memory copy. The first write migrates the file.
    Every method raises `WriteError` if the disk is full, and `VaeError` if the file is corrupt or has a newer format.

    Args:
        path: The path of the database file.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    @staticmethod
    def create(path: Path, metadata: SweepMetadata) -> None:
        """Atomically create a database at `path` with `metadata` and no trials."""
        with (
            atomic_write(path) as temporary_path,
            _wrap_database_errors(path),
            closing(sqlite3.connect(temporary_path)) as connection,
        ):
            connection.executescript(_SCHEMA)
            with connection:
                _write_metadata(connection, metadata, metadata.model_fields_set)

    def read_metadata(self) -> SweepMetadata:
        """Return the stored metadata."""
        with self._open_transaction() as connection:
            stored = {key: json.loads(value) for key, value in connection.execute("SELECT key, value FROM facts")}
            try:
                return SweepMetadata.model_validate(stored)
            except ValidationError as error:
                first_error = error.errors()[0]
                raise sqlite3.DatabaseError(f"metadata key {first_error['loc'][0]!r}: {first_error['msg']}") from error

    def update_metadata(self, **changes: Any) -> None:
        """Write only the `SweepMetadata` fields in `changes`, because another process may be writing other fields."""
        assert changes.keys() <= SweepMetadata.model_fields.keys()
        with self._open_transaction(is_write=True) as connection:
            _write_metadata(connection, SweepMetadata.model_construct(**changes), set(changes))

    def read_trials(self, after_revision: int = 0) -> list[Trial]:
        """Return the trials and reruns whose revision is greater than `after_revision`."""
        with self._open_transaction() as connection:
            connection.row_factory = sqlite3.Row
            trial_rows = connection.execute(
                "SELECT * FROM trials WHERE revision > ? ORDER BY number, rerun", [after_revision]
            )
            trials = {(row["number"], row["rerun"]): _deserialize_trial(row) for row in trial_rows}
            epoch_rows = connection.execute(
                "SELECT number, rerun, facts, recorded FROM trials CROSS JOIN epochs USING (number, rerun)"
                " WHERE revision > ? ORDER BY epoch",
                [after_revision],
            ).fetchall()
            for number, rerun_index, epoch_json, timestamp in epoch_rows:
                trials[number, rerun_index].epochs.append(Epoch(**json.loads(epoch_json)))
                trials[number, rerun_index].epoch_timestamps.append(timestamp)
        return list(trials.values())

    def save_trials(self, *trials: Trial) -> None:
        """Save `trials` and their new epochs in one transaction."""
        now = time.time()
        with self._open_transaction(is_write=True) as connection:
            (revision,) = connection.execute("SELECT coalesce(max(revision), 0) + 1 FROM trials").fetchone()
            for trial in trials:
                connection.execute(_UPSERT_TRIAL, _serialize_trial(trial) | {"revision": revision})
                saved_count = len(trial.epoch_timestamps)
                epoch_rows = [
                    (trial.number, trial.rerun_index, epoch_number, json.dumps(vars(epoch)), now)
                    for epoch_number, epoch in enumerate(trial.epochs[saved_count:], start=saved_count + 1)
                ]
                connection.executemany("INSERT OR IGNORE INTO epochs VALUES (?, ?, ?, ?, ?)", epoch_rows)
        for trial in trials:
            trial.epoch_timestamps += [now] * (len(trial.epochs) - len(trial.epoch_timestamps))

    def save_run_ids(self, trials: Iterable[Trial]) -> None:
        """Save the MLflow run ids of `trials`."""
        with self._open_transaction(is_write=True) as connection:
            rows = [(trial.run_id, trial.number, trial.rerun_index) for trial in trials]
            connection.executemany("UPDATE trials SET run_id = ? WHERE number = ? AND rerun = ?", rows)

    @contextmanager
    def _open_transaction(self, is_write: bool = False) -> Iterator[sqlite3.Connection]:
        # This uses SQLite's default rollback journal, because workspaces are often on NFS, where WAL does not work.
        with _wrap_database_errors(self.path), ExitStack() as stack:
            uri = f"{self.path.absolute().as_uri()}?mode=rw"  # falls back to read-only, and never creates the file
            connection = stack.enter_context(closing(sqlite3.connect(uri, timeout=60, uri=True)))
            if not is_write and self._read_and_validate_format_version(connection) < DATABASE_FORMAT:
                in_memory_copy = stack.enter_context(closing(sqlite3.connect(":memory:")))
                connection.backup(in_memory_copy)
                connection = in_memory_copy
            with connection:
                connection.execute("BEGIN IMMEDIATE" if is_write else "BEGIN")
                for version in range(self._read_and_validate_format_version(connection), DATABASE_FORMAT):
                    MIGRATIONS[version](connection)
                    connection.execute(f"PRAGMA user_version = {version + 1}")
                yield connection

    def _read_and_validate_format_version(self, connection: sqlite3.Connection) -> int:
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if not 1 <= version <= DATABASE_FORMAT:
            raise VaeError(
                f"{self.path} has database format {version}, "
                f"but this version of vae-sweep supports formats 1 to {DATABASE_FORMAT}"
            )
        return version


@contextmanager
def _wrap_database_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, json.JSONDecodeError, KeyError) as error:
        is_write_error = getattr(error, "sqlite_errorname", "").startswith(_NO_SPACE_ERRORS)
        error_type = WriteError if is_write_error else VaeError
        raise error_type(f"cannot access the sweep database {path}: {error}") from error


def _serialize_trial(trial: Trial) -> dict[str, Any]:
    row = {column: getattr(trial, field) for column, field in _TRIAL_FIELD_BY_COLUMN.items()}
    return row | {"params": json.dumps(trial.params)}


def _deserialize_trial(row: sqlite3.Row) -> Trial:
    fields = {_TRIAL_FIELD_BY_COLUMN[column]: value for column, value in dict(row).items()}
    return Trial(**fields | {"params": json.loads(row["params"])})


def _write_metadata(connection: sqlite3.Connection, metadata: SweepMetadata, field_names: set[str]) -> None:
    rows = [(key, json.dumps(value)) for key, value in metadata.model_dump(include=field_names).items()]
    connection.executemany("REPLACE INTO facts VALUES (?, ?)", rows)
