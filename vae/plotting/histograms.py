"""Histogram binning of a table column: floats, where NaN is missing, or strings, where None is missing."""

import math
from collections import Counter
from itertools import pairwise

import numpy as np

from vae.data.transform import Rows

MISSING_LABEL = "missing"
_MAX_LABEL_LENGTH = 100
_TAIL_FRACTION, _MIN_TAIL_COUNT = 0.005, 4


def assign_bins(values: Rows, max_bin_count: int) -> tuple[Rows, list[str]]:
    """Return each value's bin index and each bin's label. Outliers and then missing values get additional bins."""
    is_text = values.dtype == object
    is_missing = np.array([value is None for value in values]) if is_text else np.isnan(values)
    indices, labels = np.zeros(len(values), int), list[str]()
    if not is_missing.all():
        bin_values = _bin_categories if is_text else _bin_numbers
        indices[~is_missing], labels = bin_values(values[~is_missing], max_bin_count)
    indices[is_missing] = len(labels)
    return indices, labels + [MISSING_LABEL] * bool(is_missing.any())


def _bin_categories(values: Rows, max_bin_count: int) -> tuple[Rows, list[str]]:
    counts = Counter(values.tolist())
    bin_indices = {category: index for index, (category, _) in enumerate(counts.most_common(max_bin_count))}
    labels = [_shorten_label(str(category)) for category in bin_indices]
    labels += ["others"] * (len(counts) > max_bin_count)
    return np.array([bin_indices.get(value, max_bin_count) for value in values.tolist()]), labels


def _shorten_label(label: str) -> str:
    half = _MAX_LABEL_LENGTH // 2
    return label if len(label) <= _MAX_LABEL_LENGTH else f"{label[:half]}...{label[-half:]}"


def _bin_numbers(values: Rows, max_bin_count: int) -> tuple[Rows, list[str]]:
    """Bin with round-number edges that exclude the tails, so that no label discloses an extreme value."""
    float32_max = np.finfo(np.float32).max
    values = values.astype(float).clip(-float32_max, float32_max)
    tail_count = min(max(_MIN_TAIL_COUNT, int(_TAIL_FRACTION * len(values))), (len(values) - 1) // 2)
    low, high = np.sort(values)[[tail_count, -1 - tail_count]]
    are_integers = bool((values == values.round()).all())
    min_width = max((high - low) / max_bin_count, 1e-12 * abs(high), are_integers) if high > low else 1
    round_widths = (digit * 10.0 ** math.floor(math.log10(min_width)) for digit in (1, 2, 5, 10))
    width = next(candidate for candidate in round_widths if candidate >= 0.999 * min_width)
    # The tolerance keeps a value such as float32(0.7) in the bin that starts at 0.7.
    multiples = np.floor(values / width + 1e-4)
    first, last = (math.floor(bound / width + 1e-4) for bound in (low, high))
    edges = [f"{multiple * width:.13g}" for multiple in range(first, last + 2)]
    labels = edges[:-1] if are_integers and width == 1 else [f"{start} to {end}" for start, end in pairwise(edges)]
    has_low_tail, has_high_tail = int(multiples.min() < first), int(multiples.max() > last)
    labels = [f"< {edges[0]}"] * has_low_tail + labels + [f"{edges[-1]}+"] * has_high_tail
    return (multiples - first + has_low_tail).clip(0, len(labels) - 1).astype(int), labels
