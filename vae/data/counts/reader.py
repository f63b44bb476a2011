"""Reads a matrix of counts, with one row per item."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vae.data.counts.transform import CountsTransform
from vae.data.label_arrays import STRING_DTYPE
from vae.data.modality import Modality
from vae.data.preprocessing import PreprocessingConfig
from vae.data.raw import (
    RawArray,
    RawArrays,
    RawDataset,
    RawSplit,
    are_nonnegative_integers,
    iter_validated_chunks,
    sample_rows,
)
from vae.data.request import ReadRequest
from vae.data.size_limits import validate_memory_size
from vae.data.sparse import Items, SparseRows
from vae.errors import InputError
from vae.support.formatting import format_names

_MIN_FEATURES, _MIN_PEAK_COUNT = 50, 5
_MAX_BATCHES = 1000
_BYTES_PER_NONZERO = 8  # a float32 and its index


def is_likely_counts(values: Items) -> bool:
    """Return whether `values` have many non-negative integer features, with 0 the most frequent value and 1 the next.

    Pixels and ratings are distributed differently.
    """
    sample = sample_rows(values)
    if values.shape[1] < _MIN_FEATURES or not are_nonnegative_integers(sample) or sample.max() < _MIN_PEAK_COUNT:
        return False
    unique_values, frequencies = np.unique(sample, return_counts=True)
    is_nonzero_mode_one = unique_values[0] == 0 and unique_values[1:][frequencies[1:].argmax()] == 1
    return bool(is_nonzero_mode_one and frequencies[0] >= frequencies[1])


def read_counts(arrays: RawArrays, modality: Modality, request: ReadRequest) -> RawDataset:
    """Read `arrays` of shape (N, F) as counts. See `Modality.reader`."""
    first_array, trained_transform = next(iter(arrays.values())), request.schema.transform if request.schema else None
    for array in arrays.values():
        stored_values = (
            RawArray(array.name, array.values.matrix.data[:, None]) if isinstance(array.values, SparseRows) else array
        )
        nonzero_count = 0
        for chunk in iter_validated_chunks(stored_values) if stored_values.values.size else ():
            if not are_nonnegative_integers(chunk):
                raise InputError(
                    f"{array.name} has fractional or negative values, but counts must be non-negative integers. "
                    "Set data.key to the raw counts, or set data.kind=vector"
                )
            nonzero_count += int(np.count_nonzero(chunk))
        if not trained_transform:
            validate_memory_size(f"{array.name} as a sparse matrix", nonzero_count * _BYTES_PER_NONZERO)
    transform = (
        trained_transform if isinstance(trained_transform, CountsTransform) else _create_transform(arrays, request)
    )
    if first_array.values.shape[1] != transform.features:
        raise InputError(
            f"{first_array.name} has {first_array.values.shape[1]:,} features, "
            f"but the model expects {transform.features:,}"
        )
    notes = []
    if not trained_transform:
        notes.append("integers, read as counts; each row's total is its library size (data.kind)")
        if transform.batches:
            notes.append(f"{len(transform.batches)} batches ({format_names(transform.batches)})")

    def create_split(array: RawArray) -> RawSplit:
        batch_indices = {name: index for index, name in enumerate(transform.batches)}
        batch_names = [""] * len(array.values) if array.batches is None else array.batches.astype(STRING_DTYPE).tolist()
        batches = np.array([batch_indices.get(name, -1) for name in batch_names], np.float32)
        if transform.batches and (unknown_count := int((batches < 0).sum())):
            notes.append(f"{unknown_count:,} rows have an unknown {transform.batch}, and get no batch correction")

        def read_rows(rows: Sequence[int]) -> NDArray[np.float32]:
            counts = np.asarray(array.values[np.asarray(rows)], np.float32)
            return np.column_stack([counts, batches[np.asarray(rows)]]) if transform.batches else counts

        return RawSplit(len(array.values), read_rows, array.labels, array.item_names, array.factors)

    splits = {split: create_split(array) for split, array in arrays.items()}
    return RawDataset(splits, modality, transform, PreprocessingConfig(), notes)


def _create_transform(arrays: RawArrays, request: ReadRequest) -> CountsTransform:
    train, batch_key = arrays["train"], request.options.batch
    if batch_key and train.batches is None:
        raise InputError(f"data.batch={batch_key}: {request.options.name} has no array or column with that name")
    batches = () if train.batches is None else tuple(np.unique(train.batches.astype(STRING_DTYPE)).tolist())
    if len(batches) > _MAX_BATCHES:
        raise InputError(
            f"data.batch={batch_key} has {len(batches):,} distinct values, and the maximum is {_MAX_BATCHES:,}"
        )
    return CountsTransform(features=train.values.shape[1], batch=batch_key, batches=batches)
