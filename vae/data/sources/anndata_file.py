"""Reads AnnData, from an `.h5ad` file or from memory, with one row per cell and one column per gene."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, override

import numpy as np
from numpy.typing import NDArray

from vae.data.label_arrays import to_label_array
from vae.data.modality import COUNTS
from vae.data.options import is_annotation_file
from vae.data.raw import RawArray, are_nonnegative_integers, compute_rows_per_chunk, sample_rows
from vae.data.request import ReadRequest
from vae.data.sources.base import Source, SourceContent
from vae.data.sources.hdf5 import list_hdf5_files, validate_hdf5_fits_in_memory
from vae.data.sources.stored_array import import_hdf5_dependency
from vae.data.sparse import Items, SparseRows
from vae.errors import InputError
from vae.support.formatting import format_names


@dataclass(frozen=True)
class AnnDataFile(Source):
    """An `.h5ad` file."""

    path: Path

    @override
    def list_files(self) -> list[Path]:
        return list_hdf5_files(self.path)

    @override
    def read(self, request: ReadRequest) -> SourceContent:
        anndata = import_hdf5_dependency("anndata", self.path)
        try:
            validate_hdf5_fits_in_memory(self.path)
            with warnings.catch_warnings(action="ignore"):
                adata = anndata.read_h5ad(self.path)
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{self.path} is corrupt or is not an .h5ad file: {error}") from None
        return read_anndata(adata, str(self.path), request)


def read_anndata(adata: Any, source_name: str, request: ReadRequest) -> SourceContent:
    """Select the matrix of `adata` that holds the items, with its labels and batches from `adata.obs`.

    Args:
        adata: An `anndata.AnnData`.
        source_name: Its name in messages.
        request: How to read it. Unless `data.kind` is set, the modality is counts.

    Raises:
        InputError: If the matrix is missing or ambiguous, or an `obs` column is missing or has missing values.
    """
    options = request.options
    matrices = _list_matrices(adata)
    expects_counts = request.modality_name in ("auto", COUNTS.name)
    key = options.key or request.trained_key or "X"
    if not options.key and expects_counts:
        key = _infer_counts_key(matrices, source_name, request.trained_key)
    if key not in matrices and key.removeprefix("layers/") in adata.layers:
        key = key.removeprefix("layers/")
    if key not in matrices:
        raise InputError(f"data.key={key}: {source_name} has no such matrix; choose one of {format_names(matrices, 8)}")

    def read_obs_column(option: str, name: str | None) -> NDArray[Any] | None:
        if name and name not in adata.obs:
            raise InputError(
                f"data.{option}={name}: {source_name} has no such column in obs; "
                f"choose one of {format_names(adata.obs, 8)}"
            )
        if name and adata.obs[name].isna().any():
            raise InputError(
                f"data.{option}={name}: {source_name} has a missing value in that column, "
                f"in row {adata.obs[name].isna().idxmax()}"
            )
        return to_label_array(adata.obs[name].tolist()) if name else None

    labels = read_obs_column("labels", None if is_annotation_file(options.labels or "") else options.labels)
    batch_key = request.get_batch_key(adata.obs)
    var_names = (adata.raw if key == "raw" and adata.raw is not None else adata).var_names
    gene_names = tuple(
        map(str, import_hdf5_dependency("anndata", Path(source_name)).utils.make_index_unique(var_names))
    )
    array = RawArray(
        f"{key} in {source_name}",
        _to_rows(matrices[key]),
        labels,
        None,
        read_obs_column("batch", batch_key),
        gene_names,
        [*adata.obs_names],
    )
    request = request.with_options(kind=COUNTS.name) if expects_counts else request
    return SourceContent({"train": array}, request, key=key, leading_notes=[f"rows from {key} (data.key)"])


def _list_matrices(adata: Any) -> dict[str, Any]:
    """Return the matrices of `adata` by `data.key`. A layer that collides with `X` or `raw` is `layers/NAME`."""
    attributes = {"X": adata.X, "raw": None if adata.raw is None else adata.raw.X}
    matrices = {name: matrix for name, matrix in attributes.items() if matrix is not None}
    for name, layer in adata.layers.items():
        if name is not None:  # the layer None is an alias of X
            matrices[f"layers/{name}" if name in matrices else name] = layer
    return matrices


def _infer_counts_key(matrices: dict[str, Any], source_name: str, trained_key: str | None) -> str:
    """Return the key of the matrix of non-negative integers, or `X` if there is none.

    `trained_key` is tried first, then the conventional keys `X` and `counts`, and only then the other matrices.
    """
    for keys in ([trained_key or ""], ["X", "counts"], list(matrices)):
        present = ((key, _to_rows(matrices[key])) for key in keys if key in matrices)
        candidates = {key: rows for key, rows in present if are_nonnegative_integers(sample_rows(rows))}
        if candidates:
            first_key, *other_keys = candidates
            if all(_are_matrices_equal(candidates[first_key], candidates[key]) for key in other_keys):
                return first_key
            raise InputError(
                f"{source_name} has different integer matrices in {format_names(candidates, 8)}; "
                "set data.key to one of them"
            )
    return "X"


def _are_matrices_equal(first: Items, second: Items) -> bool:
    if first.shape != second.shape:
        return False
    if isinstance(first, SparseRows) and isinstance(second, SparseRows):
        return not (first.matrix != second.matrix).nnz
    starts = range(0, len(first), compute_rows_per_chunk(first.shape[1] * first.dtype.itemsize))
    chunks = (slice(start, start + starts.step) for start in starts)
    return all(np.array_equal(first[rows], second[rows]) for rows in chunks)


def _to_rows(matrix: Any) -> Items:
    return SparseRows(matrix) if hasattr(matrix, "tocsr") else np.asarray(matrix)
