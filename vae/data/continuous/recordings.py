"""Distinguishes a matrix with one signal per row from a single recording with one time step per row."""

import numpy as np

from vae.data.raw import RawArray
from vae.errors import InputError

_MIN_SIGNAL_LENGTH = 8
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_VALUES = 100, 1_000_000
_MIN_AUTOCORRELATION = 0.5


def validate_not_single_recording(array: RawArray) -> None:
    """Raise `InputError` if the rows of `array` may be time steps, and not signals."""
    if array.values.ndim > 2:
        return
    row_count, column_count = (*array.values.shape, 1)[:2]
    if column_count < _MIN_SIGNAL_LENGTH or _is_smoother_across_rows(array):
        raise InputError(
            f"{array.name} has shape {array.values.shape}, like one recording of {row_count:,} time steps, but "
            "data.kind=signal expects one signal per row. Split the recording into an array of shape "
            f"(windows, channels, steps). If each row is a signal, set data.shape=[{column_count}]"
        )


def _is_smoother_across_rows(array: RawArray) -> bool:
    """Return whether adjacent rows are more correlated than adjacent columns, which suggests that rows are time."""
    sample = np.asarray(array.values[: _MAX_SAMPLE_VALUES // array.values.shape[1]], np.float64)
    if len(sample) < _MIN_SAMPLE_ROWS or not np.isfinite(sample).all():
        return False
    sample = sample[:, np.ptp(sample, axis=0) > 0]
    if sample.shape[1] < 2:
        return False
    standardized = (sample - sample.mean(0)) / sample.std(0)
    row_correlation, column_correlation = (1 - np.mean(np.diff(standardized, axis=axis) ** 2) / 2 for axis in (0, 1))
    return bool(row_correlation > max(_MIN_AUTOCORRELATION, column_correlation))
