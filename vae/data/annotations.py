"""Labels and factors: reading them from annotation files, and encoding their values as integers."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vae.data.label_arrays import STRING_DTYPE, to_label_array
from vae.data.options import DataOptions, is_annotation_file
from vae.data.raw import Factors, RawDataset, RawSplit, SplitName, list_item_paths
from vae.data.sources.array_file import to_class_labels
from vae.data.sources.cell_text import normalize_text
from vae.data.sources.split_names import LABEL_WORDS, is_id_column_name, tokenize_name
from vae.errors import InputError
from vae.support.formatting import format_names

IndicesBySplit = dict[SplitName, NDArray[np.int64]]
_Columns = dict[str, NDArray[Any]]
_MAX_CLASS_COUNT = 1000
_MAX_LEVEL_COUNT = 64  # a numeric factor with more distinct values is binned
_BIN_COUNT = 20


def resolve_annotation_files(options: DataOptions) -> dict[str, Path]:
    """Return the files that `options.labels` and `options.factors` refer to, by option name.

    Raises:
        InputError: If one of the files does not exist.
    """
    values = {"labels": options.labels, "factors": options.factors}
    paths = {option: Path(value) for option, value in values.items() if value and is_annotation_file(value)}
    for option, path in paths.items():
        if not path.is_file():
            raise InputError(f"data.{option}: the file {path} does not exist")
    return paths


def attach_annotations(dataset: RawDataset, options: DataOptions) -> RawDataset:
    """Return `dataset` with the labels and the factors from the annotation files in `options`.

    Raises:
        InputError: If a file's rows cannot be matched to the items, or an option names an array that the source lacks.
    """
    splits, notes = dict(dataset.splits), list(dataset.notes)
    for option, path in resolve_annotation_files(options).items():
        columns, row_indices = _match_rows_to_items(_read_columns(path), splits, path)
        if option == "labels":
            labels = _select_labels(columns, path)
            notes = [note for note in notes if not note.startswith("no labels")]
            splits = {name: replace(split, labels=labels[row_indices[name]]) for name, split in splits.items()}
        else:
            _validate_no_missing_values(columns, path)
            levels = np.stack([_discretize_factor(column, name) for name, column in columns.items()], axis=1)
            splits = {
                name: replace(split, factors=Factors([*columns], levels[row_indices[name]]))
                for name, split in splits.items()
            }
        notes.append(f"{option} from {path.name}")
    for option in ("labels", "factors"):
        if (array_name := getattr(options, option)) and getattr(splits["train"], option) is None:
            raise InputError(
                f"data.{option}: {options.name} has no array named {array_name}; set it to an .npy or a CSV file"
            )
    return replace(dataset, splits=splits, notes=notes)


def _read_columns(path: Path) -> _Columns:
    if path.suffix.lower() == ".npy":
        try:
            factors = Factors.from_array(np.atleast_1d(np.lib.format.open_memmap(path, "r")))
        except (ValueError, EOFError, OverflowError) as error:
            raise InputError(f"{path} is corrupt, or is not an array of numbers or strings: {error}") from None
        return dict(zip(factors.names, factors.values.T, strict=True))

    from vae.data.sources.csv_file import read_csv

    columns = {
        name: [normalize_text(cell or "") for cell in cells.to_pylist()]
        for name, cells in read_csv(path).columns.items()
    }
    return {name: np.array(cells, STRING_DTYPE) for name, cells in columns.items() if any(cells)}


def _match_rows_to_items(
    columns: _Columns, splits: Mapping[SplitName, RawSplit], path: Path
) -> tuple[_Columns, IndicesBySplit]:
    """Return the annotation columns, without identifiers, and the index of each item's row."""
    item_counts = [split.count for split in splits.values()]
    item_count, row_count = sum(item_counts), max(map(len, columns.values()), default=0)
    if item_paths := list_item_paths(splits):  # files have no order that a user could rely on
        filename_column, row_indices = _match_rows_by_filename(item_paths, columns, path)
    elif row_count != item_count:
        is_off_by_one = abs(row_count - item_count) == 1
        hint = "; a header must be text that differs from the values below it" if is_off_by_one else ""
        raise InputError(f"{path} has {row_count:,} rows, expected one for each of the {item_count:,} items{hint}")
    elif list(splits) != sorted(splits, key=["train", "validation", "test"].index):
        raise InputError(
            f"{path} cannot be matched to splits that are stored in the order {', '.join(splits)}; "
            "store the annotations in the .npz file"
        )
    elif index_column := next(
        (name for name, column in columns.items() if _is_shuffled_index(parse_numeric_column(column))), None
    ):
        raise InputError(
            f"{path}: the column {index_column} is an unsorted row index. "
            "Sort the file by it if it holds each item's index, or remove it"
        )
    else:
        filename_column, row_indices = None, np.arange(row_count)
    parsed = {name: parse_numeric_column(column) for name, column in columns.items() if name != filename_column}
    annotations = {
        name: column for name, column in parsed.items() if not (_is_consecutive(column) or is_id_column_name(name))
    }
    if not annotations:
        raise InputError(f"{path} has no annotation column: it contains only file names, identifiers or row indices")
    return annotations, dict(zip(splits, np.split(row_indices, np.cumsum(item_counts)[:-1]), strict=True))


def _validate_no_missing_values(columns: _Columns, path: Path) -> None:
    for name, column in columns.items():
        if (is_missing := np.isin(column.astype(STRING_DTYPE), ["", "nan"])).any():
            raise InputError(f"{path}: {name} is missing in row {is_missing.argmax() + 1:,}; every row needs a value")


def _is_shuffled_index(column: NDArray[Any]) -> bool:
    return _is_consecutive(np.sort(column)) and not _is_consecutive(column)


def parse_numeric_column(column: NDArray[Any]) -> NDArray[Any]:
    """Convert strings to int64 or float64 if all of them are numeric. Otherwise return `column` unchanged."""
    for dtype in (np.int64, np.float64) if column.dtype.kind in "UT" else ():
        with suppress(ValueError, OverflowError):
            return column.astype(dtype)
    return column


def _is_consecutive(column: NDArray[Any]) -> bool:
    return column.dtype.kind in "iu" and bool((np.diff(column) == 1).all())


def _match_rows_by_filename(item_paths: list[Path], columns: _Columns, path: Path) -> tuple[str, NDArray[np.int64]]:
    """Return the name of the column that holds file names, and the index of each item's row.

    A cell matches the trailing components of an item's path: with its extension, or without it if no column does.
    """
    candidates: dict[str, list[int | None]] = {}
    for paths in (item_paths, [item_path.with_suffix("") for item_path in item_paths]):
        suffixes_by_item = list(map(_list_path_suffixes, paths))
        for name, column in columns.items():
            rows_by_path = {Path(str(cell).replace("\\", os.sep)).parts: row for row, cell in enumerate(column)}
            rows = [
                next((rows_by_path[suffix] for suffix in suffixes if suffix in rows_by_path), None)
                for suffixes in suffixes_by_item
            ]
            if len(rows_by_path) == len(column) and rows.count(None) < len(rows):
                candidates[name] = rows
        if candidates:
            break
    else:
        raise InputError(f"{path} needs a column of unique file names, such as {item_paths[0].name}")
    filename_column = min(candidates, key=lambda name: candidates[name].count(None))
    row_indices = candidates[filename_column]
    if conflicts := [name for name, rows in candidates.items() if None not in rows and rows != row_indices]:
        raise InputError(
            f"{path}: the columns {filename_column} and {conflicts[0]} both match the file names, "
            "in different orders; remove one"
        )
    if unmatched := [item_path.name for item_path, row in zip(item_paths, row_indices, strict=True) if row is None]:
        raise InputError(f"{path} has no row for {len(unmatched):,} of the files: {format_names(unmatched)}")
    if len(set(row_indices)) < len(item_paths):
        raise InputError(
            f"{path}: files in different directories have the same name, "
            f"so the column {filename_column} must include their directories"
        )
    return filename_column, np.array(row_indices)


def _list_path_suffixes(path: Path) -> list[tuple[str, ...]]:
    """Return every run of trailing components of `path`, longest first."""
    components = Path(normalize_text(str(path))).parts
    return [components[start:] for start in range(len(components))]


def _select_labels(columns: _Columns, path: Path) -> NDArray[Any]:
    candidates = {name: column for name, column in columns.items() if tokenize_name(name) & LABEL_WORDS} or columns
    _validate_no_missing_values(candidates, path)
    is_ambiguous = len(candidates) > 1 and any(column.dtype == STRING_DTYPE for column in candidates.values())
    if is_ambiguous or (labels := to_class_labels(np.stack([*candidates.values()], axis=1))) is None:
        raise InputError(f"{path} has the columns {format_names(columns, 8)}; name exactly one of them 'label'")
    return labels


def encode_labels(
    labels_by_split: Mapping[SplitName, Sequence[Any] | NDArray[Any]], options: DataOptions
) -> tuple[IndicesBySplit, list[str]]:
    """Convert labels to class indices. A split in which any label is None counts as unlabeled.

    Returns:
        The indices by split, and the class names. Both are empty if there is only one class, more than 1,000
        classes, or more than half as many classes as training items.

    Raises:
        InputError: If both would be empty although `options.labels` is set.
    """
    arrays = {
        split: array for split, labels in labels_by_split.items() if (array := to_label_array(labels)).dtype != object
    }
    if any(array.dtype.kind in "UT" for array in arrays.values()):
        arrays = {split: array.astype(STRING_DTYPE) for split, array in arrays.items()}
    classes, indices = np.unique(np.concatenate([*arrays.values()]) if "train" in arrays else [], return_inverse=True)
    are_integral_floats = classes.dtype.kind == "f" and (np.isfinite(classes) & (classes == classes.round())).all()
    max_class_count = min(_MAX_CLASS_COUNT, len(arrays.get("train", ())) // 2)
    if 2 <= len(classes) <= max_class_count:
        class_names = list(map(str, classes.astype(np.int64) if are_integral_floats else classes))
        boundaries = np.cumsum([len(array) for array in arrays.values()])[:-1]
        return dict(zip(arrays, np.split(indices, boundaries), strict=True)), class_names
    if options.labels:
        raise InputError(f"data.labels has {len(classes):,} distinct values, expected from 2 to {max_class_count:,}")
    return {}, []


def encode_factors(factors_by_split: Mapping[SplitName, Factors]) -> tuple[IndicesBySplit, list[str]]:
    """Return the level indices of the non-constant factors by split, each of shape (N, F), and their names."""
    if "train" not in factors_by_split:
        return {}, []
    if len({len(factors.names) for factors in factors_by_split.values()}) > 1:
        raise InputError("data.factors: every split must have the same number of factors")
    values = np.concatenate([factors.values for factors in factors_by_split.values()])
    columns = zip(factors_by_split["train"].names, values.T, strict=True)
    levels_by_name = {name: levels for name, column in columns if (levels := _discretize_factor(column, name)).any()}
    if not levels_by_name:
        return {}, []
    boundaries = np.cumsum([len(factors.values) for factors in factors_by_split.values()])[:-1]
    split_levels = np.split(np.stack([*levels_by_name.values()], axis=1), boundaries)
    return dict(zip(factors_by_split, split_levels, strict=True)), list(levels_by_name)


def _discretize_factor(column: NDArray[Any], name: str) -> NDArray[np.int64]:
    """Return each value's index among the sorted distinct values, or its equal-frequency bin if there are many."""
    if column.dtype.kind == "f" and not np.isfinite(column).all():
        raise InputError(f"data.factors: {name} contains NaN or infinity")
    values, levels, counts = np.unique(column, return_inverse=True, return_counts=True)
    if column.dtype.kind not in "biuf":
        strings = [str(value) for value in values if parse_numeric_column(np.array([value], str)).dtype.kind == "U"]
        if 0 < len(strings) < len(values) or len(values) > _MAX_LEVEL_COUNT:
            raise InputError(
                f"data.factors: {name} must hold only numbers, or only strings with at most {_MAX_LEVEL_COUNT} "
                f"distinct values, got {format_names(strings)}"
            )
    if len(values) <= _MAX_LEVEL_COUNT or _is_consecutive(values):
        return levels
    bins = (counts.cumsum() - counts) * _BIN_COUNT // len(column)
    return np.unique(bins[levels], return_inverse=True)[1]
