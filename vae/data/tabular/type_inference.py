"""Inference of each table column's type, and parsing of its cells as that type."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa

from vae.data.options import DataOptions
from vae.data.sources.cell_text import MISSING_NUMBER_MARKERS, MISSING_TEXT_MARKERS, TRUE_STRINGS, normalize_text
from vae.data.sources.raw_table import RawTable
from vae.data.tabular.arrow_types import is_binary_type, to_arrow
from vae.data.tabular.column import UNKNOWN_CATEGORY, Column, ColumnType
from vae.data.tabular.date_formats import infer_output_date_format, resolve_date_format, resolve_inference_date_format
from vae.data.tabular.identifiers import MAX_LOW_CARDINALITY, has_code_name, has_id_name, is_identifier
from vae.data.tabular.parsing import ColumnParser, FloatArray
from vae.errors import InputError

_NUMERIC_TYPES = ("number", "integer")
_BOOLEAN_PAIRS = ({"true", "false"}, {"yes", "no"}, {"y", "n"}, {"t", "f"})
_MAX_CATEGORY_COUNT = 2000
_MIN_NUMERIC_FRACTION = 0.8
_MAX_DECIMALS = 6
_MAX_EXACT_INTEGER = 2**53  # in float64


class ColumnTypeInferrer:
    """Type inference and parsing for the columns of one table.

    Attributes:
        table: The table.
        options: The data options.
        parsers: Each column's parser, by name.
        explicit_types: The types that `options.columns` sets, by column name.
        decimal: The table's decimal separator: `point` or `comma`.
    """

    def __init__(self, table: RawTable, options: DataOptions, trained_decimal: str | None = None) -> None:
        self.table, self.options = table, options
        self.parsers = {
            name: ColumnParser(table.name, name, cells, options.missing) for name, cells in table.columns.items()
        }
        self.explicit_types = {
            self.resolve_column_name("columns", name): type_name for name, type_name in options.columns.items()
        }
        self.decimal = options.decimal if options.decimal != "auto" else self._infer_decimal_separator(trained_decimal)

    def resolve_column_name(self, option: str, name: str) -> str:
        """Return the column that `name`, a value of `data.<option>`, refers to. Without a header it may be a number.

        Raises:
            InputError: If there is no such column.
        """
        if column_name := next((key for key in (name, f"column {name}") if key in self.parsers), None):
            return column_name
        if matches := difflib.get_close_matches(name, self.parsers, n=1):
            hint = f"did you mean {matches[0]}?"
        else:
            hint = f"its first column is {next(iter(self.parsers))}" if self.parsers else "it has no columns"
        raise InputError(f"data.{option}: {self.table.name} has no column {name}; {hint}")

    def _infer_decimal_separator(self, trained_decimal: str | None) -> str:
        """Infer one separator for the whole table, so that 1,5 in one column disambiguates 1.234 in another."""
        candidates = [
            parser for name, parser in self.parsers.items() if self.explicit_types.get(name, "number") in _NUMERIC_TYPES
        ]
        has_commas = any(parser.native_numbers is None and parser.has_match(r"\d,\d") for parser in candidates)
        is_comma_separated = not self.table.layout or self.table.layout.delimiter == ","
        if not has_commas and (trained_decimal != "comma" or is_comma_separated):
            return "point"
        votes, ambiguous_cell = {"point": 0, "comma": 0}, None
        for parser in filter(lambda parser: parser.is_text, candidates):
            with_point, with_comma = parser.parse_numeric_strings("point"), parser.parse_numeric_strings("comma")
            numeric_count = len(with_point.keys() | with_comma.keys())
            if numeric_count > _MIN_NUMERIC_FRACTION * len(parser.count_strings(MISSING_NUMBER_MARKERS)):
                votes["point"] += bool(with_point.keys() - with_comma.keys())
                votes["comma"] += bool(with_comma.keys() - with_point.keys())
                conflicts = (string for string, value in with_point.items() if with_comma.get(string, value) != value)
                ambiguous_cell = ambiguous_cell or next(((parser, text) for text in conflicts if "," in text), None)
        if trained_decimal and not any(votes.values()):
            return trained_decimal
        if ambiguous_cell and not any(votes.values()):
            parser, text = ambiguous_cell
            raise parser.create_error(
                f"the comma in {text} may be a thousands separator or a decimal separator; "
                "set data.decimal to point or comma"
            )
        return max(votes, key=votes.__getitem__)

    def infer_column(self, name: str, is_label: bool = False) -> tuple[Column, FloatArray] | str:
        """Infer a column's type, unless it is explicit, and parse its cells.

        Returns:
            The unfitted column and its raw values, or the reason why the column is excluded.

        Raises:
            InputError: If a cell is ambiguous, or does not match the type.
        """
        parser, explicit_type = self.parsers[name], "category" if is_label else self.explicit_types.get(name)
        type_name = explicit_type or self._infer_type_or_exclusion_reason(parser)
        if type_name in ("category", "boolean"):
            column = _create_category_column(parser, type_name).model_copy(update={"is_label": is_label})
            raw = self.parse_column(column)
        elif type_name in _NUMERIC_TYPES:
            raw = parser.parse_numbers(self.decimal)
            column = _create_number_column(parser, raw[~np.isnan(raw)], explicit_type)
        elif type_name == "date" or "%" in type_name:
            raw = parser.parse_dates(date_format := resolve_date_format(parser, type_name))
            column = _create_date_column(parser, raw[~np.isnan(raw)], date_format)
        else:
            return "set to ignore" if type_name == "ignore" else type_name
        if np.isnan(raw).all():
            return "empty"
        if not explicit_type and column.is_ordered and _is_numeric_identifier(column, raw):
            return "identifier"
        if (
            not explicit_type
            and column.categories
            and np.bincount(raw[raw >= 0].astype(int)).max() < self.options.min_category_count
        ):
            return "no value reaches data.min_category_count"
        return column.model_copy(update={"arrow_type": self._get_stored_type(parser, column)}), raw

    def _get_stored_type(self, parser: ColumnParser, column: Column) -> str | None:
        """Return the name of the source's Arrow type, or None if the values were parsed from text or categories."""
        is_encoded = parser.is_text or pa.types.is_dictionary(parser.cells.type)
        if self.table.layout or (is_encoded and column.is_ordered):
            return None
        try:
            to_arrow(np.array(column.categories, object if column.categories else float), column, parser.cells.type)
        except pa.ArrowException:  # its categories cannot be parsed back from text
            return None
        return str(parser.cells.type)

    def parse_column(self, column: Column) -> FloatArray:
        """Parse the table's cells as raw values of `column`. A category that it lacks is `UNKNOWN_CATEGORY`."""
        parser = self.parsers[column.name]
        if column.type == "date":
            seconds = parser.parse_dates(self.resolve_column_date_format(column))
            return seconds if column.decimals else np.floor(seconds)
        if column.is_time_span and parser.has_match(":"):
            return parser.parse_time_spans()
        if column.is_ordered:
            return parser.parse_numbers(self.decimal)
        return parser.map_strings(self.match_categories(column), MISSING_TEXT_MARKERS)

    def resolve_column_date_format(self, column: Column) -> str:
        """Return the format that this table uses for the dates of a trained `column`."""
        type_name = self.explicit_types.get(column.name, "date")
        return type_name if "%" in type_name else resolve_inference_date_format(self.parsers[column.name], column)

    def match_categories(self, column: Column) -> dict[str, float]:
        """Map each distinct string of the table's column to its index in `column.categories`, or `UNKNOWN_CATEGORY`."""
        exact_indices = {category: float(index) for index, category in enumerate(column.categories)}
        # pandas reads a zero-padded code as an integer.
        fuzzy_indices = {
            category.lstrip("0"): index for category, index in exact_indices.items() if category.isdecimal()
        }
        fuzzy_indices |= {
            _normalize_category(column.type, category): index for category, index in exact_indices.items()
        }
        return {
            string: exact_indices.get(
                string, fuzzy_indices.get(_normalize_category(column.type, string), UNKNOWN_CATEGORY)
            )
            for string in self.parsers[column.name].count_strings()
        }

    def _infer_type_or_exclusion_reason(self, parser: ColumnParser) -> str:
        """Return `number`, `category`, `boolean` or `date`, or else the reason why the column is excluded."""
        arrow_type, numbers = parser.cells.type, parser.native_numbers
        if is_binary_type(arrow_type) or pa.types.is_nested(arrow_type) or isinstance(arrow_type, pa.BaseExtensionType):
            return "unsupported type"
        if pa.types.is_timestamp(arrow_type) or pa.types.is_date(arrow_type):
            return "date"
        if numbers is not None and parser.has_compact_dates():
            return "date"
        has_codes = _has_codes(parser)
        if numbers is not None and not has_codes:
            return "number"
        counts = parser.count_strings()
        if not pa.types.is_dictionary(arrow_type):
            if {string.lower() for string in counts} in _BOOLEAN_PAIRS:
                return "boolean"
            if not has_codes and _are_mostly_numeric(
                self._get_numeric_strings(parser), parser.count_strings(MISSING_NUMBER_MARKERS)
            ):
                return "number"
            if not has_codes and parser.infer_date_formats():
                return "date"
        distinct_count, value_count = len(counts), counts.total()
        if is_identifier(parser.name, distinct_count, value_count, counts):
            return "identifier"
        if distinct_count > max(MAX_LOW_CARDINALITY, value_count / 2) or distinct_count == value_count > 5:
            if len(self._get_numeric_strings(parser)) > distinct_count / 2 and not has_codes:
                return "mixed numbers and text"
            return "free text" if any(" " in string for string in counts) else "identifier"
        category_count = sum(count >= self.options.min_category_count for count in counts.values())
        return "category" if category_count <= _MAX_CATEGORY_COUNT else f"over {_MAX_CATEGORY_COUNT:,} categories"

    def _get_numeric_strings(self, parser: ColumnParser) -> Collection[str]:
        return parser.parse_numeric_strings(self.decimal) if parser.is_text else ()


def _create_number_column(parser: ColumnParser, numbers: FloatArray, explicit_type: str | None) -> Column:
    decimals = 0 if explicit_type == "integer" else _infer_decimals(numbers)
    is_integer = decimals == 0 and explicit_type != "number" and np.abs(numbers).max(initial=0) < 2**63
    column_type: ColumnType = "integer" if is_integer else "number"
    marker = parser.find_missing_marker(MISSING_NUMBER_MARKERS)
    return Column(name=parser.name, type=column_type, decimals=decimals, missing_marker=marker)


def _create_date_column(parser: ColumnParser, seconds: FloatArray, date_format: str) -> Column:
    microseconds = (seconds % 1 * 1e6).round()
    decimals = 6 if (microseconds % 1000).any() else 3 if microseconds.any() else None
    date_format = infer_output_date_format(parser, date_format, seconds)
    marker = parser.find_missing_marker(MISSING_NUMBER_MARKERS)
    return Column(name=parser.name, type="date", date_format=date_format, decimals=decimals, missing_marker=marker)


def _create_category_column(parser: ColumnParser, type_name: str) -> Column:
    """Create a `category` or `boolean` column. Each category takes its most frequent spelling."""
    counts = parser.count_strings()
    spellings = {_normalize_category(type_name, string): string for string, _ in reversed(counts.most_common())}
    if not all(map(_is_integer_string, counts)):  # as codes, 250 and 250.0 differ
        spellings = {string: string for string in [*spellings.values(), *filter(_is_integer_string, counts)]}
    if type_name == "boolean" and (invalid_strings := _list_non_boolean_strings(counts)):
        raise parser.create_error(f"{invalid_strings[0]!r} is neither true nor false")
    categories = sorted(spellings.values(), key=lambda string: (len(string) if string.isdecimal() else 99, string))
    if pa.types.is_dictionary(parser.cells.type) and parser.cells.type.ordered:
        dictionary = parser.cells.dictionary.cast(pa.string()).to_pylist()
        ranks = {normalize_text(string): rank for rank, string in enumerate(dictionary)}
        categories.sort(key=ranks.__getitem__)
    column_type: ColumnType = "boolean" if type_name == "boolean" else "category"
    marker = parser.find_missing_marker(MISSING_TEXT_MARKERS)
    return Column(name=parser.name, type=column_type, categories=tuple(categories), missing_marker=marker)


def _has_codes(parser: ColumnParser) -> bool:
    """Return whether values that look numeric are categorical codes, such as 007 or the grade 2-."""
    is_zero_padded = parser.has_match(r"^\s*0\d+\s*$") and _are_zero_padded_codes(parser.count_strings())
    has_grades = (
        parser.native_numbers is None
        and len(parser.count_strings()) <= MAX_LOW_CARDINALITY
        and parser.has_match(r"^\s*\d-\s*$")
    )
    return has_code_name(parser.name) or is_zero_padded or has_grades or _has_long_codes(parser)


def _has_long_codes(parser: ColumnParser) -> bool:
    """Return whether the column has distinct integers that float64 would merge, or repeated ones of at least 2^53."""
    numbers = parser.native_numbers
    if numbers is None or pa.types.is_floating(parser.cells.type) or not (np.abs(numbers) >= _MAX_EXACT_INTEGER).any():
        return False
    counts = {string: count for string, count in parser.count_strings().items() if string.lstrip("-").isdecimal()}
    are_merged = len(np.unique(numbers[~np.isnan(numbers)])) < len(counts)
    return are_merged or any(count > 1 and abs(int(string)) >= _MAX_EXACT_INTEGER for string, count in counts.items())


def _are_zero_padded_codes(counts: Counter[str]) -> bool:
    """Return whether the strings have one length, as postal codes do, or over 5% of the cells have a leading zero."""
    padded_count = sum(count for string, count in counts.items() if re.fullmatch(r"0\d+", string))
    return len(set(map(len, counts))) == 1 or padded_count > counts.total() / 20


def _are_mostly_numeric(numeric_strings: Collection[str], strings: Collection[str]) -> bool:
    """Return whether the column is numeric. A few numbers with a string, such as 1, 2, 3 and "more", are categories."""
    numeric_count = len(numeric_strings)
    return numeric_count == len(strings) or numeric_count > max(_MIN_NUMERIC_FRACTION * len(strings), 10)


def _normalize_category(column_type: str, string: str) -> str:
    """Return a key that is equal for all spellings of one category."""
    if column_type == "boolean" and not _list_non_boolean_strings([string := string.removesuffix(".")]):
        return str(string.lower() in TRUE_STRINGS)
    string = re.sub(r"^(-?\d+)\.0+$", r"\1", string)  # pandas stores integers as floats if a value is missing
    string = unicodedata.normalize("NFKC", string).removesuffix(".").removeprefix("'")
    is_natural_language = (string.isalpha() and len(string) > 2) or " " in string
    return string.casefold() if is_natural_language else string  # a code may be case-sensitive


def _is_integer_string(string: str) -> bool:
    return re.fullmatch(r"-?\d+(\.0+)?", string) is not None


def _list_non_boolean_strings(strings: Iterable[str]) -> list[str]:
    return [string for string in strings if string.lower() not in {"0", "1", "0.0", "1.0"}.union(*_BOOLEAN_PAIRS)]


def _infer_decimals(numbers: FloatArray) -> int | None:
    """Return the fewest decimal places that represent all `numbers`, or None if that exceeds `_MAX_DECIMALS`."""
    for decimals in range(_MAX_DECIMALS + 1):
        if all((subset.round(decimals) == subset).all() for subset in (numbers[:50], numbers)):  # fails fast
            return decimals
    return None


def _is_numeric_identifier(column: Column, numbers: FloatArray) -> bool:
    """Return whether an ordered column holds row numbers or identifiers.

    Non-integers count only under a name such as `patient_id`, since `ID` alone may be an inner diameter.
    """
    if column.type != "integer" and not (has_id_name(column.name) and len(column.name) > len("id")):
        return False
    distinct_count = len(np.unique(numbers[~np.isnan(numbers)]))
    is_row_number = distinct_count == len(numbers) == float(np.ptp(numbers)) + 1 > MAX_LOW_CARDINALITY
    return is_row_number or is_identifier(column.name, distinct_count, len(numbers))
