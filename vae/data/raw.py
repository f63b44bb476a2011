"""Data that has been read but not yet split or transformed, and chunked access to it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from vae.data.label_arrays import to_label_array
from vae.data.modality import Modality
from vae.data.preprocessing import PreprocessingConfig
from vae.data.sparse import Items
from vae.data.transform import FeatureTransform
from vae.errors import InputError
from vae.support.progress import iter_with_progress

ItemArray = NDArray[Any]  # dense, of shape (N, *item_shape). Pixels are uint8, or float32 in [0, 1].
SplitName = Literal["train", "validation", "test"]
CHUNK_BYTES = 8 << 20
_SAMPLE_VALUE_COUNT = 2_000_000
_MAX_ROWS_PER_CHUNK = 2048  # keeps the progress bar responsive


@dataclass(frozen=True)
class Factors:
    """The ground-truth factors of variation of one split."""

    names: list[str]
    values: NDArray[Any]  # (N, F)

    @staticmethod
    def from_array(values: NDArray[Any]) -> "Factors":
        """Create factors that are named by their column index."""
        columns = values.reshape(len(values), -1)
        return Factors([f"column {index}" for index in range(columns.shape[1])], columns)


@dataclass(frozen=True)
class RawArray:
    """One split's values as the source stores them, with their annotations."""

    name: str
    """The array's name, for messages."""
    values: Items
    labels: Sequence[Any] | NDArray[Any] | None = None
    factors: Factors | None = None
    batches: NDArray[Any] | None = None
    feature_names: tuple[str, ...] = ()
    """The name of each column, if the columns have names."""
    item_names: Sequence[object] = ()
    """The path or name of each item, if the items have any."""


RawArrays = Mapping[SplitName, RawArray]


@dataclass(frozen=True)
class RawSplit:
    """The items of one split, which are read lazily."""

    count: int
    read: Callable[[Sequence[int]], ItemArray]
    """Returns the items at a sequence of indices."""
    labels: Sequence[Any] | NDArray[Any] | None = None
    item_names: Sequence[object] = ()
    """The path or name of each item, if the items have any."""
    factors: Factors | None = None

    def select_rows(self, indices: NDArray[np.int64]) -> "RawSplit":
        """Return a view of the items at `indices`, with their annotations."""
        return RawSplit(
            len(indices),
            lambda view_indices: self.read(indices[np.asarray(view_indices)].tolist()),
            None if self.labels is None else to_label_array(self.labels)[indices],
            [self.item_names[index] for index in indices] if self.item_names else (),
            self.factors and Factors(self.factors.names, self.factors.values[indices]),
        )

    def apply_transform(self, transform: FeatureTransform) -> "RawSplit":
        """Return a split whose `read` returns transformed items instead of raw rows."""
        if transform.transform(first_row := self.read([0])) is first_row:
            return self
        # Rows that a transform changes are in memory already, and one call is far faster than one for each chunk.
        items = transform.transform(self.read(range(self.count)))
        return replace(self, read=lambda indices: items[np.asarray(indices)])

    def iter_chunks(self, description: str, indices: Sequence[int] | None = None) -> Iterator[ItemArray]:
        """Yield the items at `indices`, or all items, in bounded memory. `description` labels the progress bar."""
        indices = range(self.count) if indices is None else indices
        starts = range(0, len(indices), compute_rows_per_chunk(self.read([0]).nbytes))
        for start in iter_with_progress(starts, len(starts), description):
            yield self.read(indices[start : start + starts.step])


@dataclass(frozen=True)
class RawDataset:
    """The result of a modality's reader: the source's splits, and how they were read."""

    splits: dict[SplitName, RawSplit]
    modality: Modality
    transform: FeatureTransform
    """The transform. It is unfitted, unless it is a trained model's."""
    preprocessing: PreprocessingConfig
    notes: list[str] = field(default_factory=list)
    """A message for everything that the reader inferred or excluded."""
    is_shuffled: bool = False
    """Whether the items are in random order already, so that the last ones can be held out."""
    may_have_chance_duplicates: bool = False
    """Whether many items are equal, and so few distinct items are possible that they may be independent samples."""

    def with_key(self, key: str) -> "RawDataset":
        """Return a copy that records the array or layer of the items, so that a trained model reads the same one."""
        reader_options = self.preprocessing.reader_options | {"key": key}
        return replace(self, preprocessing=self.preprocessing.model_copy(update={"reader_options": reader_options}))


def list_item_paths(splits: Mapping[SplitName, RawSplit]) -> list[Path]:
    """Return the path of each item that has its own file."""
    return [name for split in splits.values() for name in split.item_names if isinstance(name, Path)]


def to_uint8(pixels: ItemArray) -> ItemArray:
    """Convert `pixels` in [0, 1] to uint8, clipping the values outside that range."""
    return np.asarray(np.rint(pixels.clip(0, 1) * 255), np.uint8)


def compute_rows_per_chunk(item_bytes: int) -> int:
    """Return how many items of this size to process at a time."""
    return min(_MAX_ROWS_PER_CHUNK, max(1, CHUNK_BYTES // item_bytes))


def iter_validated_chunks(array: RawArray) -> Iterator[NDArray[Any]]:
    """Yield the values of `array` in dense chunks.

    Raises:
        InputError: If a value is NaN or infinite.
    """
    starts = range(0, len(array.values), max(1, CHUNK_BYTES // np.asarray(array.values[:1]).nbytes))
    for start in iter_with_progress(starts, len(starts), f"Checking {array.name}"):
        chunk = np.asarray(array.values[start : start + starts.step])
        if chunk.dtype.kind == "f" and not (is_finite := np.isfinite(chunk)).all():
            index = start + int(np.nonzero(~is_finite)[0][0])
            is_matrix = chunk.ndim == 2
            hint = "set data.kind=table to treat NaN as missing" if is_matrix else "replace them with np.nan_to_num"
            raise InputError(f"{array.name} has NaN or infinity, first in item {index}; {hint}")
        yield chunk


def sample_rows(values: Items) -> NDArray[Any]:
    """Return evenly spaced rows of `values`, few enough to inspect in memory."""
    return np.asarray(values[:: 1 + values.size // _SAMPLE_VALUE_COUNT])


def are_nonnegative_integers(values: NDArray[Any]) -> bool:
    """Return whether all `values` are integral and not negative, whatever their dtype."""
    return bool(((values >= 0) & (values == values.round())).all()) if values.dtype.kind != "b" else True
