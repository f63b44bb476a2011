"""Reads the datasets of an HDF5 file, including external links and virtual datasets."""

import glob
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vae.data.label_arrays import STRING_DTYPE
from vae.data.request import ReadRequest
from vae.data.size_limits import validate_mapped_file_size, validate_memory_size
from vae.data.sources.split_names import LABEL_WORDS, find_split_in_name, tokenize_name
from vae.data.sources.stored_array import NamedArrays, StoredArray, import_hdf5_dependency
from vae.errors import InputError

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")


def list_hdf5_arrays(path: Path, request: ReadRequest) -> NamedArrays:
    """Return the numeric and string datasets of the HDF5 file at `path` by name.

    Raises:
        InputError: If a link that may be needed is broken, or the file is in the 10x Genomics format.
    """
    h5py, options = import_hdf5_dependency("h5py", path), request.options
    requested_names = [
        name for name in (options.key or request.trained_key, options.labels, options.factors, options.batch) if name
    ]
    arrays, broken_links = NamedArrays(), {}

    def add_dataset(name: str, dataset: Any) -> None:
        is_supported = dataset.dtype.kind in "buif" or h5py.check_string_dtype(dataset.dtype)
        if is_supported and dataset.size and dataset.ndim and not name.startswith("#"):  # MATLAB's internal groups
            arrays[name] = StoredArray(
                path, dataset.shape, partial(_load_dataset, path, name, request.scratch_directory)
            )

    with h5py.File(path) as file:
        for name, node in _iter_nodes(h5py, file, "", set()):
            if isinstance(node, h5py.Dataset):
                add_dataset(name, node)
            elif isinstance(node, str):
                arrays[name], broken_links[name] = None, node
        for name in requested_names:  # it may be an alias of a dataset, which _iter_nodes skips
            if name not in arrays and isinstance(node := file.get(name), h5py.Dataset):
                add_dataset(name, node)
    has_items = any(array and array.ndim > 1 for array in arrays.values())
    for name, target in broken_links.items():
        is_requested = any(f"{requested_name}/".startswith(f"{name}/") for requested_name in requested_names)
        is_inferred = not options.key and (find_split_in_name(name) or tokenize_name(name) & LABEL_WORDS)
        if is_requested or is_inferred or not has_items:
            raise InputError(f"{name} in {path} is a link to {target}, which cannot be opened")
    if not has_items and {"barcodes", "indptr"} <= {name.rpartition("/")[2] for name in arrays}:
        raise InputError(
            f"{path} has 10x Genomics' HDF5 format, which is not supported. "
            "Read it with scanpy.read_10x_h5, and pass the AnnData or save it as .h5ad"
        )
    return arrays


def list_hdf5_files(path: Path) -> list[Path]:
    """Return `path` and the files that back its datasets. Errors are ignored here, and raised when it is read."""
    files = [path]
    with suppress(InputError, OSError, RuntimeError), (h5py := import_hdf5_dependency("h5py", path)).File(path) as file:
        for _, node in _iter_nodes(h5py, file, "", set()):
            if isinstance(node, h5py.Dataset):
                with suppress(InputError):
                    files.extend(_iter_backing_files(h5py, node))
    return list(dict.fromkeys(files))


def validate_hdf5_fits_in_memory(path: Path) -> None:
    """Raise `InputError` unless all datasets in `path` fit in memory, for a library that loads the entire file."""
    h5py, byte_count = import_hdf5_dependency("h5py", path), 0
    with h5py.File(path) as file:
        for _, node in _iter_nodes(h5py, file, "", set()):
            if isinstance(node, h5py.Dataset):
                _validate_backing_files(h5py, node)
                byte_count += (node.size or 0) * node.dtype.itemsize
    validate_memory_size(str(path), byte_count)


def _iter_nodes(h5py: Any, group: Any, prefix: str, visited: set[tuple[str, int]]) -> Iterator[tuple[str, Any]]:
    """Yield each object once, by its hard link if it has one. A broken link yields its target as a string."""

    def mark_visited(node: Any) -> bool:
        identity = os.path.realpath(node.file.filename), h5py.h5o.get_info(node.id).addr
        is_new = identity not in visited
        visited.add(identity)
        return is_new

    mark_visited(group)
    links: dict[str, Any] = {}
    group.visititems_links(links.__setitem__)
    for name, link in sorted(links.items(), key=lambda entry: not isinstance(entry[1], h5py.HardLink)):
        try:
            node = group[name]
        except (KeyError, OSError, RuntimeError):
            if isinstance(link, h5py.HardLink):
                raise OSError(f"cannot open {name}") from None
            yield prefix + name, f"{link.path} in {getattr(link, 'filename', 'the same file')}"
            continue
        if not mark_visited(node):
            continue
        if isinstance(node, h5py.Group) and not isinstance(link, h5py.HardLink):
            yield from _iter_nodes(h5py, node, f"{prefix}{name}/", visited)
        else:
            yield prefix + name, node


def _load_dataset(path: Path, name: str, scratch_directory: Path) -> NDArray[Any]:
    h5py = import_hdf5_dependency("h5py", path)
    with h5py.File(path) as file:
        dataset = file[name]
        _validate_backing_files(h5py, dataset)
        description, byte_count = f"{name} {dataset.shape} in {path}", dataset.size * dataset.dtype.itemsize
        if h5py.check_string_dtype(dataset.dtype):
            validate_memory_size(description, byte_count + dataset.size * STRING_DTYPE.itemsize)
            return np.asarray(dataset.asstr()[...], STRING_DTYPE)
        validate_mapped_file_size(description, byte_count, scratch_directory)
        copy_path = Path(tempfile.mkdtemp(dir=scratch_directory), "dataset.npy")
        copy: NDArray[Any] = np.lib.format.open_memmap(copy_path, "w+", dataset.dtype, dataset.shape)
        dataset.read_direct(copy)
    return copy


def _validate_backing_files(h5py: Any, dataset: Any) -> None:
    """Raise `InputError` if a source of a virtual dataset is missing. HDF5 would silently return the fill value."""
    list(_iter_backing_files(h5py, dataset))


def _iter_backing_files(h5py: Any, dataset: Any, ancestors: tuple[Any, ...] = ()) -> Iterator[Path]:
    """Yield the files that hold the values of `dataset`, and raise `InputError` if one cannot supply them."""
    yield (path := Path(dataset.file.filename))
    yield from filter(Path.exists, (Path(name) for name, _, _ in dataset.external or ()))
    description = f"the virtual dataset {dataset.name} in {path}"
    if dataset in ancestors:
        raise InputError(f"{description} is its own source")
    for mapping in dataset.virtual_sources() if dataset.is_virtual else ():
        source_paths = _find_source_files(mapping.file_name, path)
        if "%b" in mapping.file_name + mapping.dset_name:  # an unlimited series, which ends with its last source
            yield from source_paths
            continue
        if not source_paths:
            raise InputError(f"{description} reads from {mapping.file_name}, which is missing")
        with h5py.File(source_paths[0]) as file:
            source = file.get(mapping.dset_name.replace("%%", "%"))
            if not isinstance(source, h5py.Dataset) or not _covers_mapping(h5py, source, mapping):
                raise InputError(
                    f"{description} reads from {mapping.dset_name} in {source_paths[0]}, which is missing or too small"
                )
            yield from _iter_backing_files(h5py, source, (*ancestors, dataset))


def _covers_mapping(h5py: Any, source: Any, mapping: Any) -> bool:
    selection = mapping.src_space
    if selection.get_select_type() == h5py.h5s.SEL_ALL:
        return bool(source.size >= mapping.vspace.get_select_npoints())
    if selection.get_select_type() != h5py.h5s.SEL_HYPERSLABS:
        return True
    if selection.is_regular_hyperslab() and any(
        h5py.h5s.UNLIMITED in values for values in selection.get_regular_hyperslab()
    ):
        return True
    _, last_indices = selection.get_select_bounds()
    return all(index < length for index, length in zip(last_indices, source.shape, strict=False))


def _find_source_files(name: str, virtual_path: Path) -> list[Path]:
    """Search in the order that HDF5 documents for `H5Pset_virtual`. `%b` in `name` is any block number."""
    if name == ".":
        return [virtual_path]
    pattern = Path(glob.escape(name).replace("%b", "*").replace("%%", "%"))
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(virtual_path.parent)).split(os.pathsep)
    directories = [*map(Path, filter(None, prefixes)), virtual_path.parent, Path.cwd(), virtual_path.resolve().parent]
    searches = [(directory, pattern.name if pattern.is_absolute() else str(pattern)) for directory in directories]
    if pattern.is_absolute():
        searches.insert(0, (Path(pattern.anchor), str(pattern.relative_to(pattern.anchor))))
    return next(
        filter(None, (sorted(directory.glob(relative_pattern)) for directory, relative_pattern in searches)), []
    )
