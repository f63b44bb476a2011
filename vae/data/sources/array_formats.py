"""Lists the named arrays in a file of each format.

No reader unpickles arbitrary objects. Most arrays are memory-mapped, so they can be larger than memory.
"""

import math
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vae.data.modality import Shape
from vae.data.request import ReadRequest
from vae.data.size_limits import validate_mapped_file_size, validate_memory_size
from vae.data.sources.hdf5 import HDF5_SUFFIXES, list_hdf5_arrays
from vae.data.sources.matlab import list_matlab_arrays
from vae.data.sources.stored_array import SINGLE_ARRAY_KEY, NamedArrays, StoredArray
from vae.data.sources.tiff import list_tiff_arrays
from vae.data.sparse import SparseRows


def _list_npy_arrays(path: Path, request: ReadRequest) -> NamedArrays:
    values = np.lib.format.open_memmap(path, "r")
    return {SINGLE_ARRAY_KEY: StoredArray(path, values.shape, lambda: values)}


def _list_npz_arrays(path: Path, request: ReadRequest) -> NamedArrays:
    def load(member: zipfile.ZipInfo) -> NDArray[Any]:
        validate_mapped_file_size(f"{member.filename} in {path}", member.file_size, request.scratch_directory)
        with zipfile.ZipFile(path) as archive:
            return np.lib.format.open_memmap(archive.extract(member, request.scratch_directory), "r")

    arrays, byte_count = NamedArrays(), 0
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            arrays[name := member.filename.removesuffix(".npy")] = None
            with suppress(ValueError), archive.open(member) as file:  # the member is not an .npy file
                shape, dtype = _read_npy_header(file)
                byte_count += math.prod(shape) * dtype.itemsize
                arrays[name] = None if dtype.hasobject else StoredArray(path, shape, partial(load, member))
    if not {"data", "format", "shape"} <= arrays.keys():
        return arrays
    from scipy.sparse import load_npz

    validate_memory_size(str(path), byte_count)
    rows = SparseRows.from_matrix(load_npz(path), str(path))
    return {SINGLE_ARRAY_KEY: StoredArray(path, rows.shape, lambda: rows)}


def _read_npy_header(file: Any) -> tuple[Shape, np.dtype[Any]]:
    is_version_1 = np.lib.format.read_magic(file) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(file)
    return shape, dtype


def _list_torch_arrays(path: Path, request: ReadRequest) -> NamedArrays:
    import pickle

    import torch

    def load(tensor: torch.Tensor) -> Any:
        # A sparse or expanded tensor stores fewer values than its shape has.
        validate_memory_size(
            f"a tensor of shape {tuple(tensor.shape)} in {path}", tensor.numel() * tensor.element_size()
        )
        return tensor_to_array(tensor)

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            validate_memory_size(str(path), sum(member.file_size for member in archive.infolist()))
    try:
        content = torch.load(path, "cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, KeyError) as error:
        raise ValueError("only tensors are loaded from it, because unpickling other objects could run code") from error
    if isinstance(content, tuple | list):  # like TensorDataset.tensors
        content = dict(zip(("x", "y"), content, strict=True)) if len(content) == 2 else {}
    values_by_name = content if isinstance(content, dict) else {SINGLE_ARRAY_KEY: content}
    return {
        str(name): StoredArray(path, tuple(value.shape), partial(load, value))
        if isinstance(value, torch.Tensor)
        else None
        for name, value in values_by_name.items()
    }


def tensor_to_array(tensor: Any) -> Any:
    """Convert `tensor` to a dense NumPy array. Floats narrower than 32 bits become float32."""
    dense = tensor.detach().cpu().to_dense()
    return (dense.float() if dense.is_floating_point() and dense.element_size() < 4 else dense).numpy()


ARRAY_READERS: dict[str, Callable[[Path, ReadRequest], NamedArrays]] = {
    ".npy": _list_npy_arrays,
    ".npz": _list_npz_arrays,
    ".mat": list_matlab_arrays,
    **dict.fromkeys(HDF5_SUFFIXES, list_hdf5_arrays),
    **dict.fromkeys([".pt", ".pth"], _list_torch_arrays),
    **dict.fromkeys([".tif", ".tiff"], list_tiff_arrays),
}
