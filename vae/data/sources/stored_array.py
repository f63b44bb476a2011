"""An array in a file, which is loaded lazily, and the errors of reading one."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from PIL import Image

from vae.data.modality import Shape
from vae.data.request import ReadRequest
from vae.data.sparse import Items
from vae.errors import InputError

SINGLE_ARRAY_KEY = ""  # the name of a file's only array
# Pillow and SciPy also raise TypeError for a corrupt header, and h5py and torch RuntimeError.
_CORRUPT_FILE_ERRORS = (
    ValueError,
    EOFError,
    OSError,
    IndexError,
    OverflowError,
    TypeError,
    RuntimeError,
    BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class StoredArray:
    """An array whose shape is known from the file's header, and whose values are loaded on first use.

    Attributes:
        path: The file.
        shape: The array's shape.
        load: Reads the values.
        layout: The order of the axes, if the file declares it.
    """

    path: Path
    shape: Shape
    load: Callable[[], Items]
    layout: str | None = None

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @cached_property
    def values(self) -> Items:
        """The cached result of `load`."""
        with translate_read_errors(self.path):
            return self.load()

    def apply_layout(self, request: ReadRequest) -> ReadRequest:
        """Return `request` with the declared layout, unless `data.layout` or `data.shape` overrides it."""
        if not self.layout or request.options.layout != "auto" or request.options.shape:
            return request
        return request.with_options(layout=self.layout)


NamedArrays = dict[str, StoredArray | None]  # None for an entry that is not a plain array


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert the exceptions that libraries raise for a corrupt or oversized file at `path` to `InputError`."""
    try:
        yield
    except _CORRUPT_FILE_ERRORS as error:
        raise InputError(f"{path} is corrupt or is not a plain numeric array: {error}") from None
    except (MemoryError, Image.DecompressionBombError) as error:  # the header did not declare the size
        raise InputError(f"{path} is too large to read: {error}") from None


def import_hdf5_dependency(module_name: str, path: Path) -> Any:
    """Import a module of the `hdf5` extra, which reading `path` requires. Raise `InputError` if it is not installed."""
    try:
        return import_module(module_name)
    except ImportError:
        raise InputError(f"reading {path.name} requires {module_name}: pip install 'vae-sweep[hdf5]'") from None
