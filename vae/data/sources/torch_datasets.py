"""Reads images from a torch Dataset, which is one of torchvision's or the result of a user's function."""

import inspect
import socket
import sys
from collections.abc import Mapping
from contextlib import nullcontext, redirect_stdout, suppress
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, override

import numpy as np
from PIL import Image

from vae.data.cache import get_download_directory, get_prepared_directory
from vae.data.raw import RawArray, SplitName
from vae.data.request import ReadRequest
from vae.data.sources.base import ImageSplits, RawImages, Source, SourceContent
from vae.data.sources.split_names import SPLIT_WORDS
from vae.errors import InputError, VaeError
from vae.support.progress import iter_with_progress
from vae.support.user_code import import_function, wrap_user_errors

_DOWNLOAD_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class FunctionSource(Source):
    """The Dataset, or dict of Datasets, that a user's function returns."""

    reference: str
    directory: Path

    @override
    def list_files(self) -> None:
        """Return None: the function may read any file, so its result is not cached."""

    @override
    def read(self, request: ReadRequest) -> SourceContent:
        with import_function(self.reference, self.directory) as function, wrap_user_errors(self.reference):
            result = function()
        datasets = result if isinstance(result, Mapping) else {"train": result}
        splits = {SPLIT_WORDS[word]: dataset for word, dataset in datasets.items() if word in SPLIT_WORDS}
        if (
            "train" not in splits
            or len(splits) < len(datasets)
            or not all(hasattr(dataset, "__len__") for dataset in datasets.values())
        ):
            raise InputError(
                f"{self.reference} must return a Dataset with __len__, "
                "or a dict of them with the key train and optionally val and test"
            )
        return _read_datasets(self.reference, splits, request)


@dataclass(frozen=True)
class TorchvisionSource(Source):
    """One of torchvision's Dataset classes. Missing files are downloaded."""

    class_name: str
    is_shuffled: bool = False

    @override
    def list_files(self) -> list[Path]:
        """Return the paths of all downloads, because torchvision does not expose a dataset's file list."""
        entries = [entry for entry in sorted(get_download_directory().glob("*")) if entry != get_prepared_directory()]
        return [file for entry in entries for file in (entry, *sorted(entry.glob("*")), *sorted(entry.glob("*/*")))]

    @override
    def read(self, request: ReadRequest) -> SourceContent:
        try:
            datasets: dict[SplitName, Any] = {"train": open_or_download_dataset(self.class_name, "train")}
        except InputError as error:
            if "trainval" not in str(error):  # torchvision's message lists the valid splits
                raise
            datasets = {"train": open_or_download_dataset(self.class_name, "trainval")}
        for split in ("val", "valid", "test"):
            with suppress(InputError):  # the dataset has no such split
                datasets[SPLIT_WORDS[split]] = open_or_download_dataset(self.class_name, split)
        return replace(_read_datasets(self.class_name, datasets, request), is_shuffled=self.is_shuffled)


def open_or_download_dataset(class_name: str, split: str) -> Any:
    """Open one `split` of the torchvision Dataset `class_name`, and download it if its files are missing.

    Raises:
        InputError: If the dataset has no such split, or requires other arguments.
        VaeError: If its files are missing and cannot be downloaded.
    """
    from torchvision import datasets

    dataset_class = getattr(datasets, class_name)
    parameters = inspect.signature(dataset_class).parameters
    can_download = any("download" in inspect.signature(base).parameters for base in dataset_class.__mro__[:-1])
    arguments: dict[str, Any] = {"root": get_download_directory()}
    if "train" in parameters and split in ("train", "test"):
        arguments["train"] = split == "train"
    elif "split" in parameters:
        arguments["split"] = split
    elif split != "train":
        raise InputError(f"{class_name} has no split {split}")
    try:  # first without `download`, which some datasets reject even if their files exist
        with redirect_stdout(sys.stderr):
            return dataset_class(**arguments)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{class_name} requires more arguments than root and split ({error}); "
            "create it in a function, and set data.source to module:function"
        ) from error
    except (OSError, RuntimeError) as error:
        if not can_download:
            raise _create_unavailable_error(f"cannot read {class_name}", error) from error
    # torchvision sets no timeout, so a network that drops packets would hang it for minutes.
    previous_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_DOWNLOAD_TIMEOUT_SECONDS)
    try:
        with redirect_stdout(sys.stderr):
            return dataset_class(**arguments, download=True)
    except (OSError, RuntimeError, ValueError, EOFError) as error:  # ValueError: the dataset is no longer hosted
        raise _create_unavailable_error(f"cannot download {class_name}", error) from error
    finally:
        socket.setdefaulttimeout(previous_timeout)


def _create_unavailable_error(summary: str, error: Exception) -> VaeError:
    return VaeError(
        f"{summary}: {' '.join(str(error).split())}\n"
        f"Put its files in {get_download_directory()}, in torchvision's layout; "
        "VAE_DATA_DIR overrides that directory.\n"
        "data=mnist-5k needs no download."
    )


def _read_datasets(name: str, splits: Mapping[SplitName, Any], request: ReadRequest) -> SourceContent:
    readers = {split: _DatasetReader(f"{name} ({split})", dataset) for split, dataset in splits.items()}
    if empty_names := [reader.name for reader in readers.values() if not reader.labels]:
        raise InputError(f"{empty_names[0]} has no images")
    if isinstance(readers["train"].read_image_and_record_label(0), Image.Image):
        images = {split: reader.to_raw_images() for split, reader in readers.items()}
        return SourceContent(ImageSplits(images, is_thread_safe=False), request)
    return SourceContent(
        {
            split: reader.write_raw_array(request.scratch_directory / f"{split}.npy")
            for split, reader in readers.items()
        },
        request,
    )


class _DatasetReader:
    """Reads a Dataset whose items are images, or tuples or dicts of an image and a label."""

    def __init__(self, name: str, dataset: Any) -> None:
        self.name, self.dataset = name, dataset
        self.labels: list[object] = [None] * len(dataset)

    def read_image_and_record_label(self, index: int) -> Any:
        """Return the image at `index`, and record its label in `labels`."""
        with wrap_user_errors(f"item {index} of {self.name}"):
            item = self.dataset[index]
            if isinstance(item, Mapping):
                item = item["image"], item.get("label")
            if not isinstance(item, tuple | list):
                return item
            label = np.asarray(item[1] if len(item) > 1 else None, dtype=object)
            if label.size == 1 and isinstance(label.item(), Integral | str):
                self.labels[index] = label.item()
            return item[0]

    def to_raw_images(self) -> RawImages:
        """Return the Dataset's Pillow images, which are read on demand."""
        names = [f"{index} of {self.name}" for index in range(len(self.labels))]
        return RawImages(names, lambda index: nullcontext(self.read_image_and_record_label(index)), self.labels)

    def write_raw_array(self, path: Path) -> RawArray:
        """Copy the Dataset's tensors or arrays into a memory-mapped `.npy` file at `path`."""
        first_image, item_count = np.asarray(self.read_image_and_record_label(0)), len(self.labels)
        if first_image.dtype.hasobject:
            raise InputError(f"item 0 of {self.name} must be a Pillow image, a tensor or an array")
        values = np.lib.format.open_memmap(path, "w+", first_image.dtype, (item_count, *first_image.shape))
        for index in iter_with_progress(range(item_count), item_count, f"Reading {self.name}"):
            image = np.asarray(self.read_image_and_record_label(index))
            if (image.shape, image.dtype) != (first_image.shape, first_image.dtype):
                raise InputError(
                    f"item {index} of {self.name} is {image.dtype} {image.shape}, but item 0 is {first_image.dtype} "
                    f"{first_image.shape}; resize them in the Dataset, or return Pillow images"
                )
            values[index] = image
        return RawArray(self.name, values, self.labels)
