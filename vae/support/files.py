"""Atomic file writes, temporary paths and directory cleanup."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from vae.errors import WriteError

if TYPE_CHECKING:
    from PIL.Image import Image

StrPath = str | os.PathLike[str]


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` in the block to a `WriteError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise WriteError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds. Parent directories are created.

    Raises:
        WriteError: If the file cannot be written.
    """
    partial_path = path.with_name(f".partial-{os.getpid()}-{path.name}")
    with wrap_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial_path
            with partial_path.open("rb+") as file:
                os.fsync(file.fileno())
            partial_path.replace(path)
        finally:
            partial_path.unlink(missing_ok=True)


def strip_partial_prefix(name: str) -> str:
    """Return the final name of a temporary file of `atomic_write`. Any other name is returned unchanged."""
    return re.sub(r"^(\.partial-\d+-)+", "", name)


def remove_empty_directories(root: Path) -> None:
    """Remove each directory without files, at or below `root`. Symbolic links are not followed."""
    for directory, _, _ in [] if root.is_symlink() else root.walk(top_down=False):
        with suppress(OSError):  # the directory is not empty
            directory.rmdir()


@contextmanager
def temporary_path(name: str) -> Iterator[Path]:
    """Yield a path with the base name of `name`, in a temporary directory that is deleted on exit."""
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory, Path(name).name)


def write_array(chunks: Iterable[NDArray[Any]], row_count: int, path: Path) -> None:
    """Stream `chunks`, which have `row_count` rows in total, to an `.npy` file atomically."""
    with atomic_write(path) as partial_path, partial_path.open("wb") as file:
        for chunk in chunks:
            if file.tell() == 0:
                header = {"descr": chunk.dtype.str, "fortran_order": False, "shape": (row_count, *chunk.shape[1:])}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(np.ascontiguousarray(chunk).data)


def save_png(image: "Image", path: Path) -> None:
    """Write `image` to a PNG file atomically, with fast compression."""
    with atomic_write(path) as partial_path:
        image.save(partial_path, "PNG", compress_level=1)
