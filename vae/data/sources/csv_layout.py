"""Infers a CSV file's delimiter, title lines and header from its first lines."""

import csv
import re
from collections import Counter
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from vae.data.sources.cell_text import MISSING_NUMBER_MARKERS, normalize_text

_DELIMITERS = ",;\t|"
_NUMBER_OR_DATE_PATTERN = re.compile(r"[-+\N{MINUS SIGN}($€£]*\.?\d[-+\d.,:/'eETZ%$€£) ]*|[-+]?inf")


class CsvSample(NamedTuple):
    """The parsed first lines of a CSV file.

    Attributes:
        delimiter: The field delimiter.
        rows: The non-empty rows, starting with the table's first row.
        skip_rows: The number of lines above the table.
    """

    delimiter: str
    rows: list[list[str]]

    skip_rows: int

    @property
    def column_count(self) -> int:
        """The number of fields in the first row."""
        return len(self.rows[0]) if self.rows else 0


def parse_sample(lines: list[str], delimiter: str | None, skip_rows: int | None) -> CsvSample:
    """Parse `lines`, and infer `delimiter` and `skip_rows` if they are None.

    Raises:
        csv.Error: If the layout is ambiguous or the header is too short.
    """
    sample = _split_rows(lines, delimiter, skip_rows) if delimiter else _infer_delimiter(lines, skip_rows)
    rows = sample.rows
    if (
        len(rows) > 1
        and sample.column_count == _get_most_common_width(rows) - 1 > 1
        and is_header_row(["", *rows[0]], rows[1:])
    ):
        raise csv.Error(
            "its header has one field fewer than its rows, as when R writes row names; name the first column"
        )
    has_inferred_title = not delimiter and skip_rows is None and sample.skip_rows
    if has_inferred_title and all(re.fullmatch(r"-?[\d.]+,\d+", sample.delimiter.join(row)) for row in rows):
        raise csv.Error(
            "it may be one column with decimal commas, or two columns below a title; set data.delimiter=';' or ','"
        )
    return sample


def _infer_delimiter(lines: list[str], skip_rows: int | None) -> CsvSample:
    """Parse `lines` with the delimiter that splits the most lines into the same number of fields, at least two."""
    samples = []
    for delimiter in (delimiter for delimiter in _DELIMITERS if any(delimiter in line for line in lines)):
        with suppress(csv.Error):  # with the wrong delimiter, a long line exceeds the field size limit
            samples.append(_split_rows(lines, delimiter, skip_rows))
    widths = [_get_most_common_width(sample.rows) for sample in samples]
    row_counts = [
        sum(len(row) == width > 1 for row in sample.rows) for sample, width in zip(samples, widths, strict=True)
    ]
    if not any(row_counts):
        return _split_rows(lines, ",", skip_rows)
    best_samples = [sample for sample, count in zip(samples, row_counts, strict=True) if count == max(row_counts)]
    if len(best_samples) == 2 and best_samples[0].delimiter == ",":
        cells = (cell for row in best_samples[1].rows for cell in row if "," in cell)
        if all(map(_NUMBER_OR_DATE_PATTERN.fullmatch, cells)):  # they are decimal commas
            return best_samples[1]
    if len(best_samples) > 1:
        choices = " or ".join(repr(sample.delimiter) for sample in best_samples)
        raise csv.Error(f"its delimiter may be {choices}; set data.delimiter")
    return best_samples[0]


def _get_most_common_width(rows: list[list[str]]) -> int:
    return Counter(map(len, reversed(rows))).most_common(1)[0][0] if rows else 0


def _split_rows(lines: list[str], delimiter: str, skip_rows: int | None) -> CsvSample:
    reader, rows, line_numbers = csv.reader(lines[skip_rows:], delimiter=delimiter), [], []
    line_number = 0
    for row in reader:
        if any(cells := list(map(normalize_text, row))):
            rows.append(cells)
            line_numbers.append(line_number)
        line_number = reader.line_num
    first_index = _find_first_row(rows) if rows and skip_rows is None else 0
    # Without a header, an empty row above the first values is a row of the table.
    has_title_or_header = rows and (first_index or is_header_row(rows[0], rows[1:]))
    return CsvSample(
        delimiter, rows[first_index:], (skip_rows or 0) + (line_numbers[first_index] if has_title_or_header else 0)
    )


def _find_first_row(rows: list[list[str]]) -> int:
    """Return the index of the table's first row. The rows before it are a title."""
    width = _get_most_common_width(rows)
    first_index = next(index for index, row in enumerate(rows) if len(row) == width)
    # A spreadsheet pads a title with empty cells. A data row can be mostly empty too, but no header follows it.
    filled_index = next(
        (index for index, row in enumerate(rows) if sum(map(bool, row)) > max(1, width / 2)), first_index
    )
    if filled_index > first_index and is_header_row(rows[filled_index], rows[filled_index + 1 :]):
        first_index = filled_index
    has_ragged_row = any(2 < len(row) != width and not row[0].startswith("#") for row in rows[:first_index])
    return 0 if has_ragged_row else first_index


def has_units_row(rows: list[list[str]]) -> bool:
    """Return whether `rows[0]` has only text above the numeric columns, and has it above at least two of them."""
    first_row, *other_rows = (row for row in rows if len(row) == len(rows[0]))
    cells_above_numbers = [
        cell
        for cell, *cells_below in zip(first_row, *other_rows, strict=True)
        if cell.lower() not in MISSING_NUMBER_MARKERS
        and (values := {value for value in cells_below if value.lower() not in MISSING_NUMBER_MARKERS})
        and all(map(_NUMBER_OR_DATE_PATTERN.fullmatch, values))
    ]
    return len(cells_above_numbers) > 1 and not any(map(_NUMBER_OR_DATE_PATTERN.fullmatch, cells_above_numbers))


def is_header_row(first_row: list[str], other_rows: list[list[str]]) -> bool:
    """Return whether `first_row` is a header for `other_rows`.

    It is if it has text above a numeric column, if it is a numeric series such as wavelengths, or if it has only
    strings that do not recur in their columns.
    """
    other_rows = [row for row in other_rows if len(row) == len(first_row)]
    columns = [
        [row[index] for row in other_rows if row[index].lower() not in MISSING_NUMBER_MARKERS]
        for index in range(len(first_row))
    ]
    is_number = [bool(_NUMBER_OR_DATE_PATTERN.fullmatch(cell)) for cell in first_row]
    for cell, is_numeric, cells in zip(first_row, is_number, columns, strict=True):
        is_text = not is_numeric and cell.lower() not in MISSING_NUMBER_MARKERS
        if is_text and cells and cell not in cells and all(map(_NUMBER_OR_DATE_PATTERN.fullmatch, cells[:20])):
            return True
    is_new = [
        cell not in cells and (not cell or cell.lower() not in MISSING_NUMBER_MARKERS)
        for cell, cells in zip(first_row, columns, strict=True)
    ]
    is_text_column = [bool(cells) and not any(map(_NUMBER_OR_DATE_PATTERN.fullmatch, cells)) for cells in columns]
    if not all(
        cell_is_new or (is_numeric and not is_above_text)
        for cell_is_new, is_numeric, is_above_text in zip(is_new, is_number, is_text_column, strict=True)
    ):
        return False
    if any(
        is_numeric and not is_above_text for is_numeric, is_above_text in zip(is_number, is_text_column, strict=True)
    ):
        return _is_numeric_series(first_row) and not all(map(_is_numeric_series, other_rows[:3]))
    return len(first_row) > 1 or len(set(columns[0])) <= len(columns[0]) / 2


def _is_numeric_series(row: list[str]) -> bool:
    numbers = [float(cell) for cell in row if re.fullmatch(r"-?\d+(\.\d+)?", cell)]
    steps = np.array([later - earlier for earlier, later in pairwise(numbers)])
    if not len(steps):
        return False
    is_evenly_spaced = (steps == steps[0]).all() and steps[0] > 0
    is_index_or_years = (numbers[0] == 0 and steps[0] == 1) or 1800 < numbers[0] < 2100 or len(steps) > 2
    is_long_and_monotonic = len(steps) >= 10 and ((steps > 0).all() or (steps < 0).all())
    return bool((is_evenly_spaced and is_index_or_years) or is_long_and_monotonic)
