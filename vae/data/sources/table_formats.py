"""Reads a table file of any supported format into a `RawTable`."""

import base64
import csv
import io
import json
import re
import zipfile
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from vae.data.options import DataOptions
from vae.data.size_limits import validate_memory_size
from vae.data.sources.cell_text import normalize_text
from vae.data.sources.csv_file import MAX_LINE_LENGTH, read_csv
from vae.data.sources.raw_table import RawTable, index_columns_by_name, validate_table_size
from vae.errors import InputError
from vae.support.files import temporary_path
from vae.support.formatting import format_names

PARQUET_SUFFIXES = (".parquet", ".pq")
_ROWS_PER_SIZE_CHECK = 100_000


def read_table_file(path: Path, options: DataOptions, is_for_training: bool) -> RawTable:
    """Read `path` with the reader for its suffix. The parameters are those of `read_csv`."""
    return get_table_reader(path)(path, options, is_for_training)


def get_table_reader(path: Path) -> Callable[[Path, DataOptions, bool], RawTable]:
    """Return the reader for the suffix of `path`, which defaults to `read_csv`."""
    return _READERS.get(Path(path.name.lower().removesuffix(".gz")).suffix, read_csv)


def create_raw_table(table: Any, name: object) -> RawTable:
    """Create a `RawTable` from a PyArrow `table`, without any unnamed index that pandas has stored in it."""
    columns = zip(map(normalize_text, table.column_names), table.columns, strict=True)
    data_columns = [(key, _combine_chunks(cells)) for key, cells in columns if not key.startswith("__index_level_")]
    return RawTable(str(name), index_columns_by_name(data_columns, name))


def _combine_chunks(cells: Any) -> Any:
    """Return `cells` as one array. A `string_view` is cast, because few PyArrow functions support it."""
    return (cells.cast(pa.large_string()) if cells.type == pa.string_view() else cells).combine_chunks()


def read_parquet(path: Path) -> Any:
    """Return a PyArrow table with the types that were written. PyArrow restores a dictionary type only for text."""
    try:
        with pq.ParquetFile(path) as file:
            validate_table_size(path, file.metadata.num_rows, len(file.schema_arrow))
            table, serialized_schema = file.read(), (file.metadata.metadata or {}).get(b"ARROW:schema")
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(serialized_schema))) if serialized_schema else ()
        for index, field in enumerate(schema):
            if pa.types.is_dictionary(field.type) and not pa.types.is_dictionary(table[index].type):
                table = table.set_column(index, field, table[index].dictionary_encode().cast(field.type))
        return table
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is corrupt or is not a Parquet file: {error}") from None


def _read_parquet_table(path: Path, options: DataOptions, is_for_training: bool) -> RawTable:
    return create_raw_table(read_parquet(path), path)


def _read_json_lines(path: Path, options: DataOptions, is_for_training: bool) -> RawTable:
    """Parse each line with `json`. PyArrow's reader would drop time zones and convert large integers to floats."""
    records, names, line_number = list[dict[str, Any]](), dict[str, None](), 0
    with io.TextIOWrapper(pa.input_stream(path), options.encoding) as text:
        try:
            while line := text.readline(MAX_LINE_LENGTH):
                line_number += 1
                if line.strip():
                    records.append(record := json.loads(line.removeprefix("\ufeff")))
                    names |= dict.fromkeys(record.keys())
                if line_number % _ROWS_PER_SIZE_CHECK == 0:
                    validate_table_size(path, len(records), len(names))
        except (ValueError, AttributeError, RecursionError, OSError) as error:
            raise InputError(f"{path}: line {line_number:,} must be one JSON object: {error}") from None
    validate_table_size(path, len(records), len(names))
    columns = {name: _create_arrow_array([record.get(name) for record in records]) for name in names}
    return create_raw_table(pa.table(columns), path)


def _create_arrow_array(values: list[Any]) -> Any:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError, UnicodeError):  # mixed types, or half of a surrogate pair
        return pa.array([value if value is None else str(value).encode(errors="replace").decode() for value in values])


def _read_workbook(path: Path, options: DataOptions, is_for_training: bool) -> RawTable:
    """Convert one worksheet to CSV, so that `read_csv` infers its title lines and header."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        _validate_workbook_size(path)
        with CalamineWorkbook.from_path(path) as workbook:
            worksheets = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in workbook.sheet_names
            }
    except (CalamineError, zipfile.BadZipFile, OSError) as error:
        raise InputError(f"{path} is corrupt or is not an .xlsx workbook: {error}") from None
    names = [name for name, worksheet in worksheets.items() if worksheet.height and options.key in (None, name)]
    if len(names) != 1:
        raise InputError(
            f"{path} has the worksheets {format_names(worksheets, 10)}; set data.key to the one with the table"
        )
    with temporary_path("worksheet.csv") as file:
        with file.open("w", encoding="utf-8", newline="") as text:
            csv.writer(text).writerows(map(_format_cell, row) for row in worksheets[names[0]].to_python(False))
        text_options = options.model_copy(update={"delimiter": ",", "encoding": "utf-8"})
        return read_csv(file, text_options, is_for_training, workbook_path=path)


def _validate_workbook_size(path: Path) -> None:
    """Check the size in advance: Calamine allocates every cell up to the last used one, and aborts if that fails."""
    with zipfile.ZipFile(path) as archive:
        validate_memory_size(f"{path}, decompressed,", sum(member.file_size for member in archive.infolist()))
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
            with archive.open(name) as member:
                last_cell = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', member.read(4096))
            if last_cell:
                column_count = sum((letter - 64) * 26**power for power, letter in enumerate(reversed(last_cell[1])))
                validate_table_size(path, int(last_cell[2]), column_count)


def _format_cell(value: object) -> str:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, datetime):
        return value.isoformat(" ")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


_READERS = dict.fromkeys(PARQUET_SUFFIXES, _read_parquet_table) | {".jsonl": _read_json_lines, ".xlsx": _read_workbook}
