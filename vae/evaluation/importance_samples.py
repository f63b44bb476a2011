"""The number of importance samples per item for the NLL estimate. This module does not import torch."""

from typing import Literal

DEFAULT_IMPORTANCE_SAMPLE_COUNT = 50
_MAX_DECODED_VALUES = 400_000_000  # just enough for the default sample count on MNIST's test set
_MIN_SAMPLE_COUNT = 5


def resolve_test_sample_count(requested: int | Literal["auto"], test_value_count: int) -> int:
    """Return `requested`, or for `auto` a count that limits the cost on a test set of `test_value_count` values."""
    if requested != "auto":
        return requested
    return min(DEFAULT_IMPORTANCE_SAMPLE_COUNT, max(_MIN_SAMPLE_COUNT, _MAX_DECODED_VALUES // test_value_count))
