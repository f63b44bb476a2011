"""Reads MATLAB files, whose items may be along the first axis or the last."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vae.data.modality import Shape
from vae.data.request import ReadRequest
from vae.data.size_limits import validate_memory_size
from vae.data.sources.hdf5 import list_hdf5_arrays
from vae.data.sources.split_names import LABEL_WORDS, find_split_in_name, tokenize_name
from vae.data.sources.stored_array import NamedArrays, StoredArray
from vae.data.sparse import Items, SparseRows
from vae.errors import InputError

_FIRST_AXIS, _LAST_AXIS = 0, -1
_INTEGER_CLASSES = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_DENSE_CLASSES = {"double", "single", *_INTEGER_CLASSES}
_OTHER_CLASSES = {"char", "logical", "sparse"}  # their shape does not give their size; "logical" may be sparse


def list_matlab_arrays(path: Path, request: ReadRequest) -> NamedArrays:
    """Return the variables of the `.mat` file at `path` by name."""
    from scipy import io, sparse

    def load(name: str, shape: Shape, matlab_class: str) -> Any:
        if matlab_class in _DENSE_CLASSES:
            validate_memory_size(f"{name} {shape} in {path}", math.prod(shape) * np.dtype(matlab_class).itemsize)
        values = io.loadmat(path, variable_names=[name], spmatrix=False)[name]
        return SparseRows.from_matrix(values, f"{name} in {path}") if sparse.issparse(values) else values

    try:
        variables = io.whosmat(path)
    except NotImplementedError:  # version 7.3 is HDF5, with the axes reversed
        return {name: array and _reverse_axes(array) for name, array in list_hdf5_arrays(path, request).items()}
    except io.matlab.MatReadError as error:
        raise ValueError(error) from None
    return {
        name: StoredArray(path, shape, partial(load, name, shape, matlab_class))
        if matlab_class in _DENSE_CLASSES | _OTHER_CLASSES
        else None
        for name, shape, matlab_class in variables
        if not name.startswith("__")
    }


def move_item_axes_first(
    arrays: Mapping[str, StoredArray], item_keys: Collection[str], request: ReadRequest
) -> dict[str, StoredArray]:
    """Return `arrays` with the item axis first, in the item arrays `item_keys` and in their annotations.

    Raises:
        InputError: If the item axis is ambiguous.
    """
    axis = _infer_item_axis(arrays, item_keys, request)
    item_counts = {arrays[name].shape[axis] for name in item_keys}

    def has_items_last(name: str, shape: Shape) -> bool:
        if name in item_keys:
            return axis == _LAST_AXIS
        return len(shape) == 2 and shape[0] not in item_counts and shape[1] in item_counts

    return {
        name: _move_last_axis(array) if has_items_last(name, array.shape) else array for name, array in arrays.items()
    }


def _infer_item_axis(arrays: Mapping[str, StoredArray], item_keys: Collection[str], request: ReadRequest) -> int:
    """Return the item axis, from the first constraint that only one axis satisfies."""
    first_name = next(iter(item_keys))
    shape, options = arrays[first_name].shape, request.options
    if len(shape) < 2:
        return _FIRST_AXIS
    item_shapes = {axis: _get_item_shape(shape, axis) for axis in (_FIRST_AXIS, _LAST_AXIS)}

    def find_axes_by_size(expected: Shape | None) -> list[int]:
        return [
            axis
            for axis, item_shape in item_shapes.items()
            if expected and math.prod(item_shape) == math.prod(expected)
        ]

    if options.shape:
        exact_axes = [axis for axis, item_shape in item_shapes.items() if item_shape == options.shape]
        return (exact_axes or find_axes_by_size(options.shape) or [_FIRST_AXIS])[0]
    if request.schema and math.prod(shape) == math.prod(request.schema.shape):  # one item, without an item axis
        return _LAST_AXIS if shape[-1] == 1 != shape[0] else _FIRST_AXIS

    annotation_shapes = {
        name: array.shape for name, array in arrays.items() if name not in item_keys and array.ndim <= 2
    }
    label_lengths = {
        length
        for name, annotation_shape in annotation_shapes.items()
        if name in (options.labels, options.factors, options.batch) or _is_label_array(name, first_name)
        for length in annotation_shape
        if length > 1
    }
    constraints = [
        find_axes_by_size(request.trained_preprocessing.shape if request.trained_preprocessing else None),
        find_axes_by_size(request.schema.shape if request.schema else None),
        [axis for axis in item_shapes if len({_get_item_shape(arrays[name].shape, axis) for name in item_keys}) == 1],
        [axis for axis in item_shapes if shape[axis] in label_lengths],
        [axis for axis in item_shapes if shape[axis] > 1],
    ]
    for axes in constraints:
        if len(axes) == 1:
            return axes[0]

    # Any other vector may have a value for each item, such as an age, or for each feature, such as a wavelength.
    vector_lengths = {max(sizes) for sizes in annotation_shapes.values() if len(sizes) == 2 and min(sizes) == 1}
    vector_axis = next((axis for axis in item_shapes if shape[axis] in vector_lengths), None)
    conventional_axes = (
        [_FIRST_AXIS]
        if len(shape) == 2
        else [axis for axis, item_shape in item_shapes.items() if _is_square_image(item_shape)]
    )
    if len(conventional_axes) == 1 and vector_axis in (None, conventional_axes[0]):
        return conventional_axes[0]
    choices = (f"data.shape={list(item_shape)} for {shape[axis]:,} items" for axis, item_shape in item_shapes.items())
    raise InputError(
        f"{first_name} in {arrays[first_name].path} has shape {shape}, and its items may be along the first axis or "
        f"the last. Set {', or '.join(dict.fromkeys(choices))}"
    )


def _is_label_array(name: str, item_key: str) -> bool:
    is_same_split = (find_split_in_name(name) or "train") == (find_split_in_name(item_key) or "train")
    return is_same_split and bool(tokenize_name(name) & LABEL_WORDS)


def _is_square_image(item_shape: Shape) -> bool:
    """Return whether `item_shape` is that of a square image, with any channels first or last."""
    has_channels_first = len(item_shape) == 3 and item_shape[1] == item_shape[2]
    return item_shape[0] == item_shape[1] or (has_channels_first and item_shape[0] <= 4)


def _get_item_shape(shape: Shape, axis: int) -> Shape:
    return shape[1:] if axis == _FIRST_AXIS else shape[:-1]


def _reverse_axes(array: StoredArray) -> StoredArray:
    return replace(array, shape=array.shape[::-1], load=lambda: np.asarray(array.values).T)


def _move_last_axis(array: StoredArray) -> StoredArray:
    def load() -> Items:
        if isinstance(values := array.values, SparseRows):
            return SparseRows.from_matrix(values.matrix.T, str(array.path))
        return np.moveaxis(values, -1, 0)

    return replace(array, shape=(array.shape[-1], *array.shape[:-1]), load=load)
