"""Arrow type predicates, and conversion of generated values to the Arrow type of their source column."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vae.data.sources.cell_text import TRUE_STRINGS
from vae.data.tabular.column import Column
from vae.data.transform import Rows

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def is_string_type(arrow_type: Any) -> bool:
    """Return whether `arrow_type` is `string` or `large_string`."""
    return bool(pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type))


def is_binary_type(arrow_type: Any) -> bool:
    """Return whether `arrow_type`, or its value type, holds bytes."""
    return "binary" in str(getattr(arrow_type, "value_type", arrow_type))


def is_time_span_type(arrow_type: Any) -> bool:
    """Return whether `arrow_type` is a duration or a time of day. Both are modeled as seconds."""
    return bool(pa.types.is_duration(arrow_type) or pa.types.is_time(arrow_type))


def to_seconds(cells: Any) -> Any:
    """Convert an Arrow array of durations or times of day to float64 seconds."""
    ticks = cells.view(pa.int32() if cells.type.bit_width == 32 else pa.int64())
    return pc.divide(ticks.cast(pa.float64(), safe=False), _TICKS_PER_SECOND[cells.type.unit])


def parse_arrow_type(name: str) -> Any:
    """Return the Arrow type whose `str` is `name`. `pa.type_for_alias` does not support parameterized types."""
    if match := re.fullmatch(r"dictionary<values=(.*), indices=(\w+), ordered=(\d)>", name):
        return pa.dictionary(pa.type_for_alias(match[2]), parse_arrow_type(match[1]), match[3] == "1")
    if match := re.fullmatch(r"(decimal\d+)\((\d+), (-?\d+)\)", name):
        return getattr(pa, match[1])(int(match[2]), int(match[3]))
    if match := re.fullmatch(r"timestamp\[(\w+), tz=(.*)\]", name):
        return pa.timestamp(match[1], match[2])
    return pa.type_for_alias(name)


def get_arrow_type(column: Column) -> Any:
    """Return the Arrow type that the source stored `column` in. If it was text, return the type of its values."""
    if column.arrow_type:
        return parse_arrow_type(column.arrow_type)
    if column.type == "date":
        return pa.timestamp({3: "ms", 6: "us"}.get(column.decimals or 0, "s"), column.timezone)
    if column.is_ordered:
        return pa.int64() if column.type == "integer" else pa.float64()
    if column.type == "boolean" and {category.lower() for category in column.categories} <= {"true", "false"}:
        return pa.bool_()
    return pa.int64() if are_integer_strings(column.categories) else pa.large_string()


def are_integer_strings(strings: tuple[str, ...]) -> bool:
    """Return whether all `strings` are unchanged by a round trip through int64."""
    return all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", string) for string in strings)


def to_arrow(values: Rows, column: Column, arrow_type: Any) -> Any:
    """Convert `values`, a result of `Column.to_output_values`, to an Arrow array of `arrow_type`."""
    if pa.types.is_dictionary(arrow_type):
        cells = to_arrow(values, column, arrow_type.value_type)
        categories = to_arrow(np.array(column.categories, object), column, cells.type) if column.categories else None
        return encode_dictionary(cells, categories, arrow_type)
    if not column.is_ordered:
        return _cast_strings(pa.array(values, pa.large_string()), arrow_type)
    if column.type == "date":
        return _cast_dates(values, column, arrow_type)
    if is_time_span_type(arrow_type):
        values = values.round(6) if pa.types.is_time(arrow_type) else values  # `datetime.time` has no nanoseconds
        ticks = pa.array((values * _TICKS_PER_SECOND[arrow_type.unit]).round(), from_pandas=True)
        return ticks.cast(pa.int32() if arrow_type.bit_width == 32 else pa.int64(), safe=False).view(arrow_type)
    if pa.types.is_decimal(arrow_type):  # cast via strings, or a large scale would expose float64's rounding error
        return pa.array(values.round(arrow_type.scale), from_pandas=True).cast(pa.string()).cast(arrow_type, safe=False)
    values = values.round() if pa.types.is_integer(arrow_type) else values
    return pa.array(values, pa.float64(), from_pandas=True).cast(arrow_type, safe=False)


def encode_dictionary(cells: Any, categories: Any | None, arrow_type: Any) -> Any:
    """Dictionary-encode `cells` as `arrow_type`. The dictionary starts with `categories`, in their order."""
    dictionary = pa.concat_arrays([cells[:0] if categories is None else categories, cells]).drop_null().unique()
    indices = pc.index_in(cells, dictionary).cast(arrow_type.index_type)
    return pa.DictionaryArray.from_arrays(indices, dictionary, ordered=arrow_type.ordered)


def _cast_strings(strings: Any, arrow_type: Any) -> Any:
    if pa.types.is_boolean(arrow_type):
        is_true = pc.is_in(pc.utf8_lower(strings), pa.array(TRUE_STRINGS, strings.type))
        return pc.if_else(strings.is_valid(), is_true, None)
    if pa.types.is_integer(arrow_type):
        strings = pc.replace_substring_regex(strings, r"\.0+$", "")
    return strings.cast(arrow_type)


def _cast_dates(seconds: Rows, column: Column, arrow_type: Any) -> Any:
    microseconds = pa.array((seconds * 1e6).round(), from_pandas=True).cast(pa.int64(), safe=False)
    timestamps = microseconds.view(pa.timestamp("us", getattr(arrow_type, "tz", None)))
    if pa.types.is_temporal(arrow_type):
        return timestamps.cast(arrow_type, safe=False)
    return pc.strftime(timestamps, column.date_format).cast(arrow_type)  # an integer such as 20240320
