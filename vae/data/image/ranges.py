"""The black and white levels of each pixel value type, and the selection of a range for an inference input."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vae.data.preprocessing import PixelRange, PreprocessingConfig
from vae.errors import InputError

CHANNEL_COUNTS = (1, 3, 4)
BACKGROUND_LEVELS = {"white": 255, "black": 0, "grey": 128}  # in the order that `auto` tries them
EIGHT_BIT_FILE = "8-bit file"  # distinct from uint8 arrays, which often hold masks of 0 and 1
DEFAULT_RANGES: dict[str, PixelRange] = {
    "bool": (0, 1),
    "float": (0, 1),
    "uint8": (0, 255),
    EIGHT_BIT_FILE: (0, 255),
    "uint16": (0, 65_535),
}
# Bounds on the plausible maximum of an image, as a fraction of the white level.
MIN_PEAK_INTENSITY = 1 / 16  # 12 bits in a 16-bit file
_MAX_PEAK_INTENSITY = 2


def get_value_type(dtype: np.dtype[Any]) -> str:
    """Return the key under which the range of `dtype` is stored. All float dtypes share one key."""
    return "float" if dtype.kind == "f" else dtype.name


def infer_inference_range(
    preprocessing: PreprocessingConfig, name: str, value_type: str, compute_peaks: Callable[[], NDArray[Any]]
) -> PixelRange:
    """Return the black and white levels of an inference input.

    A value type that occurred in training keeps its range, regardless of the input's values. Another type may be a
    cast of the training values, or may use its default range. A majority of the images decides between those, so that
    no outlier can change the result.

    Args:
        preprocessing: The trained model's preprocessing.
        name: The input's name in messages.
        value_type: The input's value type.
        compute_peaks: Returns the maximum value of each image.

    Raises:
        InputError: Unless exactly one range fits.
    """
    if value_type in preprocessing.ranges:
        return preprocessing.ranges[value_type]
    candidates = _list_candidate_ranges(preprocessing.ranges, value_type)
    if len(candidates) == 1 and value_type in ("bool", EIGHT_BIT_FILE):
        return candidates[0]
    peaks = compute_peaks().astype(np.float64)
    min_peak = MIN_PEAK_INTENSITY if len(candidates) > 1 else -math.inf  # a single candidate also fits dark images

    def fits_majority(black: float, white: float) -> bool:
        levels = (peaks - black) / (white - black)
        return bool(np.mean((levels >= min_peak) & (levels <= _MAX_PEAK_INTENSITY)) > 0.5)

    matching_ranges = [candidate for candidate in candidates if fits_majority(*candidate)]
    if len(matching_ranges) != 1:
        raise create_ambiguous_range_error(f"{name} has {value_type} values, unlike the training images", candidates)
    return matching_ranges[0]


def _list_candidate_ranges(trained_ranges: dict[str, PixelRange], value_type: str) -> list[PixelRange]:
    """Return the possible ranges of a `value_type` that did not occur in training."""
    default_range = DEFAULT_RANGES.get(value_type)
    if value_type == "bool":
        candidates = []
    elif value_type == EIGHT_BIT_FILE:  # the format defines white, unless the file stores a mask
        candidates = [trained_ranges["uint8"]] if "uint8" in trained_ranges else []
    else:
        candidates = list((trained_ranges or DEFAULT_RANGES).values())
        if default_range is None and trained_ranges.keys() == {"float"}:
            default_range = DEFAULT_RANGES["uint8"]
    return list(dict.fromkeys([*candidates, default_range] if default_range else candidates))


def create_ambiguous_range_error(reason: str, candidates: Iterable[PixelRange]) -> InputError:
    """Create the error for an inference input whose range could be any of `candidates`."""
    choices = " or ".join(f"'data.range=[{black:g}, {white:g}]'" for black, white in candidates)
    return InputError(
        f"{reason}, so its pixel range is ambiguous; set its black and white levels, such as --read {choices}"
    )
