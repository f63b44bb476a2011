"""The table modality's reader, which converts a table of typed columns to a `RawDataset`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vae.data.deduplication import compute_digests
from vae.data.label_arrays import to_label_array
from vae.data.modality import TABLE, Modality
from vae.data.preprocessing import PreprocessingConfig
from vae.data.raw import RawArrays, RawDataset, RawSplit, SplitName
from vae.data.request import ReadRequest
from vae.data.size_limits import validate_memory_size
from vae.data.sources.raw_table import RawTable
from vae.data.tabular.arrow_types import are_integer_strings
from vae.data.tabular.column import POOLED_LABEL, UNKNOWN_CATEGORY, Column
from vae.data.tabular.parsing import ColumnParser, FloatArray
from vae.data.tabular.transform import TabularTransform
from vae.data.tabular.type_inference import ColumnTypeInferrer
from vae.errors import InputError
from vae.support.formatting import format_names

ParsedColumns = dict[str, tuple[Column, FloatArray] | str]  # the results of `ColumnTypeInferrer.infer_column`, by name
_MAX_LISTED_NAMES = 40
_SMALL_TABLE_ROW_COUNT = 30
_BYTES_PER_VALUE = 16  # a float64, with one temporary copy
_MAX_IGNORED_DUPLICATE_FRACTION = 0.25  # so few equal rows barely change a score, whichever split they are in
_MIN_DUPLICATE_PROBABILITY = 0.01  # that a row equals another, if the columns were independent


def read_training_table(inferrer: ColumnTypeInferrer, parsed_columns: ParsedColumns) -> RawDataset:
    """Create a data set with an unfitted transform from the columns that are not excluded.

    Raises:
        InputError: If no column remains other than the label.
    """
    included = [parsed for parsed in parsed_columns.values() if not isinstance(parsed, str)]
    notes = [*inferrer.table.notes, *iter_column_type_notes(parsed_columns)]
    if all(column.is_label for column, _ in included):
        hint = "; set data.delimiter to the column separator" if len(parsed_columns) == 1 else ""
        raise InputError(f"{inferrer.table.name} has no column to train on: {'; '.join(notes)}{hint}")
    columns, raw_columns = zip(*included, strict=True)
    if missing_count := sum(int(np.isnan(raw).sum()) for raw in raw_columns):
        cell_count = len(raw_columns) * len(raw_columns[0])
        notes.append(f"{missing_count / cell_count:.2%} of the cells are missing (data.missing)")
    notes += ["numbers have a decimal comma (data.decimal)"] if inferrer.decimal == "comma" else []
    preprocessing = PreprocessingConfig(
        has_header=inferrer.table.has_header, decimal=inferrer.decimal, missing=inferrer.options.missing
    )
    labels = find_labels(parsed_columns, inferrer.table)
    splits: dict[SplitName, RawSplit] = {"train": _create_split(raw_columns, labels)}
    transform = TabularTransform(columns=columns, min_count=inferrer.options.min_category_count)
    is_ambiguous = _may_have_chance_duplicates(raw_columns)
    return RawDataset(splits, TABLE, transform, preprocessing, notes, may_have_chance_duplicates=is_ambiguous)


def read_inference_table(table: RawTable, request: ReadRequest) -> RawDataset:
    """Read `table` with the columns of `request.schema`. They may be in any order, and other columns are ignored."""
    transform = request.schema.transform if request.schema else None
    assert isinstance(transform, TabularTransform)
    inferrer = create_inferrer_for_model(table, transform, request)
    raw_columns = read_raw_columns(inferrer, transform)
    notes, labels = [], None
    for column, raw in zip(transform.columns, raw_columns, strict=True):
        if column.is_label:
            labels = None if np.isnan(raw).any() else decode_labels(column, raw, table)
        elif not column.is_ordered and (unknown_count := int((raw == UNKNOWN_CATEGORY).sum())):
            strings = inferrer.parsers[column.name].count_strings()
            examples = format_names(string for string in strings if string not in column.categories)
            reason = "rare or never seen" if column.has_pooled_level else "never seen"
            notes.append(
                f"{column.name} has a category that was {reason} in training in {unknown_count:,} of the rows: "
                f"{examples}"
            )
    return RawDataset({"train": _create_split(raw_columns, labels)}, TABLE, transform, PreprocessingConfig(), notes)


def read_raw_columns(inferrer: ColumnTypeInferrer, transform: TabularTransform) -> list[FloatArray]:
    """Return the raw values of each column of `transform`. A label column that the table lacks is all NaN."""
    all_missing = np.full(len(inferrer.table), np.nan)
    return [
        inferrer.parse_column(column) if column.name in inferrer.parsers else all_missing
        for column in transform.columns
    ]


def create_inferrer_for_model(table: RawTable, transform: TabularTransform, request: ReadRequest) -> ColumnTypeInferrer:
    """Create an inferrer that parses the columns of `transform` in `table` as the training table was parsed.

    Raises:
        InputError: If `table` is empty, lacks a column other than the label, or has an ambiguous `NA`.
    """
    names = [column.name for column in transform.columns]
    required_names = [column.name for column in transform.columns if not column.is_label]
    if absent_names := [name for name in required_names if name not in table.columns]:
        if all(re.fullmatch(r"column \d+", name) for name in names):
            hint = "the training table had no header (data.header)"
        else:
            hint = f"it has {format_names(table.columns)}"
        raise InputError(
            f"{table.name} lacks {len(absent_names):,} of the model's columns: {format_names(absent_names)}; {hint}"
        )
    if not len(table):
        raise InputError(f"{table.name} has no rows")
    table = replace(table, columns={name: table.columns[name] for name in names if name in table.columns})
    explicit_types = {name: type_name for name, type_name in request.options.columns.items() if name in table.columns}
    categorical = [column for column in transform.columns if not column.is_ordered and column.name in table.columns]
    preprocessing = request.trained_preprocessing or PreprocessingConfig()
    overrides = {
        "columns": explicit_types | {column.name: "category" for column in categorical},
        "missing": (*preprocessing.missing, *request.options.missing),
    }
    inferrer = ColumnTypeInferrer(table, request.options.model_copy(update=overrides), preprocessing.decimal)
    for column in categorical:
        _resolve_na_code(inferrer.parsers[column.name], column, has_explicit_type=column.name in explicit_types)
    return inferrer


def _resolve_na_code(parser: ColumnParser, column: Column, has_explicit_type: bool) -> None:
    """Decide whether `NA` is a category or a missing value from the trained `column`, not from the input's rows."""
    parser.has_na_code = any(re.fullmatch("[A-Z]{2}", category) for category in column.categories)
    is_unambiguous = "NA" in column.categories or column.has_pooled_level or has_explicit_type
    if parser.has_na_code and not is_unambiguous and "NA" in parser.count_strings():
        raise parser.create_error(
            "NA may be a missing value or a category that was never seen in training; "
            f"set data.missing=[NA], or data.columns={{{column.name}: category}}"
        )


def read_arrays_as_table(arrays: RawArrays, modality: Modality, request: ReadRequest) -> RawDataset:
    """Read `arrays` of shape (N, F) as a table, and infer each column's type. See `Modality.reader`."""
    first_array = next(iter(arrays.values()))
    value_count = sum(array.values.size for array in arrays.values())
    validate_memory_size(f"{first_array.name} as a table", value_count * _BYTES_PER_VALUE)
    matrix = np.concatenate([np.asarray(array.values) for array in arrays.values()])
    names = first_array.feature_names or [f"column {index + 1}" for index in range(matrix.shape[1])]
    columns = dict(zip(names, map(pa.array, matrix.T), strict=True))
    table = RawTable(first_array.name, columns, has_header=bool(first_array.feature_names))
    if request.schema:
        dataset = read_inference_table(table, request)
    else:
        inferrer = ColumnTypeInferrer(table, request.options)
        dataset = read_training_table(inferrer, {name: inferrer.infer_column(name) for name in names})
    split_indices = np.split(np.arange(len(matrix)), np.cumsum([len(array.values) for array in arrays.values()]))
    all_rows = dataset.splits["train"]
    splits = {
        name: replace(
            all_rows.select_rows(indices), labels=array.labels, factors=array.factors, item_names=array.item_names
        )
        for (name, array), indices in zip(arrays.items(), split_indices, strict=False)
    }
    return replace(dataset, splits=splits)


def iter_column_type_notes(parsed_columns: ParsedColumns) -> Iterator[str]:
    """Yield a note that lists the columns of each type, and then one for each reason that excluded columns."""
    names_by_heading = defaultdict(list)
    for name, parsed in parsed_columns.items():
        if isinstance(parsed, str):
            names_by_heading[f"excluded ({parsed})"].append(name)
        else:
            column, _ = parsed
            suffix = f" ({len(column.categories):,})" if column.type == "category" else ""
            names_by_heading["label" if column.is_label else column.type].append(name + suffix)
    for heading, names in sorted(names_by_heading.items(), key=lambda group: group[0].startswith("excluded")):
        count_text = f" ({len(names):,})" if len(names) > _MAX_LISTED_NAMES else ""
        yield f"{heading}{count_text}: {format_names(names, 3 if count_text else _MAX_LISTED_NAMES)}"
    yield "set data.columns to override a column's type"


def find_labels(parsed_columns: ParsedColumns, table: RawTable) -> NDArray[Any] | None:
    """Return each row's label, or None if there is no label column."""
    included = (parsed for parsed in parsed_columns.values() if not isinstance(parsed, str))
    return next((decode_labels(column, raw, table) for column, raw in included if column.is_label), None)


def decode_labels(column: Column, raw: FloatArray, table: RawTable) -> NDArray[Any]:
    """Convert the category indices in `raw` to labels: integers if all categories are, and otherwise strings.

    Raises:
        InputError: If a value is missing.
    """
    if (is_missing := np.isnan(raw)).any():
        raise InputError(
            f"{table.name}: {column.name} is missing in row {is_missing.argmax() + 1:,}; every row needs a value"
        )
    labels = to_label_array([*column.categories, POOLED_LABEL])
    is_numeric = are_integer_strings(column.categories) and UNKNOWN_CATEGORY not in raw
    return np.asarray((labels[:-1].astype(np.int64) if is_numeric else labels)[raw.astype(int)])


def _create_split(raw_columns: Sequence[FloatArray], labels: NDArray[Any] | None) -> RawSplit:
    matrix = np.stack(raw_columns, axis=1)
    matrix[np.isnan(matrix)] = np.nan  # one bit pattern, so that equal rows get equal digests
    return RawSplit(len(matrix), lambda indices: matrix[np.asarray(indices)], labels)


def _may_have_chance_duplicates(raw_columns: Sequence[FloatArray]) -> bool:
    """Return whether many rows are equal, and independent samples would plausibly be equal too.

    The probability is estimated from the distinct rows alone, since true duplicates would inflate it.
    """
    matrix = np.nan_to_num(np.stack(raw_columns, axis=1), nan=np.inf)
    distinct_rows = matrix[np.unique(compute_digests(matrix), return_index=True)[1]]
    if len(distinct_rows) >= (1 - _MAX_IGNORED_DUPLICATE_FRACTION) * len(matrix):
        return False
    probability = float(len(matrix))
    for values in distinct_rows.T:
        counts = np.unique(values, return_counts=True)[1]
        probability *= float(counts @ (counts - 1)) / len(values) ** 2
    is_small = len(distinct_rows) <= _SMALL_TABLE_ROW_COUNT or len(raw_columns) == 1
    return probability >= _MIN_DUPLICATE_PROBABILITY or is_small
