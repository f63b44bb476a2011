"""Sparse storage for items that are mostly zero."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vae.data.size_limits import validate_memory_size
from vae.errors import InputError

_CSR_ARRAYS = ("data", "indices", "indptr")


class SparseRows:
    """A SciPy matrix in CSR format, with an array's `len`, `shape` and row indexing. `np.asarray` makes it dense."""

    ndim = 2

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix.tocsr()
        self.shape: tuple[int, int] = matrix.shape
        self.dtype: np.dtype[Any] = matrix.dtype
        self.size = self.shape[0] * self.shape[1]

    @staticmethod
    def from_matrix(matrix: Any, name: str) -> "SparseRows":
        """Validate and wrap a user's SciPy `matrix`. `name` is for messages.

        Raises:
            InputError: If it is not two-dimensional, or the CSR offsets, one for each row, would not fit in memory.
        """
        if matrix.ndim != 2:
            raise InputError(f"{name} is a sparse array of shape {matrix.shape}, expected two axes")
        validate_memory_size(
            f"indexing {name}, of shape {matrix.shape},", matrix.shape[0] * np.dtype(np.int64).itemsize
        )
        return SparseRows(matrix)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, indices: Any) -> "SparseRows":
        return SparseRows(self.matrix[indices if isinstance(indices, slice) else np.asarray(indices)])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.matrix.toarray(), dtype)

    @staticmethod
    def write_chunks(chunks: Iterable[NDArray[Any]], stem: Path) -> None:
        """Write dense `chunks` as one CSR matrix, with each of its arrays in a file `<stem>.<name>.npy`."""
        from scipy import sparse

        matrix = sparse.vstack([sparse.csr_array(chunk) for chunk in chunks], "csr")
        for name in (*_CSR_ARRAYS, "shape"):
            np.save(f"{stem}.{name}.npy", getattr(matrix, name))

    @staticmethod
    def from_saved_arrays(arrays: dict[str, NDArray[Any]]) -> dict[str, "SparseRows"]:
        """Rebuild each matrix that `write_chunks` saved, by its stem, from a directory's `arrays` by file stem."""
        stems = [name.removesuffix(".indptr") for name in arrays if name.endswith(".indptr")]
        if not stems:
            return {}
        from scipy.sparse import csr_array

        csr_arrays = {stem: tuple(arrays[f"{stem}.{name}"] for name in _CSR_ARRAYS) for stem in stems}
        return {stem: SparseRows(csr_array(csr_arrays[stem], arrays[f"{stem}.shape"].tolist())) for stem in stems}


Items = NDArray[Any] | SparseRows
