"""The table modality's transform, which fits the columns and converts raw rows to items and back."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Self, override

import numpy as np

from vae.data.modality import Shape
from vae.data.tabular.column import FIRST_STATE, POOLED_LABEL, SECONDS_PER_DAY, UNKNOWN_CATEGORY, UNSEEN_VALUE, Column
from vae.data.transform import FeatureTransform, Rows
from vae.errors import InputError
from vae.support.formatting import format_names

MAX_STATE_COUNT = 200_000
_MAX_KNOTS_PER_COLUMN = 64
_MAX_TOTAL_KNOT_COUNT = 200_000
_MIN_SENTINEL_COUNT = 5
_SECONDS_PER_YEAR = 365.2425 * SECONDS_PER_DAY


def _find_sentinels(raw: Rows, min_count: int) -> tuple[float, ...]:
    """Return the minimum and the maximum, each only if it is frequent and its gap exceeds the inner values' range."""
    values, counts = np.unique(raw[~np.isnan(raw)], return_counts=True)
    if len(values) < 4:
        return ()
    outer_gaps = ((0, values[1] - values[0]), (-1, values[-1] - values[-2]))
    inner_range = values[-2] - values[1]
    is_frequent = counts >= max(min_count, _MIN_SENTINEL_COUNT)
    return tuple(float(values[index]) for index, gap in outer_gaps if is_frequent[index] and gap > inner_range)


def _link_date_columns(columns: Sequence[Column], raw_columns: Rows) -> Iterator[Column]:
    """Yield `columns` with `base_date_index` set, so that no generated end date precedes its start date."""
    base_candidates: list[int] = []  # the date columns so far that have no missing value and no sentinel
    for index, column in enumerate(columns):
        if column.type == "date":
            raw = raw_columns[index]
            bases = (base for base in reversed(base_candidates) if not (raw < raw_columns[base]).any())
            column = column.model_copy(update={"base_date_index": next(bases, None)})
            base_candidates += [] if column.sentinels or np.isnan(raw).any() else [index]
        yield column


class TabularTransform(FeatureTransform):
    """A transform that encodes each cell of a table as one float. `vae.data.tabular.column` describes the encoding."""

    name, likelihood, is_discrete = "cells", "columns", True

    columns: tuple[Column, ...]
    min_count: int = 1
    """The minimum number of training rows that must have a value for a column to store it."""

    @override
    def fit(self, train: Iterable[Rows]) -> Self:
        max_knot_count = min(_MAX_KNOTS_PER_COLUMN, max(8, _MAX_TOTAL_KNOT_COUNT // len(self.columns)))
        raw_columns = np.concatenate([chunk.T for chunk in train], axis=1)
        columns = [
            column.model_copy(update={"sentinels": _find_sentinels(raw, self.min_count)})
            if column.is_ordered
            else column.drop_rare_categories(raw, self.min_count)
            for column, raw in zip(self.columns, raw_columns, strict=True)
        ]
        linked = self.model_copy(update={"columns": tuple(_link_date_columns(columns, raw_columns))})
        pairs = zip(linked.columns, linked._subtract_base_dates(self.recode(raw_columns.T, linked).T), strict=True)
        columns = [column.fit(raw, max_knot_count, self.min_count) for column, raw in pairs]
        if empty_names := [column.name for column in columns if not column.state_counts]:
            raise InputError(
                f"data.min_category_count={self.min_count} leaves no value in the columns {format_names(empty_names)}; "
                "lower it, or add training rows"
            )
        if (state_count := sum(len(column.state_counts) for column in columns)) > MAX_STATE_COUNT:
            raise InputError(
                f"the table has {state_count:,} categories and frequent numbers in total, expected at most "
                f"{MAX_STATE_COUNT:,}; exclude columns with data.columns, or set data.kind=vector"
            )
        return self.model_copy(update={"columns": tuple(columns)})

    @override
    def recode(self, raw: Rows, fitted: Self) -> Rows:
        triples = zip(self.columns, fitted.columns, raw.T, strict=True)
        return np.array([column.recode(values, target) for column, target, values in triples]).T

    @override
    def pool_labels(self, labels: Rows) -> Rows:
        column = next((column for column in self.columns if column.is_label), None)
        if column is None:
            return labels
        strings = labels.astype(np.dtypes.StringDType())
        is_known = np.fromiter(map(set(column.categories).__contains__, strings), bool, len(strings))
        return labels if is_known.all() else np.where(is_known, strings, POOLED_LABEL)

    @override
    def describe_fit(self, fitted: Self) -> list[str]:
        pairs = zip(self.columns, fitted.columns, strict=True)
        rare_counts = {before.name: len(before.categories) - len(after.categories) for before, after in pairs}
        names = [f"{name} ({count:,})" for name, count in rare_counts.items() if count]
        rule = f"categories with fewer than {self.min_count} training rows are pooled, and never generated"
        return [f"{rule}: {format_names(names, 10)} (data.min_category_count)"] if names else []

    @override
    def transform(self, raw: Rows) -> Rows:
        pairs = zip(self.columns, self._subtract_base_dates(np.ascontiguousarray(raw.T)), strict=True)
        return np.ascontiguousarray(np.array([column.encode(values) for column, values in pairs], np.float32).T)

    def _subtract_base_dates(self, raw_columns: Rows) -> Iterator[Rows]:
        for column, raw in zip(self.columns, raw_columns, strict=True):
            base_index = column.base_date_index
            yield raw if base_index is None else column.add_offsets(raw, -raw_columns[base_index])

    def inverse_transform(self, items: Rows, known: Rows | None = None) -> Rows:
        """Convert items to raw rows.

        Args:
            items: An array of shape (N, F).
            known: Raw rows of the same shape. Their cells are kept, except where they are NaN.

        Returns:
            Raw rows, rounded as the training table was.
        """
        raw_columns: list[Rows] = []
        for index, (column, encoded) in enumerate(zip(self.columns, items.T.astype(np.float64), strict=True)):
            raw, base_index = column.decode(encoded), column.base_date_index
            raw = column.round_values(raw if base_index is None else column.add_offsets(raw, raw_columns[base_index]))
            raw_columns.append(raw if known is None else np.where(np.isnan(known[:, index]), raw, known[:, index]))
        for index, column in enumerate(self.columns):
            if known is not None and (base_index := column.base_date_index) is not None:
                # A missing base date is derived from the known date that follows it.
                offsets = column.decode(items[:, index].astype(float))
                base_dates = self.columns[base_index].round_values(known[:, index] - offsets)
                is_sentinel = np.isin(known[:, index], column.sentinels)
                is_derived = np.isnan(known[:, base_index]) & ~np.isnan(base_dates) & ~is_sentinel
                raw_columns[base_index] = np.where(is_derived, base_dates, raw_columns[base_index])
        return np.array(raw_columns).T

    @override
    def quantize(self, items: Rows) -> Rows:
        return self.transform(self.inverse_transform(items))

    @override
    def get_required_columns(self, feature_names: Sequence[str]) -> set[str]:
        return {column.name for column in self.columns if not column.is_label}

    @override
    def to_export_json(self) -> str:
        return self.model_dump_json(indent=1)

    @override
    def get_input_shape(self, shape: Shape) -> Shape:
        one_hot_sizes = (len(column.state_counts) for column in self.columns)
        return (sum(size for size in one_hot_sizes if size > 1) + len(self.columns),)

    @override
    def scale_for_display(self, items: Rows) -> Rows:
        level_counts = np.array([max(1, len(column.levels)) for column in self.columns])
        state_intensities = (items - FIRST_STATE + 1) % (level_counts + 1) / level_counts
        intensities = np.where(items < UNSEEN_VALUE, 1 / (1 + np.exp(-items)), state_intensities)
        return np.asarray(np.nan_to_num(intensities), np.float32)

    @override
    def to_columns(self, items: Rows, names: Sequence[str]) -> dict[str, Rows]:
        return {
            column.name: column.to_output_values(raw)
            for column, raw in zip(self.columns, self.inverse_transform(items).T, strict=True)
        }

    @override
    def get_diagnostic_columns(self, items: Rows, names: Sequence[str]) -> dict[str, Rows]:
        values_by_name = self.to_columns(items, names)
        date_names = [column.name for column in self.columns if column.type == "date"]
        return values_by_name | {name: 1970 + values_by_name[name] / _SECONDS_PER_YEAR for name in date_names}

    @override
    def set_label(self, items: Rows, label: str) -> Rows:
        for index, column in enumerate(self.columns):
            if column.is_label:
                category_index = column.categories.index(label) if label in column.categories else UNKNOWN_CATEGORY
                items[:, index] = column.encode(np.array([category_index], float))
        return items
