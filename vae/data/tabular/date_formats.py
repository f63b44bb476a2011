"""Selection of the formats in which a column's dates are parsed and written."""

import re

import pyarrow as pa

from vae.data.sources.cell_text import MISSING_NUMBER_MARKERS
from vae.data.tabular.column import SECONDS_PER_DAY, Column
from vae.data.tabular.parsing import ISO_DATE_FORMAT, ColumnParser, FloatArray

_UTC_OFFSET = re.compile(r":\d\d(?:\.\d+)? ?(Z|[-+]\d\d:?\d\d)$")


def resolve_date_format(parser: ColumnParser, column_type: str = "date") -> str:
    """Return the format to parse a column with. `column_type` is a format, or `date` to infer one.

    Raises:
        InputError: If several formats match the cells equally well.
    """
    if column_type != "date":
        return column_type
    formats = parser.infer_date_formats() or [ISO_DATE_FORMAT]
    if len(formats) > 1:
        example = next(iter(parser.count_strings(MISSING_NUMBER_MARKERS)))
        raise parser.create_error(
            f"{example} is ambiguous: its format may be {formats[0]} or {formats[1]}. Set the correct one as the "
            f'column\'s type, as in data.columns: {{{parser.name}: "{formats[0]}"}}'
        )
    return formats[0]


def resolve_inference_date_format(parser: ColumnParser, column: Column) -> str:
    """Return the format to parse an inference input's dates with, given the trained `column`.

    It is the training format if any cell matches that, so that the other cells cannot swap day and month.

    Raises:
        InputError: If the cells lack the time zone that training had, or their format is ambiguous.
    """
    training_format = str(column.date_format)
    if training_format.startswith("%Y-%m-%d") or training_format == "%Y-%m":
        training_format = ISO_DATE_FORMAT
        has_offsets = bool(_list_utc_offsets(parser))
        needs_offsets = column.timezone not in (None, "UTC", "+00:00")
        if needs_offsets and parser.count_strings(MISSING_NUMBER_MARKERS) and not has_offsets:
            raise parser.create_error(
                f"its timestamps have no time zone, but the training data is in {column.timezone}; add a UTC offset"
            )
    return training_format if parser.has_date_in_format(training_format) else resolve_date_format(parser)


def infer_output_date_format(parser: ColumnParser, date_format: str, seconds: FloatArray) -> str:
    """Return `date_format`, or for `ISO_DATE_FORMAT` the `strftime` format that reproduces the column's cells.

    Timestamps keep their UTC offset, or are converted to UTC if they have several.
    """
    if date_format != ISO_DATE_FORMAT:
        return date_format
    separator, offsets = "T" if parser.has_match(r"\dT\d") else " ", _list_utc_offsets(parser)
    if parser.is_text and not parser.has_match(r"\d{4}(\D\d\d?\D\d|\d{4})"):
        return "%Y-%m"
    if not (seconds % SECONDS_PER_DAY).any():  # a format without %H restricts generated dates to whole days
        midnight = f"{separator}00:00:00" if offsets or parser.has_match(":") else ""
        return f"%Y-%m-%d{midnight}{'+00:00' if offsets else ''}"
    has_seconds = not parser.is_text or parser.has_match(r"[ T]\d\d:\d\d:\d\d") or (seconds % 60).any()
    date_format = f"%Y-%m-%d{separator}%H:%M{':%S' if has_seconds else ''}{'.%f' if (seconds % 1).any() else ''}"
    if offsets and pa.types.is_timestamp(parser.cells.type):
        return date_format + "%:z"
    return date_format + ("+00:00" if len(offsets) > 1 else "".join(offsets))


def _list_utc_offsets(parser: ColumnParser) -> set[str]:
    strings = parser.count_strings(MISSING_NUMBER_MARKERS)
    return {match[1] for string in strings if (match := _UTC_OFFSET.search(string))}
