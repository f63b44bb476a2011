"""Output of flat items as a DataFrame, a CSV file or a Parquet file, in the training table's types and formats."""

import csv
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from vae.data.schema import DataSchema
from vae.data.sources.cell_text import escape_formula
from vae.data.tabular.arrow_types import get_arrow_type, to_arrow
from vae.data.tabular.column import Column
from vae.data.tabular.transform import TabularTransform
from vae.data.transform import FeatureTransform, Rows
from vae.support.files import atomic_write


def to_dataframe(items: Rows, schema: DataSchema) -> pd.DataFrame:
    """Convert `items` of shape (N, F) to a DataFrame with the training table's column names and dtypes."""
    columns = _get_columns(schema.transform)
    values_by_name = schema.transform.to_columns(items, schema.preprocessing.features)
    return pd.DataFrame({name: to_series(values, columns.get(name)) for name, values in values_by_name.items()})


def write_rows(chunks: Iterable[Rows], schema: DataSchema, path: Path) -> None:
    """Write `chunks` of items to a Parquet, TSV or CSV file, according to the suffix of `path`."""
    columns = _get_columns(schema.transform)
    if path.suffix.lower() == ".parquet":
        _write_parquet((to_dataframe(chunk, schema) for chunk in chunks), columns, path)
    else:
        tables = (schema.transform.to_columns(chunk, schema.preprocessing.features) for chunk in chunks)
        text_chunks = (
            {name: format_cells(values, columns.get(name)) for name, values in table.items()} for table in tables
        )
        _write_csv(text_chunks, schema.preprocessing.has_header, path)


def _write_parquet(frames: Iterator[pd.DataFrame], columns: Mapping[str, Column], path: Path) -> None:
    """Write via DataFrames, so that the file has the metadata from which pandas restores nullable integers."""
    import pyarrow.parquet as pq

    first_frame = next(frames)
    arrow_schema = pa.schema({name: get_arrow_type(column) for name, column in columns.items()}) if columns else None
    table = pa.Table.from_pandas(first_frame, arrow_schema, preserve_index=False)
    with atomic_write(path) as scratch_path, pq.ParquetWriter(scratch_path, table.schema) as writer:
        writer.write_table(table)
        for frame in frames:
            writer.write_table(pa.Table.from_pandas(frame, table.schema, preserve_index=False))


def _write_csv(chunks: Iterator[Mapping[str, list[str]]], has_header: bool, path: Path) -> None:
    with atomic_write(path) as scratch_path, scratch_path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
        for chunk_index, columns in enumerate(chunks):
            if has_header and chunk_index == 0:
                writer.writerow(map(escape_formula, columns))
            writer.writerows(zip(*columns.values(), strict=True))


def _get_columns(transform: FeatureTransform) -> dict[str, Column]:
    return {column.name: column for column in transform.columns} if isinstance(transform, TabularTransform) else {}


def to_series(values: Rows, column: Column | None, arrow_type: Any = None) -> pd.Series:
    """Convert a column's output `values` to a Series, whose dtype is the same for every chunk.

    Args:
        values: Floats with NaN, or strings with None.
        column: The table column, or None for another modality.
        arrow_type: A type that overrides the column's.
    """
    if column is None:
        return pd.Series(values, dtype="str" if values.dtype == object else None)
    cells = to_arrow(values, column, arrow_type or get_arrow_type(column))
    if column.can_be_missing and (pa.types.is_integer(cells.type) or pa.types.is_boolean(cells.type)):
        nullable_type = pd.array(cells[:0].to_numpy(zero_copy_only=False)).dtype
        return cells.to_pandas(types_mapper=lambda _: nullable_type)
    return cells.to_pandas()


def format_cells(values: Rows, column: Column | None) -> list[str]:
    """Format a column's output `values` as CSV cells. `column` is None for a modality other than tables."""
    missing_marker = column.missing_marker if column else ""
    if values.dtype == object:
        return [missing_marker if string is None else _escape_unless_numeric(string) for string in values.tolist()]
    if column and column.type == "date":
        return list(_format_dates(values, column).fillna(missing_marker))
    if column and column.is_time_of_day:
        times = to_arrow(values, column, get_arrow_type(column))
        return list(times.cast(pa.string()).fill_null(missing_marker).to_pylist())
    if column and column.decimals is not None:
        format_spec = f".{column.decimals}f"
    else:  # the significant digits of the source's type
        format_spec = ".9g" if column is None else ".7g" if column.arrow_type in ("float", "halffloat") else ".15g"
    numbers = np.asarray(values, float).tolist()
    return [missing_marker if math.isnan(number) else format(number, format_spec) for number in numbers]


def _format_dates(seconds: Rows, column: Column) -> pd.Series:
    strings = to_series(seconds, column, pa.timestamp("us", column.timezone)).dt.strftime(column.date_format)
    return strings.str.replace(r"(\.\d{3})000", r"\1", regex=True) if column.decimals == 3 else strings


def _escape_unless_numeric(string: str) -> str:
    """Escape a string that a spreadsheet would run as a formula. A signed number is harmless."""
    return string if re.fullmatch(r"[-+][\d.,]*([eE][-+]?\d+)?%?", string) else str(escape_formula(string))
