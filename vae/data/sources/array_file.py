"""Reads a file of named arrays, and infers which hold the items and which hold their annotations."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, override

import numpy as np
from numpy.typing import NDArray

from vae.data.modality import Modality
from vae.data.options import is_annotation_file
from vae.data.raw import Factors, RawArray, SplitName
from vae.data.request import ReadRequest
from vae.data.size_limits import validate_memory_size
from vae.data.sources.array_formats import ARRAY_READERS
from vae.data.sources.base import Source, SourceContent
from vae.data.sources.hdf5 import HDF5_SUFFIXES, list_hdf5_files
from vae.data.sources.matlab import move_item_axes_first
from vae.data.sources.split_names import LABEL_WORDS, SPLIT_WORDS, find_split_in_name, tokenize_name
from vae.data.sources.stored_array import SINGLE_ARRAY_KEY, NamedArrays, StoredArray, translate_read_errors
from vae.errors import InputError

_FACTOR_NAMES = ({"factors"}, {"latents", "classes"})  # dSprites uses the second


@dataclass(frozen=True)
class ArrayFile(Source):
    """A file in one of the formats of `ARRAY_READERS`."""

    path: Path

    @override
    def list_files(self) -> list[Path]:
        return list_hdf5_files(self.path) if self.path.suffix.lower() in HDF5_SUFFIXES else [self.path]

    @override
    def read(self, request: ReadRequest) -> SourceContent:
        named_arrays = list_arrays(self.path, request)
        if (single_array := named_arrays.get(SINGLE_ARRAY_KEY)) is not None:
            return SourceContent(
                {"train": RawArray(str(self.path), single_array.values)}, single_array.apply_layout(request)
            )
        arrays, options = {name: values for name, values in named_arrays.items() if values is not None}, request.options
        matrix_names = [name for name, values in arrays.items() if values.ndim > 1 and not _is_label_name(name)]
        spatial_names = [name for name in matrix_names if arrays[name].ndim > 2]
        candidates = spatial_names or [
            name for name in matrix_names if min(arrays[name].shape) > 1 and name != options.factors
        ]
        key = options.key or (request.trained_key if request.trained_key in arrays else None)
        selected_names = [key] if key else candidates
        item_keys = {
            _infer_split(name) if len(selected_names) > 1 else "train": name
            for name in selected_names
            if name in arrays
        }
        if "train" not in item_keys or len(item_keys) < len(selected_names):
            shapes = ", ".join(
                f"{name} {arrays[name].shape if name in arrays else '(not a plain array)'}" for name in named_arrays
            )
            raise InputError(
                f"{self.path} contains {shapes or 'no arrays'}; set data.key to the array that holds the items"
            )
        if self.path.suffix.lower() == ".mat":
            arrays = move_item_axes_first(arrays, item_keys.values(), request)
        batch_key = request.get_batch_key(arrays)
        requested_keys = {"labels": options.labels, "factors": options.factors, "batch": batch_key}
        item_arrays = {split: (name, (*arrays[name].shape, 0)[0]) for split, name in item_keys.items()}
        label_keys, factor_keys, batch_keys = (
            _select_annotation_arrays(option, name, item_arrays, arrays) for option, name in requested_keys.items()
        )
        splits = {
            split: RawArray(
                f"{name} in {self.path}",
                arrays[name].values,
                to_class_labels(_load_dense(arrays[label_keys[split]])) if split in label_keys else None,
                Factors.from_array(_load_dense(arrays[factor_keys[split]])) if split in factor_keys else None,
                to_class_labels(_load_dense(arrays[batch_keys[split]])) if split in batch_keys else None,
            )
            for split, name in item_keys.items()
        }
        unused_names = [
            name
            for name in named_arrays
            if not any(name in keys.values() for keys in (item_keys, label_keys, factor_keys, batch_keys))
        ]

        def describe_roles(modality: Modality) -> str:
            roles = {
                f"{modality.plural} from": item_keys.values(),
                "factors from": factor_keys.values(),
                "not used:": unused_names,
            }
            return "; ".join(f"{role} {', '.join(names)}" for role, names in roles.items() if names)

        key = item_keys["train"] if len(item_keys) == 1 else None
        return SourceContent(splits, request, key=key, leading_notes=[describe_roles])


def list_arrays(path: Path, request: ReadRequest) -> NamedArrays:
    """Return the arrays in the file at `path` by name, using the reader for its suffix."""
    with translate_read_errors(path):
        return ARRAY_READERS[path.suffix.lower()](path, request)


def _load_dense(array: StoredArray) -> NDArray[Any]:
    """Load all of `array` into memory, as labels, factors and batches require."""
    validate_memory_size(
        f"an array of shape {array.shape} in {array.path}", array.values.size * array.values.dtype.itemsize
    )
    return np.asarray(array.values)


def _is_label_name(name: str) -> bool:
    return bool(tokenize_name(name) & LABEL_WORDS)


def _infer_split(name: str) -> SplitName:
    return find_split_in_name(name) or "train"


def to_class_labels(labels: NDArray[Any]) -> NDArray[Any] | None:
    """Convert a column or a one-hot matrix of `labels` to a vector. Return None if it is neither."""
    if labels.size == len(labels):
        return labels.ravel()
    is_one_hot = labels.dtype.kind in "buif" and ((labels != 0).sum(1) == 1).all()
    return labels.argmax(1) if is_one_hot else None


def _contains_labels(name: str, array: StoredArray) -> bool:
    return _is_label_name(name) and (
        not _contains_factors(name, array) or to_class_labels(_load_dense(array)) is not None
    )


def _contains_factors(name: str, array: StoredArray) -> bool:
    return tokenize_name(name).difference(SPLIT_WORDS) in _FACTOR_NAMES and array.values.dtype.kind in "iu"


def _select_annotation_arrays(
    option: str,
    requested_name: str | None,
    item_arrays: dict[SplitName, tuple[str, int]],
    arrays: dict[str, StoredArray],
) -> dict[SplitName, str]:
    """Return the name of the array that holds one annotation, for each split that has it.

    Args:
        option: `labels`, `factors` or `batch`.
        requested_name: The option's value. The other splits use arrays whose names differ from it only in the split.
            If it is None, conventional names are used.
        item_arrays: The name and the length of each split's array of items.
        arrays: All arrays of the file.
    """
    if requested_name and is_annotation_file(requested_name):
        return {}

    def is_match(name: str, item_key: str) -> bool:
        if requested_name and (len(item_arrays) == 1 or _infer_split(requested_name) == _infer_split(item_key)):
            return bool(name == requested_name)
        if _infer_split(name) != _infer_split(item_key):
            return False
        if requested_name:
            return not (tokenize_name(name) ^ tokenize_name(requested_name)).difference(SPLIT_WORDS)
        contains_annotation = _contains_labels if option == "labels" else _contains_factors
        return option != "batch" and contains_annotation(name, arrays[name])

    selected: dict[SplitName, str] = {}
    for split, (item_key, item_count) in item_arrays.items():
        candidates = (name for name, array in arrays.items() if array.ndim in (1, 2) and array.shape[0] == item_count)
        if match := next((name for name in candidates if is_match(name, item_key)), None):
            selected[split] = match
    if requested_name and (
        requested_name not in selected.values()
        or (option != "factors" and to_class_labels(_load_dense(arrays[requested_name])) is None)
    ):
        shapes = ", ".join(f"{name} {values.shape}" for name, values in arrays.items())
        expected = "one row" if option == "factors" else "one label"
        raise InputError(
            f"data.{option}={requested_name} must name an array with {expected} per item; the arrays are {shapes}"
        )
    return selected
