"""Copying a CSV file with some cells replaced. Everything else keeps its bytes: title, quoting and line endings."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa

from vae.data.sources.raw_table import RawTable
from vae.errors import InputError
from vae.support.files import atomic_write

Replacements = Mapping[int, Mapping[str, str]]  # by row index, then by column name
_LINE_END = r"\r\n|\r|\n|\Z"


def replace_cells(source_path: Path, table: RawTable, replacements: Replacements, output_path: Path) -> None:
    """Write a copy of a CSV file with some cells replaced.

    Args:
        source_path: The file to copy.
        table: The content of `source_path`, including its empty rows.
        replacements: The new text of each cell to replace.
        output_path: The file to write. It is tab-separated if, and only if, its suffix is `.tsv`.

    Raises:
        InputError: If the source has unbalanced quotes, or its encoding cannot represent a replacement.
    """
    assert table.layout
    encoding = table.layout.encoding
    delimiter = "\t" if output_path.suffix.lower() == ".tsv" else table.layout.delimiter.replace("\t", ",")
    with pa.input_stream(source_path) as stream:
        text = stream.read().decode(encoding)
    try:
        with atomic_write(output_path) as scratch_path, scratch_path.open("w", encoding=encoding, newline="") as file:
            file.writelines(_iter_edited_text(text, table, replacements, delimiter))
    except UnicodeEncodeError as error:
        raise InputError(f"{error.object[error.start]!r} cannot be written in data.encoding={encoding}") from None


def _iter_edited_text(text: str, table: RawTable, replacements: Replacements, output_delimiter: str) -> Iterator[str]:
    layout = table.layout
    assert layout
    delimiter = re.escape(layout.delimiter)
    field_indices = {name: index for index, name in enumerate(layout.field_names)}
    field_regex = rf'(?:"[^"]*+(?:""[^"]*+)*+")?+[^{delimiter}\r\n]*+'
    field_pattern = re.compile(rf"({field_regex}){delimiter}")
    record_pattern = re.compile(rf"({field_regex}(?:{delimiter}{field_regex})*+)({_LINE_END})")
    title = re.match(rf"\ufeff?(?:[^\r\n]*(?:{_LINE_END})){{{layout.skip_rows}}}", text)
    assert title
    yield title[0]
    row_index = -1 if table.has_header else 0
    for record in record_pattern.finditer(text, title.end()):
        content, line_end = record.groups()
        fields = field_pattern.findall(content + layout.delimiter)
        is_above_header = row_index < 0 and not any(field.strip('" ') for field in fields)
        is_blank = not content and (len(layout.field_names) > 1 or not line_end)
        if is_blank or len(fields) != len(layout.field_names) or is_above_header:
            yield record[0]
            continue
        if output_delimiter != layout.delimiter:
            fields = [field if field.startswith('"') else _quote_field(field, output_delimiter) for field in fields]
        for name, cell in replacements.get(row_index, {}).items():
            indent = " " if fields[field_indices[name]].startswith(" ") else ""
            fields[field_indices[name]] = _quote_field(indent + cell, output_delimiter)
        yield output_delimiter.join(fields) + line_end
        row_index += 1
    if row_index != len(table):
        raise InputError(f"{table.name} has unbalanced quotes, so its row boundaries are ambiguous")


def _quote_field(cell: str, delimiter: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if set(cell) & {delimiter, '"', "\r", "\n"} else cell
