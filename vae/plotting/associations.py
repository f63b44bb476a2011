"""The association matrix of a table's columns: Pearson's correlation and Cramer's V."""

from collections.abc import Sequence

import numpy as np

from vae.data.transform import Rows
from vae.plotting.histograms import assign_bins

_BIN_COUNT = 6


def compute_associations(columns: Sequence[Rows]) -> Rows:
    """Return a square matrix: Pearson's correlation for two numeric columns, and Cramer's V for any other pair."""
    is_numeric = np.array([column.dtype != object for column in columns])
    matrix = np.zeros((len(columns), len(columns))) if is_numeric.all() else _compute_cramers_v(columns)
    if is_numeric.any():
        values = np.column_stack([column for column in columns if column.dtype != object]).astype(float)
        matrix[np.ix_(is_numeric, is_numeric)] = _compute_correlations(values)
    np.fill_diagonal(matrix, 1)
    return matrix.clip(-1, 1)


def _compute_correlations(values: Rows) -> Rows:
    """Correlate each pair of columns over the rows where both are finite. A constant column has correlation 0."""
    is_finite = np.isfinite(values)
    mask, values = is_finite.astype(float), np.where(is_finite, values, 0)
    values = values / np.abs(values).max(0).clip(min=np.finfo(float).tiny)  # so that no square overflows
    centered = (values - values.sum(0) / mask.sum(0).clip(min=1)) * mask
    row_counts, sums = (mask.T @ mask).clip(min=1), centered.T @ mask
    covariances = centered.T @ centered - sums * sums.T / row_counts
    variances = ((centered**2).T @ mask - sums**2 / row_counts).clip(min=0)
    scales = np.sqrt(variances * variances.T)
    return np.asarray(covariances / np.where(scales > 0, scales, np.inf))


def _compute_cramers_v(columns: Sequence[Rows]) -> Rows:
    bin_indices = [assign_bins(column, _BIN_COUNT)[0] for column in columns]
    one_hots = [indices[:, None] == np.unique(indices) for indices in bin_indices]
    bin_counts = np.array([one_hot.shape[1] for one_hot in one_hots])
    scaled = np.hstack([one_hot / np.sqrt(one_hot.sum(0)) for one_hot in one_hots])
    # A block of this product is one pair's contingency table, and its squares sum to chi² / n + 1.
    squares, starts = (scaled.T @ scaled) ** 2, bin_counts.cumsum() - bin_counts
    phi_squared = np.add.reduceat(np.add.reduceat(squares, starts, 0), starts, 1) - 1
    # Bergsma's (2013) bias correction. Without it, independent columns look associated in a small validation split.
    degrees, divisor = bin_counts - 1, max(1, len(scaled) - 1)
    phi_squared = (phi_squared - np.outer(degrees, degrees) / divisor).clip(min=0)
    corrected_degrees = degrees - degrees**2 / divisor
    max_phi_squared = np.minimum.outer(corrected_degrees, corrected_degrees)
    return np.asarray(np.sqrt(phi_squared / np.where(max_phi_squared > 0, max_phi_squared, np.inf)))
