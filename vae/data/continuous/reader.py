"""Reads arrays of real-valued measurements."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vae.data.continuous.recordings import validate_not_single_recording
from vae.data.continuous.transform import ContinuousTransform
from vae.data.layouts import infer_layout, resolve_matching_layout, to_channels_first
from vae.data.modality import Modality
from vae.data.preprocessing import PreprocessingConfig
from vae.data.raw import RawArray, RawArrays, RawDataset, RawSplit, iter_validated_chunks
from vae.data.request import ReadRequest
from vae.errors import InputError

_MAX_MAGNITUDE, _MIN_RELATIVE_SPREAD = 1e30, 1e-5


def read_vectors(arrays: RawArrays, modality: Modality, request: ReadRequest) -> RawDataset:
    """Read `arrays` of shape (N, F), with a scale for each feature."""
    first_array = next(iter(arrays.values()))
    feature_count = first_array.values.shape[1]
    if request.schema and (feature_count,) != request.schema.shape:
        raise InputError(
            f"{first_array.name} has {feature_count:,} values per row, "
            f"but the model expects {request.schema.shape[0]:,}"
        )
    return _read_measurements(arrays, modality, "nc", request, "original units, with a scale per feature")


def read_signals(arrays: RawArrays, modality: Modality, request: ReadRequest) -> RawDataset:
    """Read `arrays` that hold one signal for each item, and reject a single recording."""
    if not (request.schema or request.options.shape):
        validate_not_single_recording(arrays["train"])
    return read_grids(arrays, modality, request)


def read_grids(arrays: RawArrays, modality: Modality, request: ReadRequest) -> RawDataset:
    """Read `arrays` that have spatial axes, in the trained model's layout or else an inferred one."""
    first_array, options, schema = next(iter(arrays.values())), request.options, request.schema
    if schema:
        preferred = options.layout if options.layout != "auto" else schema.preprocessing.layout
        layout = resolve_matching_layout(first_array.name, first_array.values.shape, modality, schema.shape, preferred)
    else:
        layout = infer_layout(first_array.name, first_array.values.shape, modality, options)
    return read_with_layout(arrays, modality, request, layout)


def read_with_layout(
    arrays: RawArrays, modality: Modality, request: ReadRequest, layout: str, reason: str = ""
) -> RawDataset:
    """Read `arrays` in a known `layout`, with a scale for each channel. `reason` is appended to the note."""
    note = f"{layout.upper()}; original units, with a scale per channel{reason}"
    return _read_measurements(arrays, modality, layout, request, note)


def _read_measurements(
    arrays: RawArrays, modality: Modality, layout: str, request: ReadRequest, note: str
) -> RawDataset:
    def create_split(array: RawArray) -> RawSplit:
        def read_rows(rows: Sequence[int]) -> NDArray[Any]:
            return to_channels_first(array.values[np.asarray(rows)], layout).astype(np.float32)

        for chunk in iter_validated_chunks(array):
            _validate_float32_precision(
                array.name, to_channels_first(chunk, layout), is_inference_input=request.schema is not None
            )
        return RawSplit(len(array.values), read_rows, array.labels, array.item_names, array.factors)

    options, splits = request.options, {split: create_split(array) for split, array in arrays.items()}
    channel_count = splits["train"].read([0]).shape[1]
    if options.height_and_width or options.pixel_range or options.channels not in ("auto", channel_count):
        raise InputError(
            f"data.size, data.range and data.channels apply only to pixels, but {options.name} is read as measurements"
        )
    if request.schema:
        return RawDataset(splits, modality, request.schema.transform, PreprocessingConfig(layout=layout))
    transform = ContinuousTransform(min_count=options.min_category_count if layout == "nc" else 1)
    return RawDataset(splits, modality, transform, PreprocessingConfig(layout=layout), [f"{note} (data.kind)"])


def _validate_float32_precision(name: str, chunk: NDArray[Any], is_inference_input: bool) -> None:
    """Raise `InputError` if float32, which models compute in, would overflow or lose a channel's variation."""
    reduced_axes = (0, *range(2, chunk.ndim))
    low, high = chunk.min(reduced_axes).astype(np.float64), chunk.max(reduced_axes).astype(np.float64)
    magnitude = np.maximum(-low, high)
    is_too_fine = (
        (high > low) & (high - low < _MIN_RELATIVE_SPREAD * magnitude) & (chunk.dtype.itemsize > 4) & (len(chunk) >= 10)
    )
    if (is_invalid := (magnitude > _MAX_MAGNITUDE) | (is_too_fine & (not is_inference_input))).any():
        index = int(is_invalid.argmax())
        raise InputError(
            f"{name} has values from {low[index]:.12g} to {high[index]:.12g} in channel or feature {index}, which "
            "float32 cannot represent accurately; center or rescale them first"
        )
