"""Validates and reshapes raw arrays, infers their modality, and calls its reader."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pkgutil import resolve_name

import numpy as np

from vae.data.counts.reader import is_likely_counts
from vae.data.layouts import get_layouts
from vae.data.modality import COUNTS, IMAGE, MODALITIES, VECTOR, VOLUME, Modality, Shape
from vae.data.preprocessing import PreprocessingConfig
from vae.data.raw import RawArray, RawArrays, RawDataset
from vae.data.request import ReadRequest
from vae.data.size_limits import validate_disk_size, validate_memory_size
from vae.data.sparse import Items, SparseRows
from vae.errors import InputError
from vae.support.formatting import format_names

MAX_FEATURES = 200_000
_BYTES_PER_VALUE = 16  # statistics convert an item to float64, with one temporary copy
_BYTES_PER_ITEM = 32  # its digest, and its indices while the splits are chosen


def read_arrays(arrays: RawArrays, request: ReadRequest) -> RawDataset:
    """Read numeric arrays with the reader of their modality.

    Args:
        arrays: Each split's array, with the items along the first axis.
        request: How to read them.

    Returns:
        The splits, with their modality, transform and preprocessing.

    Raises:
        InputError: If the arrays are not numeric, are too large, or do not fit the modality.
    """
    first_array, options = next(iter(arrays.values())), request.options
    for array in arrays.values():
        if array.values.dtype.kind not in "buif":
            raise InputError(f"{array.name} has dtype {array.values.dtype}, expected a numeric dtype")
        if array.values.shape[1:] != first_array.values.shape[1:] or not array.values.size or not array.values.ndim:
            raise InputError(
                f"{array.name} has shape {array.values.shape}; all items must have the same shape, "
                "and no axis may be empty"
            )
        description = f"{array.name}, of shape {array.values.shape},"
        validate_memory_size(f"one item of {description}", math.prod(array.values.shape[1:]) * _BYTES_PER_VALUE)
        validate_memory_size(f"indexing {description}", len(array.values) * _BYTES_PER_ITEM)
    arrays = {split: _conform_array(array, request) for split, array in arrays.items()}
    modality = _infer_modality(next(iter(arrays.values())), request)
    is_densified = not (modality.is_sparse or modality.requires_dataframe or request.schema)
    if is_densified and isinstance(first_array.values, SparseRows):
        validate_disk_size(
            f"{first_array.name} as dense float32", first_array.values.size * 4, request.scratch_directory
        )
    if options.batch and not modality.supports_batches:
        raise InputError(
            f"data.batch={options.batch} applies only to counts, but {options.name} is read as {modality.plural}; "
            "set data.kind=counts"
        )
    reader: Callable[[RawArrays, Modality, ReadRequest], RawDataset] = resolve_name(modality.reader)
    dataset = reader(_flatten_items(arrays) if modality.is_flat else arrays, modality, request)
    preprocessing_fields = {
        "shape": options.shape,
        "features": first_array.feature_names,
        "has_header": bool(first_array.feature_names),
    }
    return replace(dataset, preprocessing=dataset.preprocessing.model_copy(update=preprocessing_fields))


def _conform_array(array: RawArray, request: ReadRequest) -> RawArray:
    """Reorder the columns to match a trained model, add an item axis to a single item, and reshape flat rows."""
    values, preprocessing, schema = array.values, request.trained_preprocessing or PreprocessingConfig(), request.schema
    if preprocessing.features and array.feature_names and array.feature_names != preprocessing.features:
        column_indices = {name: index for index, name in enumerate(array.feature_names)}
        if missing_names := [name for name in preprocessing.features if name not in column_indices]:
            raise InputError(
                f"{array.name} is missing {len(missing_names):,} of the model's columns: {format_names(missing_names)}"
            )
        order = [column_indices[name] for name in preprocessing.features]
        values = values[:, order] if isinstance(values, np.ndarray) else type(values)(values.matrix[:, order])
    if schema and not schema.transform.is_normalized and values.shape in _get_single_item_shapes(schema.shape):
        values = np.asarray(values)[None]
    is_flat = values.ndim == 2 and math.prod(preprocessing.shape or ()) == values.shape[1]
    if shape := request.options.shape or (preprocessing.shape if is_flat else None):
        if math.prod(shape) != math.prod(values.shape[1:]):
            raise InputError(
                f"data.shape={list(shape)} has {math.prod(shape):,} values, but each item of {array.name} has "
                f"{math.prod(values.shape[1:]):,}"
                + ("; if one column holds labels, set data.labels to its name" if array.feature_names else "")
            )
        values = _reshape_items(values, shape, array.name)
    return replace(array, values=values)


def _reshape_items(values: Items, shape: Shape, name: str) -> Items:
    if values.shape[1:] == shape:
        return values
    if isinstance(values, np.ndarray):
        with suppress(ValueError):  # reshaping requires a copy
            return values.reshape(len(values), *shape, copy=False)
    validate_memory_size(f"reshaping {name}", values.size * values.dtype.itemsize)
    return np.asarray(values).reshape(len(values), *shape)


def _get_single_item_shapes(shape: Shape) -> list[Shape]:
    return [shape, shape[1:]] if shape[0] == 1 else [shape, (*shape[1:], shape[0])]


def _infer_modality(array: RawArray, request: ReadRequest) -> Modality:
    if request.modality_name != "auto":
        return MODALITIES[request.modality_name]
    if array.values.ndim == 1:
        raise InputError(
            f"{array.name} has shape {array.values.shape}, which is a single row; "
            "expected an array with one row per item"
        )
    if array.values.ndim == 2:
        return COUNTS if request.options.batch or is_likely_counts(array.values) else VECTOR
    layout_matches = (modality for modality in MODALITIES.values() if request.options.layout in get_layouts(modality))
    return next(layout_matches, VOLUME if array.values.ndim > 4 else IMAGE)


def _flatten_items(arrays: RawArrays) -> RawArrays:
    first_array = next(iter(arrays.values()))
    if (feature_count := math.prod(first_array.values.shape[1:])) > MAX_FEATURES:
        raise InputError(
            f"{first_array.name} has {feature_count:,} values per row, and the maximum is {MAX_FEATURES:,}"
        )
    return {
        split: replace(array, values=_reshape_items(array.values, (feature_count,), array.name))
        for split, array in arrays.items()
    }
