"""Reads a directory with one file per item. Its subdirectories may be classes or splits."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import override

import numpy as np
from PIL import Image

from vae.data.modality import VOLUME, Modality
from vae.data.raw import RawArray, SplitName
from vae.data.request import ReadRequest
from vae.data.size_limits import validate_mapped_file_size
from vae.data.sources.array_file import list_arrays
from vae.data.sources.base import ImageSplits, Note, RawImages, Source, SourceContent
from vae.data.sources.directory_layout import DirectoryRole, Subdirectory, infer_directory_roles
from vae.data.sources.file_formats import create_format_error
from vae.data.sources.split_names import find_split_in_name
from vae.data.sources.stored_array import SINGLE_ARRAY_KEY, StoredArray
from vae.errors import InputError
from vae.support.formatting import format_names
from vae.support.progress import iter_with_progress

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".pgm", ".ppm")
_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir"}


@dataclass(frozen=True)
class DirectorySource(Source):
    """A directory with one image or array file for each item, or a single such file."""

    path: Path
    sort_key: Callable[[Path], list[str]] | None = None

    @override
    def list_files(self) -> list[Path]:
        return self._files

    @cached_property
    def _files(self) -> list[Path]:
        files = [self.path] if self.path.is_file() else list(_iter_files(self.path, frozenset()))
        return sorted(files, key=self.sort_key) if self.sort_key else files

    @override
    def read(self, request: ReadRequest) -> SourceContent:
        item_files, is_item = [file for file in self._files if is_image_file(file)], is_image_file
        reads_arrays = not item_files or request.modality_name == VOLUME.name
        if reads_arrays:
            item_files, is_item = [file for file in self._files if _is_array_file(file)], _is_array_file
        item_files = item_files[: request.max_count]
        excluded_files = [file for file in self._files if not is_item(file)]
        if not item_files:
            if any(map(is_image_file, excluded_files)):
                raise InputError(
                    f"data: {self.path} contains images, but a volume must be an .npy file or a multi-page TIFF"
                )
            raise create_format_error(self.path, excluded_files)
        depth = len(self.path.parts)
        subdirectories = [file.parts[depth:-1] for file in item_files]
        first_files: dict[Subdirectory, Path] = {}
        for subdirectory, file in zip(subdirectories, item_files, strict=True):
            first_files.setdefault(subdirectory, file)
        roles = self._infer_roles(first_files, request)

        files: dict[SplitName, list[Path]] = defaultdict(list)
        labels: dict[SplitName, list[str | None]] = defaultdict(list)
        for subdirectory, file in zip(subdirectories, item_files, strict=True):
            files[roles[subdirectory].split].append(file)
            labels[roles[subdirectory].split].append(roles[subdirectory].label)
        complete_labels = {split: None if None in labels[split] else labels[split] for split in files}
        if reads_arrays:
            arrays = {
                split: _stack_array_files(files[split], complete_labels[split], split, request) for split in files
            }
            content = SourceContent(arrays, _open_item(item_files[0], request).apply_layout(request))
        else:
            splits = {split: _create_raw_images(files[split], complete_labels[split]) for split in files}
            content = SourceContent(ImageSplits(splits, is_thread_safe=True), request)

        def describe_excluded(modality: Modality) -> str:
            excluded_names = format_names(file.name for file in excluded_files)
            return f"{len(excluded_files):,} excluded (not {modality.plural}): {excluded_names}"

        notes: list[Note] = [describe_excluded] if excluded_files else []
        if None in labels["train"] and any(labels["train"]):
            notes.append("no labels, because some images are outside the class subdirectories")
        elif not request.trained_preprocessing:
            class_names = set(filter(None, labels["train"]))
            if split_like_classes := sorted(filter(find_split_in_name, class_names)):
                notes.append(
                    f"read as training classes, not as splits: {format_names(split_like_classes)}; "
                    "splits are named train, val and test"
                )
        if len(files) > 1:
            examples = (f"{split} from {files[split][0].parent.relative_to(self.path)}" for split in files)
            notes.append(f"splits by directory, such as {', '.join(examples)} (data.splits)")
        return replace(content, trailing_notes=notes)

    def _infer_roles(
        self, first_files: dict[Subdirectory, Path], request: ReadRequest
    ) -> dict[Subdirectory, DirectoryRole]:
        if not request.trained_preprocessing:
            return infer_directory_roles(self.path, first_files, should_infer_splits=request.options.splits == "auto")
        # An inference input has no held-out split, so its images keep their order and only their labels are used.
        try:
            roles = infer_directory_roles(self.path, first_files, should_infer_splits=request.options.splits == "auto")
        except InputError:
            roles = infer_directory_roles(self.path, first_files, should_infer_splits=False)
        return {subdirectory: role._replace(split="train") for subdirectory, role in roles.items()}


def is_image_file(file: Path) -> bool:
    """Return whether `file` has the suffix of a supported image format."""
    return file.suffix.lower() in _IMAGE_SUFFIXES


def _is_array_file(file: Path) -> bool:
    return file.suffix.lower() in (".npy", ".tif", ".tiff")


def would_be_read_as_item(directory: Path, file: Path) -> bool:
    """Return whether a file with the suffix of `file` would be read as an item if it were in `directory`."""
    return is_image_file(file) or (
        _is_array_file(file) and not any(map(is_image_file, _iter_files(directory, frozenset())))
    )


def _open_item(file: Path, request: ReadRequest) -> StoredArray:
    """Return the one item in `file`. A layout that the file declares starts with an item axis, which is removed."""
    array = list_arrays(file, request)[SINGLE_ARRAY_KEY]
    assert array is not None
    if not array.layout:
        return array
    if array.shape[0] > 1:
        raise InputError(
            f"{file} contains {array.shape[0]:,} volumes, but each file in a directory must contain one item"
        )
    return replace(array, shape=array.shape[1:], load=lambda: array.values[0])


def _stack_array_files(
    files: list[Path], labels: Sequence[str | None] | None, split: SplitName, request: ReadRequest
) -> RawArray:
    """Copy the item in each of `files` into one memory-mapped array."""
    dtypes, shape = set(), None
    for file in iter_with_progress(files, len(files), "Checking the files"):
        item = _open_item(file, request).values
        if item.shape != (shape := shape or item.shape):
            raise InputError(
                f"{file} has shape {item.shape}, but {files[0]} has shape {shape}; all items must have the same shape"
            )
        dtypes.add(item.dtype)
    if len({dtype.kind == "f" or dtype.name for dtype in dtypes}) > 1:
        raise InputError(
            f"{files[0]} and the other files of its split mix the dtypes "
            f"{' and '.join(sorted(map(str, dtypes)))}; save them all with one dtype"
        )
    dtype, stack_shape = np.result_type(*dtypes), (len(files), *(shape or ()))
    validate_mapped_file_size(
        f"stacking {files[0]} and the other files of its split",
        math.prod(stack_shape) * dtype.itemsize,
        request.scratch_directory,
    )
    values = np.lib.format.open_memmap(request.scratch_directory / f"{split}.npy", "w+", dtype, stack_shape)
    for index, file in enumerate(iter_with_progress(files, len(files), "Reading the files")):
        values[index] = _open_item(file, request).values
    return RawArray(str(files[0].parent), values, labels, item_names=files)


def resolve_source_paths(directory: Path) -> set[Path]:
    """Return the resolved path of every directory that is read under `directory`, and of every symlinked file."""
    paths, pending = set(), [directory]
    while pending:
        if (resolved := pending.pop().resolve()) not in paths:
            paths.add(resolved)
            for entry in _list_visible_entries(resolved):
                if entry.is_dir():
                    pending.append(Path(entry))
                elif entry.is_symlink():
                    paths.add(Path(entry).resolve())
    return paths


def _list_visible_entries(directory: Path) -> list[os.DirEntry[str]]:
    if (directory / "record.db").exists():  # a sweep directory inside the dataset; its plots are not items
        return []
    return [
        entry
        for entry in os.scandir(directory)
        if not entry.name.startswith(".") and entry.name.lower() not in _SYSTEM_FILES
    ]


def _iter_files(directory: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    """Yield the visible files in sorted order. Follow symlinks, unless they point to one of `ancestors`."""
    if (resolved := directory.resolve()) not in ancestors:
        for entry in sorted(_list_visible_entries(directory), key=lambda entry: entry.name):
            yield from (
                _iter_files(directory / entry.name, ancestors | {resolved})
                if entry.is_dir()
                else [directory / entry.name]
            )


def _create_raw_images(files: list[Path], labels: Sequence[str | None] | None) -> RawImages:
    @contextmanager
    def open_image(index: int) -> Iterator[Image.Image]:
        with files[index].open("rb") as file:  # given a path, Pillow memory-maps a rotated TIFF and corrupts it
            yield Image.open(file)

    return RawImages(files, open_image, labels)
