"""Reads a CSV file into a table of strings."""

import csv
import io
import re
from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from vae.data.options import DataOptions
from vae.data.sources.csv_layout import CsvSample, has_units_row, is_header_row, parse_sample
from vae.data.sources.raw_table import CsvLayout, RawTable, index_columns_by_name, validate_table_size
from vae.errors import InputError
from vae.support.formatting import format_names

MAX_LINE_LENGTH = 4_000_000
_MAX_SAMPLE_LINES, _MAX_SAMPLE_CHARACTERS, _MIN_SAMPLE_LINES = 300, 300_000, 4
_BLOCK_BYTES = 16 << 20
_CONTENT_PATTERN = re.compile(r'[^\s,;|"=_\x1a-]')  # a line with no match is blank or a horizontal rule
_SUMMARY_LABEL_PATTERN = re.compile(r"(?i)(grand |sub)?totals?:?|sum|mean|average")
_ENCODING_HINT = "save it as CSV in UTF-8, or set data.encoding, such as cp1252 or utf-16"


def read_csv(
    path: Path, options: DataOptions | None = None, is_for_training: bool = True, workbook_path: Path | None = None
) -> RawTable:
    """Read a delimited text file, without its title lines.

    Args:
        path: The file, which may be compressed.
        options: The delimiter, header, encoding and lines to skip. Those that are `auto` are inferred.
        is_for_training: Whether to drop empty rows and unnamed empty columns, and to reject a summary row.
        workbook_path: The workbook that `path` was converted from, if any. Messages name it in place of `path`.

    Returns:
        The table. All of its columns are strings.

    Raises:
        InputError: If the file cannot be decoded or parsed, is too large, or has an ambiguous layout.
    """
    options, name = options or DataOptions(), str(workbook_path or path)
    delimiter = None if options.delimiter == "auto" else options.delimiter
    skip_rows = None if options.skip_rows == "auto" else options.skip_rows
    try:
        lines = _read_first_lines(path, options.encoding, skip_rows or 0)
        is_tab_separated = ".tsv" in path.name.lower() and "\t" in "".join(lines[-2:])
        sample = parse_sample(lines, delimiter or ("\t" if is_tab_separated else None), skip_rows)
        validate_table_size(name, len(sample.rows), sample.column_count)
        table = _read_fields(path, name, sample, options.encoding)
    except (UnicodeError, OSError, pa.ArrowInvalid, csv.Error) as error:
        is_undecodable = isinstance(error, UnicodeError) or "utf" in str(error).lower()
        cause = f"it is not valid {options.encoding} text; {_ENCODING_HINT}" if is_undecodable else str(error)
        raise InputError(f"cannot read {name}: {cause.splitlines()[0][:300]}") from None
    first_row, *other_rows = sample.rows
    unmarked_rows = [["?" if cell in options.missing else cell for cell in row] for row in sample.rows]
    has_header = (
        is_header_row(unmarked_rows[0], unmarked_rows[1:]) if options.header == "auto" else bool(options.header)
    )
    if has_header and other_rows and has_units_row(unmarked_rows[1:]):
        raise InputError(
            f"{name}: the row below the header ({format_names(other_rows[0])}) appears to contain units; remove it"
        )
    table = table.slice(int(np.argmin(_find_empty_rows(table))) + 1 if has_header else 0)
    headers = [header.removeprefix("# ") if has_header else "" for header in first_row]
    field_names = tuple(header or f"column {number}" for number, header in enumerate(headers, start=1))
    columns = [
        (field_name, cells.combine_chunks())
        for header, field_name, cells in zip(headers, field_names, table.columns, strict=True)
        if header or cells.null_count < len(cells) or not is_for_training
    ]
    title_line_count = sum(map(_has_word_characters, lines[: sample.skip_rows]))
    notes = [f"lines skipped above the table: {title_line_count} (data.skip_rows)"] if title_line_count else []
    notes += [] if has_header else ["no header, so the columns are numbered (data.header)"]
    layout = CsvLayout(options.encoding, sample.delimiter, sample.skip_rows, field_names)
    raw_table = RawTable(name, index_columns_by_name(columns, name), has_header, notes, layout)
    if not workbook_path:
        _validate_quotes(path, raw_table, layout)
    if not is_for_training:
        return raw_table
    if (is_empty := _find_empty_rows(table)).any():
        raw_table = replace(
            raw_table, columns={key: cells.filter(~is_empty) for key, cells in raw_table.columns.items()}
        )
    _validate_no_summary_row(raw_table)
    return raw_table


def _has_word_characters(line: str) -> bool:
    return re.search(r"\w", line) is not None


def _read_first_lines(path: Path, encoding: str, skip_rows: int) -> list[str]:
    lines, character_count = list[str](), 0
    with io.TextIOWrapper(pa.input_stream(path), encoding) as text:
        while len(lines) < skip_rows + _MAX_SAMPLE_LINES and (line := text.readline(MAX_LINE_LENGTH + 1)):
            if len(line) > MAX_LINE_LENGTH:
                raise csv.Error(f"line {len(lines) + 1:,} is longer than the limit of {MAX_LINE_LENGTH:,} characters")
            if "\0" in line:
                raise UnicodeError
            lines.append(line.removeprefix("\ufeff"))
            character_count += len(line)
            if character_count > _MAX_SAMPLE_CHARACTERS and len(lines) >= skip_rows + _MIN_SAMPLE_LINES:
                break
    return lines


def _read_fields(path: Path, name: str, sample: CsvSample, encoding: str) -> Any:
    """Read the file block by block, so that an oversized table is rejected before it fills the memory."""
    names = list(map(str, range(sample.column_count)))
    reader = pyarrow.csv.open_csv(
        path,
        pyarrow.csv.ReadOptions(
            column_names=names,
            skip_rows=sample.skip_rows,
            block_size=max(_BLOCK_BYTES, 2000 * sample.column_count),  # each column of a block has a fixed cost
            encoding=encoding,
            use_threads=False,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=sample.delimiter,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if _CONTENT_PATTERN.search(row.text) else "skip",
            ignore_empty_lines=sample.column_count > 1,  # in one column, an empty line is a missing cell
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
        ),
    )
    with reader:
        batches, row_count = [], 0
        for batch in reader:
            batches.append(batch)
            validate_table_size(name, row_count := row_count + len(batch), sample.column_count)
        return pa.Table.from_batches(batches, reader.schema)


def _find_empty_rows(table: Any) -> Any:
    is_empty = np.full(len(table), True)
    for cells in table.columns:
        is_empty &= pc.equal(pc.utf8_trim_whitespace(cells), "").fill_null(True).to_numpy()
        if not is_empty.any():
            break
    return is_empty


def _validate_quotes(path: Path, raw_table: RawTable, layout: CsvLayout) -> None:
    """Reject a stray quote, which extends its cell to the next quote.

    Such a cell contains one row's number of delimiters for each line break.
    """
    delimiters_per_row = len(layout.field_names) - 1
    for name, cells in raw_table.columns.items():
        if b"\n" not in bytes(cells.buffers()[2] or b""):
            continue
        text = pc.utf8_rtrim(cells, "\r\n").fill_null("")
        line_break_counts = pc.count_substring_regex(text, r"[\r\n]+").to_numpy()
        spans_rows = pc.count_substring(text, layout.delimiter).to_numpy() == line_break_counts * delimiters_per_row
        spans_rows &= line_break_counts > 0
        if spans_rows.any() and _has_valid_quotes(path, layout):  # then a two-line cell is plausible
            spans_rows &= line_break_counts > 1
        if spans_rows.sum() > np.count_nonzero(line_break_counts) / 2:
            row_index = int(spans_rows.argmax())
            raise InputError(
                f"{raw_table.name}, column {name}: a quote in row {row_index + 1:,} is not closed on its line, "
                f"so its cell spans the next {line_break_counts[row_index]:,} rows. "
                'Remove it, or escape it as "" inside a quoted cell'
            )


def _has_valid_quotes(path: Path, layout: CsvLayout) -> bool:
    with io.TextIOWrapper(pa.input_stream(path), layout.encoding, newline="") as text:
        try:
            deque(csv.reader(text, delimiter=layout.delimiter, strict=True), maxlen=0)
        except csv.Error:
            return False
    return True


def _validate_no_summary_row(raw_table: RawTable) -> None:
    last_row = ((cells, (cells[-1].as_py() or "").strip()) for cells in raw_table.columns.values() if len(cells))
    cells, label = next(((cells, label) for cells, label in last_row if label), (None, ""))
    if _SUMMARY_LABEL_PATTERN.fullmatch(label) and pc.sum(pc.equal(pc.utf8_trim_whitespace(cells), label)).as_py() == 1:
        raise InputError(f"{raw_table.name}: the last row ({label}) appears to be a summary row; remove it")
