"""Reading of inference inputs for a trained model: items from any data source, and latents from a .npy file."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vae.data.loading.source import read_source
from vae.data.options import DataOptions
from vae.data.raw import RawDataset, list_item_paths
from vae.data.request import ReadRequest
from vae.data.sources.idx import IdxFile
from vae.data.sources.registry import find_source
from vae.data.sparse import Items
from vae.errors import InputError
from vae.inference.trained_model import Vae
from vae.model.autoencoder import EVAL_BATCH_SIZE
from vae.support.progress import iter_with_progress


@dataclass(frozen=True)
class InferenceInputs:
    """The items of a data source, which are read lazily and preprocessed like the model's training data."""

    dataset: RawDataset

    def __len__(self) -> int:
        return sum(split.count for split in self.dataset.splits.values())

    def iter_chunks(self) -> Iterator[Items]:
        """Yield the items of all splits in order, at most `EVAL_BATCH_SIZE` at a time, and show the progress."""
        chunks = [
            (split, start) for split in self.dataset.splits.values() for start in range(0, split.count, EVAL_BATCH_SIZE)
        ]
        for split, start in iter_with_progress(chunks, len(chunks), f"Reading the {self.dataset.modality.plural}"):
            yield split.read(range(start, min(split.count, start + EVAL_BATCH_SIZE)))

    def read_first(self, count: int) -> Items:
        """Return the first `count` items, or all of them if there are fewer."""
        chunks: list[Items] = []
        for chunk in self.iter_chunks():
            chunks.append(chunk)
            if sum(map(len, chunks)) >= count:
                break
        return np.concatenate(chunks)[:count]

    def get_file_paths(self) -> list[Path]:
        """Return the path of each item, or an empty list if the source does not have one file per item."""
        return list_item_paths(self.dataset.splits)

    def iter_names(self) -> Iterator[str | int]:
        """Yield an identifier for each item: its path relative to the working directory, its name, or its index."""
        has_multiple_splits = len(self.dataset.splits) > 1
        for split_name, split in self.dataset.splits.items():
            if split.item_names:
                yield from (os.path.relpath(name) if isinstance(name, Path) else str(name) for name in split.item_names)
            else:
                yield from (f"{split_name} {index}" if has_multiple_splits else index for index in range(split.count))

    def get_labels(self) -> list[str] | None:
        """Return the label of each item, or None if any split has no labels."""
        labels_by_split = [split.labels for split in self.dataset.splits.values() if split.labels is not None]
        if len(labels_by_split) < len(self.dataset.splits):
            return None
        return [str(label) for labels in labels_by_split for label in labels]


@contextmanager
def open_inputs(
    path: str, model: Vae, options: Mapping[str, Any], max_count: int | None = None
) -> Iterator[InferenceInputs]:
    """Open a data source as the input of a trained model.

    Args:
        path: The file or directory to read.
        model: The model, whose schema determines the preprocessing.
        options: Options for reading, with the keys of a spec's `data` section.
        max_count: The number of items that the caller needs. A source may stop reading after that many.

    Yields:
        The items, in the order of the source. They are readable until the context exits.

    Raises:
        InputError: If the source is unreadable, or does not match the model's schema.
    """
    data_options = DataOptions.model_validate({**options, "source": str(Path(path).expanduser().absolute())})
    with tempfile.TemporaryDirectory() as temporary_directory:
        source = find_source(data_options)
        request = ReadRequest.for_schema(model.schema, data_options, Path(temporary_directory), max_count)
        dataset = read_source(source, request)
        splits = {name: split.apply_transform(model.schema.transform) for name, split in dataset.splits.items()}
        if isinstance(source, IdxFile):  # exclude the sibling test file, which this source also reads
            splits = {"train": splits["train"]}
        yield InferenceInputs(replace(dataset, splits=splits))


def read_latents(path: str, model: Vae) -> Tensor:
    """Read a .npy file as float32 latents (N, z_dim). Raise InputError if its shape or values are invalid."""
    z_dim = model.settings.z_dim
    try:
        latents = np.atleast_2d(np.lib.format.open_memmap(Path(path).expanduser(), "r"))
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"cannot read {path} as an .npy array of latents: {error}") from None
    if latents.shape[1:] != (z_dim,) or latents.dtype.kind not in "iuf" or not latents.size:
        raise InputError(
            f"{path} has dtype {latents.dtype} and shape {latents.shape}; "
            f"expected numeric latents of shape (N, {z_dim})"
        )
    if not np.isfinite(latents).all():
        raise InputError(f"{path} contains NaN or infinity; latents must be finite")
    return torch.from_numpy(latents.astype(np.float32))
