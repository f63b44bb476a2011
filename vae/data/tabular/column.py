"""A table column, and the encoding of each of its cells as one float.

A *raw* value is a number, a date in seconds since 1970, or an index into the column's categories. It is NaN if the cell
is missing.

A column is modeled as a categorical variable whose *states* are, in this order:

1. its *levels*: the categories, or the numbers that are frequent enough to be point masses;
2. missing, if a training cell was;
3. continuous, for all other numbers, if training had any.

The *encoded* value of a level or of a missing cell is `FIRST_STATE` plus the index of its state. That of a continuous
number is its *score*: the logit of its quantile among the continuous training numbers, interpolated between *knots*.
A value that no state covers is `UNSEEN_VALUE`, minus a term that grows with its distance from the nearest level. An
encoded NaN is a cell whose value is unknown.
"""

import re
from itertools import compress
from typing import Literal

import numpy as np
from pydantic import AliasChoices, Field

from vae.data.tabular.quantiles import compute_knots, compute_logit
from vae.data.transform import Rows
from vae.support.fields import FrozenConfig

ColumnType = Literal["number", "integer", "category", "boolean", "date"]
MAX_SCORE = 50
UNSEEN_VALUE = 99
FIRST_STATE = 100
# The raw value of a category that the column lacks. If training pooled rare categories, it is a level that is never
# sampled.
UNKNOWN_CATEGORY = -1
POOLED_LABEL = "(rare)"
SECONDS_PER_DAY = 86_400

# A number becomes a level only if it is frequent, so that the model cannot copy a rare one.
_MIN_ROWS_PER_LEVEL = 20
_MIN_FRACTION_PER_LEVEL = 1 / 2000
_MAX_LEVEL_COUNT = 128
# The threshold is lower in a discrete column, where nearly all rows have a value that reaches this threshold.
_MIN_ROWS_PER_DISCRETE_LEVEL = 5
_MIN_DISCRETE_FRACTION = 0.98
# In a low-cardinality column, only `min_count` applies.
_MAX_LOW_CARDINALITY = 16
_MIN_ROWS_PER_LOW_CARDINALITY_VALUE = 5

_FLOAT32_TOLERANCE = 1e-7
_MAX_DATE_SECONDS = 2_932_896 * SECONDS_PER_DAY  # 9999-12-31
_LINEAR_TAIL_WIDTH = 3  # beyond the outer knots, a score grows linearly by about this much, and then logarithmically


class Column(FrozenConfig):
    """A column's type, source format and fitted encoding.

    The fields are stored in checkpoints, exported to `columns.json` and hashed into the data fingerprint, under their
    serialization aliases.
    """

    name: str
    type: ColumnType
    categories: tuple[str, ...] = ()
    decimals: int | None = None
    """The number of decimal places of a number, or of a date's seconds."""
    date_format: str | None = None
    missing_marker: str = Field(
        default="", validation_alias=AliasChoices("blank", "missing_marker"), serialization_alias="blank"
    )
    """The text of a missing cell in the training table."""
    is_label: bool = False
    """Whether the column holds the class labels, which are masked in the encoder's input."""
    base_date_index: int | None = Field(
        default=None, validation_alias=AliasChoices("after", "base_date_index"), serialization_alias="after"
    )
    """The index of a date column that this one never precedes. This column then encodes the time since that date."""

    levels: tuple[float, ...] = ()
    """The raw values that are states, in ascending order."""
    counts: tuple[int, int] = (0, 0)
    """The number of missing training cells, and the number of continuous ones."""
    level_counts: tuple[int, ...] = ()
    """The number of training cells at each level."""
    level_scores: tuple[float, ...] = ()
    """The logit of each level's quantile, if the column is ordered."""
    knots: tuple[float, ...] = ()
    """Quantiles of the continuous training values, in ascending order."""
    knot_scores: tuple[float, ...] = ()
    """The score of each knot."""
    arrow_type: str | None = None
    """The type that the source stored, unless it was text."""
    sentinels: tuple[float, ...] = ()
    """Frequent values far from all others, such as 9999-12-31. They are levels, and never relative to a base date."""

    @property
    def is_ordered(self) -> bool:
        """Whether the column holds numbers or dates, as opposed to categories or booleans."""
        return self.type not in ("category", "boolean")

    @property
    def state_counts(self) -> list[int]:
        """The number of training cells in each state: the levels, then missing and continuous if they occur."""
        return [*self.level_counts, *filter(None, self.counts)]

    @property
    def is_time_of_day(self) -> bool:
        """Whether the source stored times of day."""
        return self.is_ordered and str(self.arrow_type).startswith(("time32", "time64"))

    @property
    def is_time_span(self) -> bool:
        """Whether the source stored durations or times of day, whose raw values are seconds."""
        return self.is_time_of_day or str(self.arrow_type).startswith("duration")

    @property
    def has_pooled_level(self) -> bool:
        """Whether fitting merged rare categories into the level `UNKNOWN_CATEGORY`."""
        return not self.is_ordered and UNKNOWN_CATEGORY in self.levels

    @property
    def can_be_missing(self) -> bool:
        """Whether a generated cell can be missing."""
        return bool(self.counts[0]) or not (self.is_ordered or self.categories)

    @property
    def timezone(self) -> str | None:
        """The time zone in which dates are formatted: the offset that ends `date_format`, or that of `arrow_type`."""
        if offset := re.search(r"(?:Z|([-+]\d\d):?(\d\d))$", self.date_format or ""):
            return f"{offset[1]}:{offset[2]}" if offset[1] else "UTC"
        if zone := re.search(r"tz=(.*)\]", self.arrow_type or ""):
            return zone[1]
        return "UTC" if re.search("%:?[zZ]", self.date_format or "") else None

    def drop_rare_categories(self, raw: Rows, min_count: int) -> "Column":
        """Return a copy without the categories that occur fewer than `min_count` times in `raw`."""
        counts = np.bincount(raw[raw >= 0].astype(int), minlength=len(self.categories))
        return self.model_copy(update={"categories": tuple(compress(self.categories, counts >= min_count))})

    def recode(self, raw: Rows, target: "Column") -> Rows:
        """Convert indices into `categories` to indices into those of `target`."""
        if self.categories == target.categories:
            return raw
        indices = {category: index for index, category in enumerate(target.categories)}
        target_indices = [indices.get(category, UNKNOWN_CATEGORY) for category in self.categories]
        lookup_table = np.array([*target_indices, UNKNOWN_CATEGORY], float)
        return np.asarray(np.where(np.isnan(raw), np.nan, lookup_table[np.nan_to_num(raw).astype(int)]))

    def fit(self, raw: Rows, max_knot_count: int, min_count: int = 1) -> "Column":
        """Fit the levels and the knots.

        Args:
            raw: The raw training values.
            max_knot_count: The maximum number of quantiles to store.
            min_count: The minimum number of rows that must have a number for it to be stored.

        Returns:
            The fitted copy.
        """
        observed = np.sort(raw[~np.isnan(raw)])
        values, counts = np.unique(observed, return_counts=True)
        is_level = counts >= (min_count if self.is_ordered else 0)
        max_low_cardinality = min(_MAX_LOW_CARDINALITY, len(observed) / _MIN_ROWS_PER_LOW_CARDINALITY_VALUE)
        if self.is_ordered and len(values) > max_low_cardinality:
            cutoff_count = np.sort(counts)[-_MAX_LEVEL_COUNT - 1] if len(values) > _MAX_LEVEL_COUNT else 0
            is_discrete = counts[counts >= _MIN_ROWS_PER_DISCRETE_LEVEL].sum() >= _MIN_DISCRETE_FRACTION * len(observed)
            min_level_count = (
                _MIN_ROWS_PER_DISCRETE_LEVEL
                if is_discrete
                else max(_MIN_ROWS_PER_LEVEL, _MIN_FRACTION_PER_LEVEL * len(observed))
            )
            is_level &= (counts >= min_level_count) & (counts > cutoff_count)
        is_level |= np.isin(values, self.sentinels)
        continuous_values = observed[np.repeat(~is_level, counts)]
        level_quantiles = (counts.cumsum() - counts / 2)[is_level] / max(1, len(observed))
        knots, knot_scores = compute_knots(continuous_values, max_knot_count, min_count)
        fields = {
            "levels": values[is_level],
            "level_counts": counts[is_level],
            "level_scores": compute_logit(level_quantiles if self.is_ordered else level_quantiles[:0]).round(4),
            "counts": np.array([len(raw) - len(observed), len(continuous_values) if len(knots) else 0]),
            "knots": knots,
            "knot_scores": knot_scores,
        }
        return self.model_copy(update={name: tuple(array.tolist()) for name, array in fields.items()})

    def encode(self, raw: Rows) -> Rows:
        """Convert raw values to encoded values."""
        encoded = self._compute_scores(raw) if self.knots else np.full(len(raw), float(UNSEEN_VALUE))
        if self.levels:
            levels = np.array(self.levels)
            nearest_indices = np.searchsorted((levels[1:] + levels[:-1]) / 2, raw)
            distances = np.abs(raw - levels[nearest_indices])
            if self.is_ordered and not self.knots:
                penalties = _LINEAR_TAIL_WIDTH * np.log1p(distances / (np.ptp(levels) or 1))
                encoded -= penalties.clip(max=UNSEEN_VALUE - MAX_SCORE - 1)
            tolerance = _FLOAT32_TOLERANCE * np.abs(raw) if self.type == "number" else 0
            encoded = np.where(distances <= tolerance, FIRST_STATE + nearest_indices, encoded)
        return np.where(np.isnan(raw), FIRST_STATE + len(self.levels) if self.counts[0] else np.nan, encoded)

    def _compute_scores(self, raw: Rows) -> Rows:
        low, high = self.knots[0], self.knots[-1]
        excess = (raw - raw.clip(low, high)) / ((high - low) / np.ptp(self.knot_scores) if high > low else 1)
        tail = np.sign(excess) * _LINEAR_TAIL_WIDTH * np.log1p(np.abs(excess) / _LINEAR_TAIL_WIDTH)
        return np.asarray(np.interp(raw, self.knots, self.knot_scores) + tail).clip(-MAX_SCORE, MAX_SCORE)

    def decode(self, encoded: Rows) -> Rows:
        """Convert encoded values to raw values. A continuous result lies between the outer knots."""
        state_indices = np.where(encoded >= FIRST_STATE, encoded - FIRST_STATE, -1).astype(int)
        raw = np.array([*self.levels, np.nan])[state_indices]
        if self.knots:
            # A score beyond the outer knots is reflected. Clipping would generate those knots far too often.
            low, span = self.knot_scores[0], np.ptp(self.knot_scores) or 1
            reflected = low + span - np.abs((encoded - low) % (2 * span) - span)
            numbers = np.interp(reflected, self.knot_scores, self.knots)
            raw = np.where(np.abs(encoded) <= MAX_SCORE, numbers, raw)
        return np.asarray(raw)

    def add_offsets(self, raw: Rows, offsets: Rows) -> Rows:
        """Return `raw + offsets`, with the sentinels unchanged."""
        return np.where(np.isin(raw, self.sentinels), raw, raw + offsets)

    def round_values(self, raw: Rows) -> Rows:
        """Round `raw` values to the precision of the training table."""
        if self.date_format:
            has_time = "%H" in self.date_format or "%I" in self.date_format
            seconds = raw.round(self.decimals or 0) if has_time else (raw / SECONDS_PER_DAY).round() * SECONDS_PER_DAY
            return np.asarray(seconds.clip(max=_MAX_DATE_SECONDS + (SECONDS_PER_DAY - 1) * has_time))
        return np.asarray(raw if self.decimals is None else raw.round(self.decimals) + 0.0)  # turns -0.0 into 0.0

    def to_output_values(self, raw: Rows) -> Rows:
        """Convert `raw` values to floats with NaN if the column is ordered, and otherwise to strings with None."""
        if self.is_ordered:
            return raw
        strings: Rows = np.array([*self.categories, None], object).take(np.nan_to_num(raw, nan=-1).astype(int))
        return strings
