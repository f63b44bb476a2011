"""Reads IDX files, the format of MNIST. They are memory-mapped, so they can be larger than memory."""

import gzip
import math
import re
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, override

import numpy as np
from numpy.typing import NDArray

from vae.data.raw import CHUNK_BYTES, RawArray, SplitName
from vae.data.request import ReadRequest
from vae.data.size_limits import validate_mapped_file_size
from vae.data.sources.base import Source, SourceContent
from vae.errors import InputError

_IDX_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


@dataclass(frozen=True)
class IdxFile(Source):
    """An IDX file of images. Its labels and test split are the sibling files with MNIST's naming scheme."""

    path: Path
    is_shuffled: bool = False

    @staticmethod
    def find_at_path(path: Path) -> "IdxFile | None":
        """Return the source for `path` if it is an IDX file, or for the IDX training images in that directory.

        Raises:
            InputError: If the directory has several files of training images.
        """
        if path.is_file():
            has_idx_name = re.search(r"(idx\d?|ubyte)(\.gz)?$", path.name, re.I)
            return IdxFile(path) if has_idx_name or _is_gzipped_idx(path) else None
        candidates = sorted(file for file in path.glob("*train-images?idx3-ubyte*") if not file.name.startswith("."))
        if len({file.name.removesuffix(".gz") for file in candidates}) > 1:
            raise InputError(
                f"{path} contains {', '.join(file.name for file in candidates)}; set data.source to one of these files"
            )
        return IdxFile(candidates[0]) if candidates else None

    @override
    def list_files(self) -> list[Path]:
        return [
            file
            for images_path in self._get_split_paths().values()
            for file in (images_path, _find_labels_file(images_path))
            if file
        ]

    @override
    def read(self, request: ReadRequest) -> SourceContent:
        arrays: dict[SplitName, RawArray] = {}
        for split, file in self._get_split_paths().items():
            images, label_file = _memory_map_idx(file, request.scratch_directory), _find_labels_file(file)
            labels = _memory_map_idx(label_file, request.scratch_directory) if label_file else None
            if labels is not None and labels.shape != images.shape[:1]:
                raise InputError(
                    f"{label_file} has shape {labels.shape}, expected one label for each of {len(images):,} images"
                )
            arrays[split] = RawArray(str(file), images, labels)
        return SourceContent(arrays, request, is_shuffled=self.is_shuffled)

    def _get_split_paths(self) -> dict[SplitName, Path]:
        test_path = _find_sibling_file(self.path, {"train": "t10k"}) or _find_sibling_file(self.path, {"train": "test"})
        return {"train": self.path, "test": test_path} if test_path else {"train": self.path}


def _is_gzipped_idx(path: Path) -> bool:
    with suppress(OSError, EOFError, zlib.error), gzip.open(path) as file:
        magic = file.read(3)
        return path.suffix.lower() == ".gz" and magic in [bytes([0, 0, code]) for code in _IDX_DTYPES]
    return False


def _find_labels_file(images_path: Path) -> Path | None:
    return _find_sibling_file(images_path, {"images": "labels", "idx3": "idx1"})


def _find_sibling_file(file: Path, replacements: dict[str, str]) -> Path | None:
    """Return the existing file, gzipped or not, whose name is that of `file` after `replacements`."""
    original_name = file.name.removesuffix(".gz")
    name = re.sub("|".join(replacements), lambda match: replacements[match[0]], original_name)
    return next(
        (path for path in map(file.with_name, (name, f"{name}.gz")) if name != original_name and path.is_file()), None
    )


def is_complete_idx_file(file: Path) -> bool:
    """Return whether the uncompressed IDX `file` exists and has the size that its header declares."""
    try:
        return _memory_map_idx(file, file.parent) is not None
    except (OSError, InputError):
        return False


def _memory_map_idx(file: Path, scratch_directory: Path) -> NDArray[Any]:
    is_gzipped = file.suffix.lower() == ".gz"
    try:
        with gzip.open(file) if is_gzipped else file.open("rb") as stream:
            *zeros, type_code, axis_count = stream.read(4)
            shape = tuple(np.frombuffer(stream.read(4 * axis_count), ">i4").tolist())
            dtype = np.dtype(_IDX_DTYPES[type_code])
            if is_gzipped:
                byte_count = math.prod(shape) * dtype.itemsize
                validate_mapped_file_size(f"{file}, of shape {shape},", byte_count, scratch_directory)
                with (scratch_directory / file.name).open("wb") as decompressed:
                    while decompressed.tell() <= byte_count and (chunk := stream.read(CHUNK_BYTES)):
                        decompressed.write(chunk)
        data_path, offset = (scratch_directory / file.name, 0) if is_gzipped else (file, 4 + 4 * axis_count)
        values = np.memmap(data_path, dtype, "r", offset=offset)
        if zeros == [0, 0] and values.size == math.prod(shape):
            return values.reshape(shape)
    except (ValueError, KeyError, EOFError, gzip.BadGzipFile, zlib.error):
        pass
    raise InputError(f"{file} is truncated or is not an IDX file")
