"""Parsing the cells of one column as strings, numbers or dates."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vae.data.sources.cell_text import MISSING_NUMBER_MARKERS, MISSING_TEXT_MARKERS, normalize_text
from vae.data.tabular.arrow_types import is_string_type, is_time_span_type, to_seconds
from vae.errors import InputError

FloatArray = NDArray[np.float64]
ISO_DATE_FORMAT = "ISO8601"
COMPACT_DATE_FORMAT = "%Y%m%d"
_UNIT_AFFIX_PATTERN = re.compile(r"^([-+]?) ?[$€£¥] ?| ?[%$€£¥]$")
_COMPACT_DATE_PATTERN = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])|99991231")
_NUMBER_PATTERNS = {  # by decimal separator
    "point": re.compile(r"[-+]?((\d+|[1-9]\d{0,2}([, ']\d{3})+)(\.\d*)?|\.\d+)([eE][-+]?\d+)?|[-+]?(?i:inf)"),
    "comma": re.compile(r"[-+]?((\d+|[1-9]\d{0,2}([. ']\d{3})+)(,\d*)?|,\d+)([eE][-+]?\d+)?"),
}
_DATE_LAYOUTS = [
    *(separator.join(order) for order in ("dmY", "mdY", "Ymd", "dmy", "mdy") for separator in "/.-"),
    *("d b Y", "d B Y", "b d, Y", "B d, Y", "d-b-Y", "d-b-y"),
]
_DATE_FORMATS = [
    re.sub("[A-Za-z]", r"%\g<0>", date_layout + time_layout)
    for date_layout in _DATE_LAYOUTS
    for time_layout in ("", " H:M", " H:M:S", " I:M p", " I:M:S p")
    if not date_layout.startswith(("m.", "Y-"))
]
_DATE_SAMPLE_SIZE = 20
_YEAR_2045_SECONDS = 2_366_841_600  # a two-digit year that parses to a later date may belong to the 1900s


class ColumnParser:
    """A parser for one Arrow column. Each distinct string is parsed once.

    Several methods take `default_markers`: the lowercase strings that mean a missing cell, which differ between text
    and numbers.

    Attributes:
        table_name: The table's name, for messages.
        name: The column's name.
        cells: The Arrow array.
        missing_markers: The user's missing-value markers, which apply in addition to `default_markers`.
        is_text: Whether the cells are stored as strings.
    """

    def __init__(self, table_name: str, name: str, cells: Any, missing_markers: Sequence[str] = ()) -> None:
        self.table_name, self.name, self.cells, self.missing_markers = table_name, name, cells, missing_markers
        self.is_text = is_string_type(cells.type)

    def create_error(self, message: str) -> InputError:
        """Return an error that prefixes `message` with the names of the table and the column."""
        return InputError(f"{self.table_name}, column {self.name}: {message}")

    @cached_property
    def _dictionary_encoding(self) -> tuple[NDArray[np.int64], list[str]]:
        """Each cell's index into the normalized strings, and those strings. The last is "", for null cells."""
        encoded = self.cells.cast(pa.large_string()).dictionary_encode()
        strings = [*map(normalize_text, encoded.dictionary.to_pylist()), ""]
        return encoded.indices.fill_null(len(strings) - 1).to_numpy(), strings

    def _is_missing(self, string: str, default_markers: Sequence[str]) -> bool:
        if string == "NA" and default_markers == MISSING_TEXT_MARKERS and self.has_na_code:
            return string in self.missing_markers
        return (
            string.lower() in default_markers
            or re.sub(r"\.0+$", "", string) in self.missing_markers
            or string in self.missing_markers
        )

    @cached_property
    def has_na_code(self) -> bool:
        """Whether `NA` is a category, such as Namibia or North America, and not a missing value.

        It is if the column has other two-letter codes. For an inference input, the trained column overrides this.
        """
        return any(re.fullmatch("[A-Z]{2}", string) and string != "NA" for string in self._dictionary_encoding[1])

    def count_strings(self, default_markers: Sequence[str] = MISSING_TEXT_MARKERS) -> Counter[str]:
        """Return the number of cells that have each string, without the missing-value markers."""
        counts = self._string_counts.items()
        return Counter({string: count for string, count in counts if not self._is_missing(string, default_markers)})

    @cached_property
    def _string_counts(self) -> Counter[str]:
        (indices, strings), counts = self._dictionary_encoding, Counter[str]()
        for string, count in zip(strings, np.bincount(indices, minlength=len(strings)).tolist(), strict=True):
            counts[string] += count
        return +counts

    def find_missing_marker(self, default_markers: Sequence[str]) -> str:
        """Return the most frequent missing-value marker in the column, or "" if it has none."""
        expects_numbers = default_markers == MISSING_NUMBER_MARKERS
        if not self.is_text or (expects_numbers and self.native_numbers is not None and not self.missing_markers):
            return ""
        by_frequency = self._string_counts.most_common()
        return next((string for string, _ in by_frequency if self._is_missing(string, default_markers)), "")

    def map_strings(self, values_by_string: dict[str, float], default_markers: Sequence[str]) -> FloatArray:
        """Return the value of each cell's string, or NaN if the cell is missing.

        Raises:
            InputError: If a string is neither in `values_by_string` nor a missing-value marker.
        """
        indices, strings = self._dictionary_encoding
        values = [
            values_by_string.get(string, np.nan if self._is_missing(string, default_markers) else None)
            for string in strings
        ]
        if None in values:
            invalid_index = values.index(None)
            row_number = int((indices == invalid_index).argmax()) + 1
            raise self.create_error(
                f"row {row_number:,} has {strings[invalid_index][:40]!r}, which does not match the column's type. "
                "If it marks a missing value, add it to data.missing; otherwise set the type in data.columns"
            )
        return np.array(values, np.float64)[indices]

    @cached_property
    def native_numbers(self) -> FloatArray | None:
        """The cells as floats if they have a numeric type or are all plain float literals, and otherwise None."""
        arrow_type = self.cells.type
        if self.is_text:
            with suppress(pa.ArrowInvalid):
                return np.asarray(pc.utf8_trim_whitespace(self.cells).cast(pa.float64()))
        elif pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type):
            return np.asarray(self.cells.cast(pa.float64(), safe=False))
        elif pa.types.is_decimal(arrow_type):  # the direct cast is not correctly rounded
            return np.asarray(self.cells.cast(pa.string()).cast(pa.float64()))
        elif is_time_span_type(arrow_type):
            return np.asarray(to_seconds(self.cells))
        return None

    def has_match(self, pattern: str) -> bool:
        """Return whether the column is text, and a cell contains a match of the regular expression `pattern`."""
        return self.is_text and bool(pc.any(pc.match_substring_regex(self.cells, pattern)).as_py())

    def parse_numeric_strings(self, decimal: str) -> dict[str, float]:
        """Return the value of each distinct string that is a number, given a `decimal` of `point` or `comma`."""
        numbers, thousands_pattern = {}, "[, ']" if decimal == "point" else "[. ']"
        for string in self.count_strings(MISSING_NUMBER_MARKERS):
            literal = unicodedata.normalize("NFKC", string).replace("\N{MINUS SIGN}", "-").replace("\u2019", "'")
            literal = re.sub(r"^(?:\((.*)\)|(.*\d) ?-)$", r"-\1\2", literal)  # accounting notation: (5) or 5-
            literal = _UNIT_AFFIX_PATTERN.sub(r"\1", literal)
            if _NUMBER_PATTERNS[decimal].fullmatch(literal):
                numbers[string] = float(re.sub(thousands_pattern, "", literal).replace(",", "."))
        return numbers

    def parse_numbers(self, decimal: str) -> FloatArray:
        """Parse the cells as numbers, with NaN for missing cells, given a `decimal` of `point` or `comma`.

        Raises:
            InputError: If a cell is not a number or is infinite, or the cells have different units.
        """
        numbers = self.native_numbers
        if numbers is None or (decimal == "comma" and self.has_match(r"\.")):
            numbers = self.map_strings(self.parse_numeric_strings(decimal), MISSING_NUMBER_MARKERS)
            units = sorted(set("".join(self.count_strings(MISSING_NUMBER_MARKERS))) & set("$€£¥%"))
            if len(units) > 1:
                raise self.create_error(f"its numbers have different units, {' and '.join(units)}; convert them to one")
        numeric_markers = [
            float(marker)
            for marker in self.missing_markers
            if _NUMBER_PATTERNS["point"].fullmatch(marker) and "," not in marker
        ]
        if pa.types.is_floating(self.cells.type):  # a marker such as -999.9 must be rounded as float32 cells are
            numeric_markers = pa.array(numeric_markers, pa.float64()).cast(self.cells.type, safe=False).to_pylist()
        numbers = np.where(np.isin(numbers, numeric_markers), np.nan, numbers) if numeric_markers else numbers
        if (is_infinite := np.isinf(numbers)).any():
            raise self.create_error(
                f"row {is_infinite.argmax() + 1:,} is infinite; set data.missing=[inf, -inf] to treat it as missing"
            )
        return numbers

    def parse_time_spans(self) -> FloatArray:
        """Parse the cells as durations or times of day, in seconds."""
        strings = [string for string in self.count_strings(MISSING_NUMBER_MARKERS) if ":" in string]
        pairs = zip(strings, pd.to_timedelta(strings, errors="coerce").total_seconds(), strict=True)
        seconds_by_string = {string: seconds for string, seconds in pairs if np.isfinite(seconds)}
        return self.map_strings(seconds_by_string, MISSING_NUMBER_MARKERS)

    def get_unit_affixes(self) -> tuple[str, str]:
        """Return the most frequent prefix and suffix of the numbers: a currency sign, a percent sign or ""."""
        affix_counts = Counter[tuple[str, str]]()
        for string, count in self.count_strings(MISSING_NUMBER_MARKERS).items():
            prefix, suffix = re.search(r"[$€£¥] ?(?=[-.\d])", string), re.search(r"(?<=\d) ?[%$€£¥]", string)
            affix_counts[prefix[0] if prefix else "", suffix[0] if suffix else ""] += count
        return max(affix_counts, key=affix_counts.__getitem__, default=("", ""))

    def has_compact_dates(self) -> bool:
        """Return whether all cells are dates such as 20240320. Under 0.1% of eight-digit numbers match by chance."""
        numbers = self.native_numbers
        if numbers is not None and not ((numbers > 19e6) & (numbers < 21e6)).any():
            return False  # far faster than counting the strings
        strings = self.count_strings(MISSING_NUMBER_MARKERS)
        return len(strings) > 2 and all(_COMPACT_DATE_PATTERN.fullmatch(string) for string in strings)

    def infer_date_formats(self) -> list[str]:
        """Return the formats that parse the most distinct strings, if that is a majority.

        Of formats that give the same dates, only the first is returned.
        """
        if self.has_compact_dates():
            return [COMPACT_DATE_FORMAT]
        strings = list(self.count_strings(MISSING_NUMBER_MARKERS))
        sample = strings[:_DATE_SAMPLE_SIZE]
        if not any(re.search(r"\d.*[-/. ].*\d\d", string) for string in sample):
            return []
        formats = [ISO_DATE_FORMAT, *_DATE_FORMATS]
        for subset in (sample, strings):  # the sample eliminates most formats cheaply
            match_counts = {
                candidate: int(np.isfinite(_parse_timestamps(subset, candidate)).sum()) for candidate in formats
            }
            max_count = max(match_counts.values(), default=0)
            formats = [candidate for candidate in formats if match_counts[candidate] == max_count > len(subset) / 2]
        formats_by_result = {
            _parse_timestamps(strings, candidate).tobytes(): candidate for candidate in reversed(formats)
        }
        return list(reversed(formats_by_result.values()))

    def has_date_in_format(self, date_format: str) -> bool:
        """Return whether any cell can be parsed with `date_format`."""
        strings = list(self.count_strings(MISSING_NUMBER_MARKERS))
        return bool(np.isfinite(_parse_timestamps(strings, date_format)).any())

    def parse_dates(self, date_format: str) -> FloatArray:
        """Parse the cells as dates, in seconds since 1970 UTC, with NaN for missing cells.

        Raises:
            InputError: If a cell does not match `date_format`, or has a two-digit year whose century is ambiguous.
        """
        strings = list(self.count_strings(MISSING_NUMBER_MARKERS))
        pairs = zip(strings, _parse_timestamps(strings, date_format).tolist(), strict=True)
        seconds_by_string = {string: seconds for string, seconds in pairs if not np.isnan(seconds)}
        if "%y" in date_format:
            for string, seconds in seconds_by_string.items():
                if seconds > _YEAR_2045_SECONDS:
                    raise self.create_error(f"the century of {string} is ambiguous; write years with four digits")
        return self.map_strings(seconds_by_string, MISSING_NUMBER_MARKERS)


def _parse_timestamps(strings: list[str], date_format: str) -> FloatArray:
    """Return seconds since 1970 UTC, with NaN for the strings that do not match `date_format`."""
    try:
        dates = pd.to_datetime(pd.Series(strings, dtype=object), format=date_format, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(f"data.columns: {date_format} is not a valid date format: {error}") from None
    microseconds: NDArray[np.datetime64] = dates.dt.tz_localize(None).to_numpy().astype("datetime64[us]")
    return np.where(np.isnat(microseconds), np.nan, microseconds.astype(np.int64) / 1e6)
