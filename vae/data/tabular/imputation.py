"""Writing imputed values into a user's table, in the type or the text format of each of its columns."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from vae.data.sources.cell_text import normalize_text
from vae.data.sources.csv_file import read_csv
from vae.data.sources.table_formats import PARQUET_SUFFIXES, get_table_reader, read_parquet
from vae.data.tabular.arrow_types import encode_dictionary, get_arrow_type, is_string_type, to_arrow
from vae.data.tabular.column import UNKNOWN_CATEGORY, Column
from vae.data.tabular.csv_editing import replace_cells
from vae.data.tabular.date_formats import infer_output_date_format
from vae.data.tabular.type_inference import ColumnTypeInferrer
from vae.data.tabular.writer import format_cells
from vae.data.transform import Rows
from vae.errors import InputError
from vae.support.files import atomic_write


class ImputedColumn(NamedTuple):
    """The imputed values of one column."""

    column: Column
    row_indices: Rows
    """The rows in which the column is missing."""
    values: Rows
    """The value for each of those rows, as `Column.to_output_values` returns it."""


def get_imputation_writer(
    source_path: Path, output_path: Path
) -> Callable[[Path, ColumnTypeInferrer, list[ImputedColumn], Path], None]:
    """Return the function that copies `source_path` to `output_path` with its missing cells imputed.

    Raises:
        InputError: If the source is not a CSV, TSV or Parquet file, or the output's format differs from it.
    """
    is_parquet = source_path.suffix.lower() in PARQUET_SUFFIXES
    if not is_parquet and get_table_reader(source_path) is not read_csv:
        raise InputError(f"imputation requires a CSV, TSV or Parquet file; save {source_path.name} as one of those")
    if is_parquet != (output_path.suffix.lower() == ".parquet"):
        expected_suffix = ".parquet" if is_parquet else ".csv or .tsv"
        raise InputError(f"{output_path} must be a {expected_suffix} file, to match {source_path.name}")
    return _write_imputed_parquet if is_parquet else _write_imputed_csv


def _write_imputed_csv(
    source_path: Path, inferrer: ColumnTypeInferrer, imputed_columns: list[ImputedColumn], output_path: Path
) -> None:
    replacements: defaultdict[int, dict[str, str]] = defaultdict(dict)
    for imputed in imputed_columns:
        cells = _format_in_source_style(imputed, inferrer)
        for row_index, cell in zip(imputed.row_indices.tolist(), cells, strict=True):
            replacements[row_index][imputed.column.name] = cell
    replace_cells(source_path, inferrer.table, replacements, output_path)


def _write_imputed_parquet(
    source_path: Path, inferrer: ColumnTypeInferrer, imputed_columns: list[ImputedColumn], output_path: Path
) -> None:
    table = read_parquet(source_path)
    column_indices = {normalize_text(name): index for index, name in enumerate(table.column_names)}
    for imputed in imputed_columns:
        index, new_cells = column_indices[imputed.column.name], _convert_to_source_type(imputed, inferrer)
        original, take_indices = table[index].combine_chunks(), np.arange(len(table))
        is_empty = original.null_count == len(original)
        old_cells = pa.nulls(len(original), new_cells.type) if is_empty else original.cast(new_cells.type)
        take_indices[imputed.row_indices] = len(table) + np.arange(len(imputed.row_indices))
        cells = pa.concat_arrays([old_cells, new_cells]).take(take_indices)
        if original.type == pa.string_view():
            cells = cells.cast(original.type)
        elif pa.types.is_dictionary(original.type) and original.type.value_type == cells.type:
            cells = encode_dictionary(cells, original.dictionary, original.type)
        table = table.set_column(index, table.field(index).with_type(cells.type), cells)
    with atomic_write(output_path) as scratch_path:
        pq.write_table(table, scratch_path)


def create_imputed_dataframe(
    frame: pd.DataFrame, inferrer: ColumnTypeInferrer, imputed_columns: list[ImputedColumn]
) -> pd.DataFrame:
    """Return a copy of `frame` that contains the imputed values. A column keeps its dtype, unless it was empty."""
    result = frame.copy()
    column_indices = {normalize_text(str(name)): index for index, name in enumerate(frame.columns)}
    for imputed in imputed_columns:
        index = column_indices[imputed.column.name]
        original = frame.iloc[:, index]
        cells, new_cells = original.to_numpy(object, copy=True), _convert_to_source_type(imputed, inferrer).to_pandas()
        is_categorical = isinstance(original.dtype, pd.CategoricalDtype)
        # Periods and intervals are read as text, so each category is mapped back to the column's original object.
        objects_by_text = {}
        if not imputed.column.is_ordered:
            distinct_values = original.cat.categories if is_categorical else original.dropna().unique()
            objects_by_text = {normalize_text(str(value)): value for value in distinct_values}
        cells[imputed.row_indices] = [
            objects_by_text.get(value, cell) for value, cell in zip(imputed.values, new_cells, strict=True)
        ]
        series = pd.Series(cells, original.index, object)
        if is_categorical:
            new_categories = [value for value in series.unique() if value not in original.cat.categories]
            series = series.astype(original.cat.add_categories(new_categories).dtype)
        else:
            series = series.infer_objects() if original.isna().all() else series.astype(original.dtype)
        result.isetitem(index, series)
    return result


def _convert_to_source_type(imputed: ImputedColumn, inferrer: ColumnTypeInferrer) -> Any:
    """Return an Arrow array of the table column's value type. An empty column may fall back to the model's type."""
    parser = inferrer.parsers[imputed.column.name]
    is_empty = parser.cells.null_count == len(parser.cells)  # then its type is only a default of pandas
    for candidate_type in [parser.cells.type, *[get_arrow_type(imputed.column)] * is_empty]:
        arrow_type = getattr(candidate_type, "value_type", candidate_type)
        if is_string_type(arrow_type) and imputed.column.is_ordered:
            return pa.array(_format_in_source_style(imputed, inferrer), arrow_type)
        with suppress(pa.ArrowException):
            return to_arrow(imputed.values, imputed.column, arrow_type)
    raise parser.create_error(
        f"its type, {parser.cells.type}, cannot hold the imputed values, such as {imputed.values[0]}"
    )


def _format_in_source_style(imputed: ImputedColumn, inferrer: ColumnTypeInferrer) -> list[str]:
    """Format the values with the category spellings, date format, units and decimal separator of the other cells."""
    column, parser = imputed.column, inferrer.parsers[imputed.column.name]
    if not column.is_ordered:
        indices = inferrer.match_categories(column)
        spellings = {
            column.categories[int(index)]: string for string, index in indices.items() if index != UNKNOWN_CATEGORY
        }
        spellings = {} if parser.has_match("^'") else spellings  # parsing strips the apostrophe that escapes a formula
        pairs = zip(imputed.values, format_cells(imputed.values, column), strict=True)
        return [spellings.get(category, escaped_cell) for category, escaped_cell in pairs]
    if column.type == "date":
        if not np.isnan(seconds := inferrer.parse_column(column)).all():
            seconds = np.append(seconds[~np.isnan(seconds)], imputed.values)
            date_format = infer_output_date_format(parser, inferrer.resolve_column_date_format(column), seconds)
            column = column.model_copy(update={"date_format": date_format})
        return format_cells(imputed.values, column)
    prefix, suffix = parser.get_unit_affixes() if parser.native_numbers is None else ("", "")
    separator = "," if inferrer.decimal == "comma" else "."
    cells = (cell.replace(".", separator) for cell in format_cells(imputed.values, column))
    return [f"{'-' * cell.startswith('-')}{prefix}{cell.removeprefix('-')}{suffix}" for cell in cells]
