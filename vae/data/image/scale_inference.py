"""Infers the black and white levels of arrays of images."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vae.data.image.ranges import (
    MIN_PEAK_INTENSITY,
    create_ambiguous_range_error,
    get_value_type,
    infer_inference_range,
)
from vae.data.options import DataOptions
from vae.data.preprocessing import PreprocessingConfig
from vae.data.raw import RawArray, SplitName, iter_validated_chunks
from vae.data.request import ReadRequest
from vae.errors import InputError

_ROUNDING_TOLERANCE = 1e-6  # the fraction by which a float may exceed its range after a resize or a division


@dataclass(frozen=True)
class PixelScale:
    """The mapping from stored values to intensities.

    Attributes:
        black: The value that maps to 0.
        white: The value that maps to 1.
        is_eight_bit: Whether every value is one of 256 levels, so that uint8 is lossless.
        note_suffix: Text to append to the note that reports this scale.
    """

    black: float
    white: float
    is_eight_bit: bool

    note_suffix: str = ""


class NotPixelDataError(InputError):
    """An array's range or channel count is not that of pixels, so it may hold measurements."""


def infer_pixel_scales(arrays: Mapping[SplitName, RawArray], request: ReadRequest) -> dict[SplitName, PixelScale]:
    """Infer the scale of each split.

    Raises:
        NotPixelDataError: If training data has no standard pixel range, and `data.range` is not set.
        InputError: If the values contradict `data.range`, or the range of an inference input is ambiguous.
    """
    options = request.options
    if request.trained_preprocessing:
        scales = {
            split: _infer_scale_for_inference(array, request.trained_preprocessing, options)
            for split, array in arrays.items()
        }
    else:
        # One float split may have been divided by 255 and another not. Integer splits share a scale, even dark ones.
        integer_arrays = [array for array in arrays.values() if array.values.dtype.kind != "f"]
        integer_scale = _infer_scale_for_training(integer_arrays, options) if integer_arrays else None
        scales = {
            split: integer_scale
            if integer_scale and array.values.dtype.kind != "f"
            else _infer_scale_for_training([array], options)
            for split, array in arrays.items()
        }
    is_eight_bit = all(scale.is_eight_bit for scale in scales.values())
    return {split: replace(scale, is_eight_bit=is_eight_bit) for split, scale in scales.items()}


def _infer_scale_for_inference(array: RawArray, preprocessing: PreprocessingConfig, options: DataOptions) -> PixelScale:
    """Infer the scale of an inference input. Out-of-range values are kept, since they may be anomalies."""
    image_axes = tuple(range(1, array.values.ndim))
    extremes = [(chunk.min(image_axes), chunk.max(image_axes)) for chunk in iter_validated_chunks(array)]
    minima, maxima = (np.concatenate(chunks).astype(np.float64) for chunks in zip(*extremes, strict=True))
    value_type, explicit_range = get_value_type(array.values.dtype), options.pixel_range
    black, white = explicit_range or infer_inference_range(preprocessing, array.name, value_type, lambda: maxima)
    looks_generated = value_type == "float" and 0 <= minima.min() < 0.1 and 0.5 < maxima.max() <= 1
    if not explicit_range and looks_generated and (black < 0 or white > 1 / MIN_PEAK_INTENSITY):
        raise create_ambiguous_range_error(
            f"{array.name} spans 0 to 1, as generated images do", [(black, white), (0, 1)]
        )
    tolerance, note_suffix = _ROUNDING_TOLERANCE * (white - black), ""
    if outlier_count := int(((minima < black - tolerance) | (maxima > white + tolerance)).sum()):
        note_suffix = f"; {outlier_count:,} of {len(maxima):,} images have out-of-range values, which are kept"
    elif (level := (maxima.max() - black) / (white - black)) < MIN_PEAK_INTENSITY:
        note_suffix = f"; the brightest pixel is {level:.2%} of white"
    if not explicit_range and not preprocessing.ranges:
        note_suffix += "; this range is a guess, because the model does not store its training range"
    return PixelScale(black, white, value_type == "uint8" and (black, white) == (0, 255), note_suffix)


def _infer_scale_for_training(arrays: Sequence[RawArray], options: DataOptions) -> PixelScale:
    low, high, is_integral, is_quantized = math.inf, -math.inf, True, True
    assumed_black, assumed_white = options.pixel_range or (0, 1)
    for array in arrays:
        for chunk in iter_validated_chunks(array):
            low, high = min(low, float(chunk.min())), max(high, float(chunk.max()))
            if chunk.dtype.kind == "f":
                is_integral = is_integral and bool((chunk == np.rint(chunk)).all())
                levels = (chunk - assumed_black) * (255 / (assumed_white - assumed_black))
                is_quantized = is_quantized and bool(np.abs(levels - np.rint(levels)).max() < 1e-3)
            elif assumed_white - assumed_black not in (1, 255):
                is_quantized = False
    description = f"{arrays[0].name} has values from {low:g} to {high:g}"
    if options.pixel_range:
        black, white = options.pixel_range
        tolerance = _ROUNDING_TOLERANCE * (white - black)
        if low < black - tolerance or high > white + tolerance:
            raise InputError(f"{description}, outside data.range=[{black:g}, {white:g}]")
        if white - black > 32 and not is_integral and low >= 0 and high <= 1:
            raise InputError(
                f"{description}, so it would be entirely black with data.range=[{black:g}, {white:g}]; "
                "set data.range=[0, 1]"
            )
    else:
        black, white = 0, _infer_white_level(arrays[0].values.dtype, high)
        is_faint = len(arrays) == 1 and not is_integral and 0 < high < MIN_PEAK_INTENSITY
        if low < -_ROUNDING_TOLERANCE or not white or is_faint:
            raise NotPixelDataError(f"{description}, which is not a standard pixel range")
    is_eight_bit = (is_integral and white - black == 255) or (
        is_quantized and (black, white) == (assumed_black, assumed_white)
    )
    return PixelScale(black, white, is_eight_bit)


def _infer_white_level(dtype: np.dtype[Any], max_value: float) -> float:
    """Return the standard white level for an array whose maximum is `max_value`, or 0 if none fits."""
    if max_value <= 1 + _ROUNDING_TOLERANCE:
        return 1  # also for uint8, which often stores masks as 0 and 1
    # A lower maximum could also be a range of 0 to 16, or floats that overshoot 1.
    if 32 < max_value <= 255 + 255 * _ROUNDING_TOLERANCE:
        return 255
    return 65_535 if dtype.kind == "u" and dtype.itemsize == 2 and max_value >= 4096 else 0
