"""A table's columns as they are stored, before their types are inferred."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from vae.data.size_limits import validate_memory_size
from vae.errors import InputError

MAX_COLUMNS = 50_000
_BYTES_PER_CELL = 24  # the string, and one float64 each in the parsed column and the encoded row


@dataclass(frozen=True)
class CsvLayout:
    """The format of the text file that a `RawTable` was read from.

    Attributes:
        encoding: The text encoding.
        delimiter: The field delimiter.
        skip_rows: The number of lines above the table.
        field_names: The name of each field of a row, including empty columns that were dropped from the table.
    """

    encoding: str
    delimiter: str
    skip_rows: int
    field_names: tuple[str, ...]


@dataclass(frozen=True)
class RawTable:
    """A table's columns, before their types are inferred.

    Attributes:
        name: The table's name in messages.
        columns: PyArrow arrays by column name.
        has_header: Whether the source names its columns.
        notes: Notes on how the source was read.
        layout: The format of the text file, or None if the source stores a type for each column.
    """

    name: str

    columns: dict[str, Any]

    has_header: bool = True
    notes: list[str] = field(default_factory=list)
    layout: CsvLayout | None = None

    def __len__(self) -> int:
        return max(map(len, self.columns.values()), default=0)


def index_columns_by_name(columns: Sequence[tuple[str, Any]], table_name: object) -> dict[str, Any]:
    """Convert `(name, cells)` pairs to a dict, and raise `InputError` if a name is repeated."""
    if duplicates := [name for name, count in Counter(name for name, _ in columns).items() if count > 1]:
        raise InputError(f"{table_name} has two columns named {duplicates[0]}; column names must be unique")
    return dict(columns)


def validate_table_size(table_name: object, row_count: int, column_count: int) -> None:
    """Raise `InputError` if the table has no columns, has too many, or would not fit in memory."""
    if not 1 <= column_count <= MAX_COLUMNS:
        raise InputError(f"{table_name} has {column_count:,} columns, expected 1 to {MAX_COLUMNS:,}")
    description = f"{table_name}, with {row_count:,} or more rows of {column_count:,} columns,"
    validate_memory_size(description, row_count * column_count * _BYTES_PER_CELL)
