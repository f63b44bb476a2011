import json
import re
import shutil
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from simulation import simulate_sweep

from sweep.store.database import SweepDatabase

FIXTURES_DIRECTORY = Path(__file__).parents[2] / "stored"


class Sqlite334Connection(sqlite3.Connection):
    """A connection that rejects the features that were added after SQLite 3.34."""

    serialize = None

    def execute(self, statement, *values):
        assert not re.search(r"ON CONFLICT\s+DO UPDATE|RETURNING|DROP COLUMN|->>", statement)
        return super().execute(statement, *values)


def test_database_uses_only_features_of_sqlite_3_34(create_dispatcher, monkeypatch):
    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Sqlite334Connection))
    assert len(simulate_sweep(create_dispatcher(trials=3, epochs=2))) == 3


@pytest.mark.parametrize("name", ["table", "sampler", "signal", "pruned"])
def test_metadata_round_trip_preserves_stored_keys_and_values(name, tmp_path):
    path = shutil.copy(FIXTURES_DIRECTORY / "record-2-six-kinds/sweeps" / name / "record.db", tmp_path / "old.db")
    SweepDatabase(path).update_metadata()
    SweepDatabase.create(tmp_path / "new.db", SweepDatabase(path).read_metadata())
    assert read_stored_metadata(tmp_path / "new.db") == read_stored_metadata(path)


def read_stored_metadata(path):
    with closing(sqlite3.connect(path)) as connection:
        return {key: json.loads(value) for key, value in connection.execute("SELECT key, value FROM facts")}
