"""Conversion of labels to NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

STRING_DTYPE = np.dtypes.StringDType()  # variable width: at a fixed width, one long label sets the size of every row


def to_label_array(labels: Sequence[Any] | NDArray[Any]) -> NDArray[Any]:
    """Convert `labels` to a numeric array or one of `STRING_DTYPE`. The dtype is `object` if a label is None."""
    if isinstance(labels, np.ndarray) and labels.dtype != object:
        return labels
    if any(label is None for label in labels):
        return np.array(labels, object)
    has_strings = any(isinstance(label, str) for label in labels)
    return np.array(list(map(str, labels)), STRING_DTYPE) if has_strings else np.array(list(labels))
