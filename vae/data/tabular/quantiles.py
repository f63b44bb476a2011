"""Quantiles of a column that do not disclose any one row's value."""

import hashlib
import math

import numpy as np

from vae.data.transform import Rows

_ROWS_PER_KNOT = 4


def compute_logit(probabilities: Rows) -> Rows:
    """Return `log(p / (1 - p))` for each probability."""
    return np.asarray(np.log(probabilities / (1 - probabilities)))


def list_safe_quantiles(numbers: Rows, min_count: int) -> tuple[Rows, Rows]:
    """Return the quantiles that may be stored, in ascending order, and the rank of each among `numbers`.

    A quantile is safe if it is a value that occurs at least `min_count` times, or lies between two adjacent values with
    that many numbers on each side. With fewer than `4 * min_count` numbers, a quarter of them on each side is enough.
    """
    values, counts = np.unique(numbers, return_counts=True)
    ranks = counts.cumsum()
    margin = min(min_count, max(2, len(numbers) // 4))
    is_inner_gap = (np.minimum(ranks, len(numbers) - ranks)[:-1] >= margin) & (len(numbers) >= min_count)
    is_frequent = counts >= min_count
    # At a known fraction of a gap, a quantile and one neighbor would disclose the other. The hash is not stored.
    random_bytes = hashlib.shake_128(values.tobytes()).digest(2 * len(is_inner_gap))
    fractions = 0.25 + np.frombuffer(random_bytes, "<u2") / 2**17
    gap_points = values[:-1] * (1 - fractions) + values[1:] * fractions
    quantiles, order = np.unique(np.concatenate([gap_points[is_inner_gap], values[is_frequent]]), return_index=True)
    return quantiles, np.concatenate([ranks[:-1][is_inner_gap], (ranks - counts / 2)[is_frequent]])[order]


def compute_knots(numbers: Rows, max_count: int, min_count: int) -> tuple[Rows, Rows]:
    """Return up to `max_count` safe quantiles, denser in the tails, and the logit of each one's relative rank."""
    quantiles, ranks = list_safe_quantiles(numbers, min_count)
    if not len(quantiles):
        return quantiles, ranks
    angles = np.linspace(0, math.pi, max(2, min(max_count, len(numbers) // _ROWS_PER_KNOT)))
    target_ranks = ranks[0] + (1 - np.cos(angles)) / 2 * (ranks[-1] - ranks[0])
    indices = np.unique(np.interp(target_ranks, ranks, np.arange(len(ranks))).round().astype(int))
    return quantiles[indices], compute_logit(ranks[indices] / len(numbers)).round(6)
