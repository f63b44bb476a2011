"""Detects and reads a table with one row per feature and one column per item, as in gene expression files."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vae.data.counts.reader import is_likely_counts
from vae.data.loading.arrays import read_arrays
from vae.data.modality import TABLE
from vae.data.options import is_annotation_file
from vae.data.raw import RawArray, RawDataset
from vae.data.request import ReadRequest
from vae.errors import InputError
from vae.support.formatting import format_names

_FEATURE_NAME_PATTERN = re.compile(r"ENS[A-Z]*[GT]\d|(gene|feature|transcript)(s|id|name)?(?![a-z])", re.I)
_ITEM_NAME_PATTERN = re.compile(r".*[ACGT]{12}|(?i:(.*[_ ])?(cell|barcode|sample|spot|doc|document|id)s?(?![a-z]))")
_MIN_ITEM_COUNT, _MIN_COUNT_MATRIX_WIDTH, _HEAD_ROW_COUNT = 10, 200, 1000


def read_transposed_or_reject_ambiguous(
    name: str, columns: Mapping[str, Any], request: ReadRequest
) -> RawDataset | None:
    """Read each numeric column as an item, if `data.shape` or the trained model's features imply that.

    Args:
        name: The table's name in messages.
        columns: Arrow arrays by column name. The first holds the row names.
        request: How to read them.

    Returns:
        The dataset, or None if the rows are the items.

    Raises:
        InputError: If either axis could be the item axis.
    """
    options, schema = request.options, request.schema
    has_row_labels = options.batch or (options.labels and not is_annotation_file(options.labels))
    is_table = request.modality_name == TABLE.name
    if is_table or has_row_labels or options.key or len(columns) < 2:
        return None
    (header, first_column), *other_columns = columns.items()
    if pa.types.is_nested(first_column.type) or first_column.null_count or not len(first_column):
        return None
    if _parse_numbers(first_column[:_HEAD_ROW_COUNT]) is not None and not _FEATURE_NAME_PATTERN.match(header):
        return None
    row_names = _make_names_unique([str(cell).strip() for cell in first_column.to_pylist()])
    trained_features = set(request.trained_preprocessing.features if request.trained_preprocessing else ())
    are_rows_trained_features = trained_features <= set(row_names) and bool(trained_features - columns.keys())
    if schema and not are_rows_trained_features:
        return None
    column_heads = {
        column_name: head
        for column_name, cells in other_columns
        if options.columns.get(column_name) != "ignore"
        and (head := _parse_numbers(cells[:_HEAD_ROW_COUNT])) is not None
    }
    if not column_heads:
        return None
    shape_matches_only_rows = options.shape and math.prod(options.shape) == len(row_names) != len(column_heads)
    if schema or shape_matches_only_rows:
        values = np.stack([_parse_item(columns[item_name], f"{item_name} in {name}") for item_name in column_heads])
        return read_arrays(
            {"train": RawArray(name, values, feature_names=row_names, item_names=list(column_heads))}, request
        )
    has_mostly_unique_row_names = 2 * pc.count_distinct(first_column.cast(pa.string())).as_py() > len(row_names)
    if (
        not options.shape
        and has_mostly_unique_row_names
        and _may_be_transposed(header, row_names, column_heads, options.kind)
    ):
        raise InputError(
            f"{name} may have a row for each feature ({format_names(row_names, 2)}) and a column for each item "
            f"({format_names(column_heads, 2)}). Set data.shape=[{len(row_names)}] if each column is an item, "
            f"data.shape=[{len(column_heads)}] if each row is, or data.kind=table"
        )
    return None


def _may_be_transposed(
    header: str, row_names: tuple[str, ...], column_heads: dict[str, NDArray[np.float64]], modality_name: str
) -> bool:
    if len(column_heads) < _MIN_ITEM_COUNT:
        return False
    if _FEATURE_NAME_PATTERN.match(header) or all(map(_FEATURE_NAME_PATTERN.match, row_names)):
        return True
    if (
        _ITEM_NAME_PATTERN.match(header)
        or all(map(_ITEM_NAME_PATTERN.match, row_names))
        or all(map(_FEATURE_NAME_PATTERN.match, column_heads))
    ):
        return False
    is_wide = modality_name == "auto" and len(column_heads) >= _MIN_COUNT_MATRIX_WIDTH
    return modality_name == "counts" or (is_wide and is_likely_counts(np.stack(list(column_heads.values()), axis=1)))


def _parse_numbers(cells: Any) -> NDArray[np.float64] | None:
    is_text = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
    try:
        numbers = (pc.utf8_trim_whitespace(cells) if is_text else cells).cast(pa.float64(), safe=False)
    except pa.ArrowException:
        return None
    return np.asarray(numbers.to_numpy(zero_copy_only=False))


def _parse_item(cells: Any, description: str) -> NDArray[np.float64]:
    if (numbers := _parse_numbers(cells)) is None:
        raise InputError(f"{description} has non-numeric cells")
    return numbers


def _make_names_unique(names: Sequence[str]) -> tuple[str, ...]:
    """Number repeated names as AnnData does: A, A-1, A-2. A number is skipped if it gives another of `names`."""
    original_names, next_number = set(names), Counter[str]()
    unique_names = []
    for name in names:
        while next_number[name] and f"{name}-{next_number[name]}" in original_names:
            next_number[name] += 1
        unique_names.append(f"{name}-{next_number[name]}" if next_number[name] else name)
        next_number[name] += 1
    return tuple(unique_names)
