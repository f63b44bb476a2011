"""`Data`: the splits of a data set, memory-mapped from prepared files that all processes on a machine share."""

import hashlib
import json
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vae.data.deduplication import compute_digests, format_duplicates_note
from vae.data.image.ranges import get_value_type
from vae.data.image.transform import PixelTransform
from vae.data.migrations import upgrade_metadata
from vae.data.modality import IMAGE, Modality, Shape
from vae.data.preprocessing import PreprocessingConfig
from vae.data.raw import compute_rows_per_chunk
from vae.data.schema import DataSchema
from vae.data.sparse import Items, SparseRows
from vae.data.transform import FeatureTransform
from vae.errors import InputError
from vae.support.formatting import format_names

METADATA_FILENAME = "about.json"
ANNOTATION_FIELDS = ("labels", "factors", "anomalies")  # the fields of `Data` that are dicts by split name
_SPLIT_NAMES = ("train", "validation", "test")
_SATURATION_SAMPLE_SIZE = 2_000_000
_SATURATION_MARGIN = 0.1


@dataclass(eq=False)
class Data:
    """The training, validation and test splits of a data set, with their annotations.

    The constructor takes images of shape (N, C, H, W): uint8, or float32 in [0, 1]. Use `load_data` for the other
    modalities.

    Attributes:
        name: The data set's name, for messages.
        train: The training items.
        validation: The validation items.
        test: The test items, if any.
        labels: Each item's index in `classes`, for each of "train", "validation" and "test" that has labels.
        classes: The class names.
        notes: Messages that describe how the source was read.
        folder: The directory of the prepared files, or None for arrays that were passed to the constructor.
        preprocessing: The reader options that the source was read with.
        allow_overlap: Whether to keep the validation and test items that are duplicates of training items.
        kind: The modality.
        factors: Each item's level of each known factor, of shape (N, F), by split name.
        factor_names: The name of each factor.
        anomalies: The anomalous items to distinguish from the "validation" items, and from the "test" items.
        units: The fitted feature transform, or None for pixels. `schema.transform` is never None.

    Raises:
        InputError: If the splits are empty, differ in dtype or item shape, or do not match the modality.
    """

    name: str
    train: Items
    validation: Items
    test: Items | None = None
    labels: dict[str, NDArray[np.int64]] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    folder: Path | None = None
    preprocessing: PreprocessingConfig = field(default_factory=PreprocessingConfig)
    allow_overlap: bool = False
    kind: Modality = IMAGE
    factors: dict[str, NDArray[np.int64]] = field(default_factory=dict)
    factor_names: list[str] = field(default_factory=list)
    anomalies: dict[str, Items] = field(default_factory=dict)
    units: FeatureTransform | None = None

    def __post_init__(self) -> None:
        modality, dtype_names = self.kind, self._get_transform().dtype_scales.keys()
        if modality is not IMAGE and self.units is None:
            raise InputError(f'{self.name}: load {modality.plural} with load_data(array, kind="{modality.name}")')
        for items in (self.train, self.validation):
            matches_train = (items.dtype, items.shape[1:]) == (self.train.dtype, self.train.shape[1:])
            matches_modality = items.dtype.name in dtype_names and items.ndim == 1 + len(modality.axes)
            if not (matches_train and matches_modality and items.size):
                raise InputError(
                    f"{self.name}: train and validation must be non-empty arrays of {modality.plural} of shape "
                    f"(N, {', '.join(modality.axes)}), with the same item shape and the same dtype "
                    f"({' or '.join(dtype_names)}); got {items.dtype} {items.shape}"
                )
        if self.folder is None:  # the caller's arrays have not been through `prepare_data`
            if self.preprocessing == PreprocessingConfig():
                self.preprocessing = PreprocessingConfig(ranges={get_value_type(self.train.dtype): (0, self.scale)})
            if not self.allow_overlap:
                self._remove_duplicates()

    def _remove_duplicates(self) -> None:
        seen_digests = compute_digests(self.train)
        validation, seen_digests = self._remove_split_duplicates("validation", self.validation, seen_digests)
        if not len(validation):
            raise InputError(
                f"{self.name}: every validation {self.kind.noun} is a duplicate of a training {self.kind.noun}; "
                "hold some out, or pass allow_overlap=True if the scores do not matter"
            )
        self.validation = validation
        if self.test is not None:
            test, _ = self._remove_split_duplicates("test", self.test, seen_digests)
            self.test = test if len(test) else None

    def _remove_split_duplicates(
        self, split_name: str, items: Items, seen_digests: NDArray[np.uint64]
    ) -> tuple[Items, NDArray[np.uint64]]:
        """Return the items that are not in `seen_digests`, and all digests so far. Filter their annotations too."""
        digests = compute_digests(items)
        is_new = ~np.isin(digests, seen_digests)
        if not is_new.all():
            note = format_duplicates_note(split_name, int((~is_new).sum()), len(items), self.kind.plural)
            self.notes = [*self.notes, note]
            warnings.warn(f"{self.name}: {note}", stacklevel=5)
            self.labels, self.factors = (
                {name: values[is_new] if name == split_name else values for name, values in annotations.items()}
                for annotations in (self.labels, self.factors)
            )
            items = items[is_new]
        return items, np.concatenate([seen_digests, digests])

    @staticmethod
    def open(
        directory: Path, name: str, preprocessing: PreprocessingConfig | None, notes: list[str] | None = None
    ) -> "Data":
        """Memory-map a prepared directory. The map is read-only, since a writable one must fit in memory.

        Args:
            directory: The directory that `prepare_data` wrote.
            name: The data set's name, for messages.
            preprocessing: The reader options that the source was read with, or None if they are unknown.
            notes: Messages that describe how the source was read.

        Returns:
            The data set.
        """
        metadata = upgrade_metadata(json.loads((directory / METADATA_FILENAME).read_text()))
        arrays = {path.stem: np.asarray(np.load(path, mmap_mode="r")) for path in directory.glob("[!.]*.npy")}
        items: dict[str, Items] = arrays | SparseRows.from_saved_arrays(arrays)
        annotations = {
            annotation: {split: arrays[stem] for split in _SPLIT_NAMES if (stem := f"{split}-{annotation}") in arrays}
            for annotation in ANNOTATION_FIELDS
        }
        train = items["train"]
        schema = DataSchema.from_stored(
            metadata | {"shape": train.shape[1:], "eight_bit": train.dtype == np.uint8, "conventions": None}
        )
        data = Data(
            name,
            train,
            items["validation"],
            items.get("test"),
            annotations["labels"],
            metadata["classes"],
            notes or [],
            directory,
            preprocessing or schema.preprocessing,
            kind=schema.modality,
            factors=annotations["factors"],
            factor_names=metadata["factors"],
            anomalies={**annotations["anomalies"]},
            units=schema.transform if metadata["units"] else None,
        )
        if "fingerprint" in metadata:  # absent while the directory is being prepared
            data.mean_item, data.fingerprint = np.array(arrays["mean"]), metadata["fingerprint"]
        return data

    def without_test(self) -> "Data":
        """Return a copy without the test split and its annotations."""
        return self._replace_validation(self.validation, "validation")

    def tested(self) -> "Data":
        """Return a copy whose validation split is the test split, so that any metric can score the test items.

        Returns:
            A data set with the same training split, and no test split.

        Raises:
            InputError: If there is no test split.
        """
        if self.test is None:
            raise InputError(
                f"{self.name} has no test {self.kind.plural}; set test_share before training to hold some out"
            )
        return self._replace_validation(self.test, "test")

    def _replace_validation(self, items: Items, split_name: str) -> "Data":
        """Return a copy with no test split, which validates on `items` with the annotations of `split_name`."""
        source_splits = {"train": "train", "validation": split_name}
        annotations = {name: getattr(self, name) for name in ANNOTATION_FIELDS}
        fields: dict[str, Any] = {
            name: {split: by_split[source] for split, source in source_splits.items() if source in by_split}
            for name, by_split in annotations.items()
        }
        return replace(self, validation=items, test=None, allow_overlap=True, **fields)

    @property
    def shape(self) -> Shape:
        """The shape of one item."""
        return tuple(self.train.shape[1:])

    @cached_property
    def schema(self) -> DataSchema:
        """The description of one item, which a model stores."""
        return DataSchema(self.kind, self.shape, self._get_transform(), self.preprocessing)

    def _get_transform(self) -> FeatureTransform:
        return self.units or PixelTransform.create(self.is_eight_bit)

    @property
    def is_eight_bit(self) -> bool:
        """Whether the items are stored as uint8."""
        return bool(self.train.dtype == np.uint8)

    @property
    def scale(self) -> int:
        """The divisor that converts stored values to a model's inputs: 255 for uint8 pixels, and otherwise 1."""
        return self._get_transform().dtype_scales[self.train.dtype.name]

    @cached_property
    def is_binary(self) -> bool:
        """Whether every training and validation value is 0 or `scale`."""
        chunks = (chunk for items in (self.train, self.validation) for chunk in _iter_chunks(items))
        return all(((chunk == 0) | (chunk == self.scale)).all() for chunk in chunks)

    @cached_property
    def saturated_fraction(self) -> float:
        """The fraction of the training pixels that are nearly 0 or nearly 1. It is 1 for data other than pixels."""
        if not self.schema.transform.is_normalized:
            return 1.0
        stride = math.ceil(self.train.size / _SATURATION_SAMPLE_SIZE)
        sample = np.asarray(self.train[::stride]) / np.float32(self.scale)
        return float((np.minimum(sample, 1 - sample) < _SATURATION_MARGIN).mean())

    @cached_property
    def mean_item(self) -> NDArray[np.float32]:
        """The mean of the training items, divided by `scale`."""
        total = np.zeros(self.shape)
        for chunk in _iter_chunks(self.train):
            total += chunk.sum(axis=0, dtype=np.uint32 if self.is_eight_bit else np.float64)
        return (total / (self.scale * len(self.train))).astype(np.float32)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the training items, the validation items and the transform."""
        return self._base_digest.hexdigest()[:16]

    @property
    def content_digest(self) -> str:
        """A digest of all splits and annotations, which names the prepared directory."""
        digest = self._base_digest.copy()
        if self.test is not None:
            _update_digest(digest, self.test)
        for split in _SPLIT_NAMES:
            digest.update(self.labels[split].tobytes() if split in self.labels else b"")
        digest.update(repr(self.classes).encode())
        if self.factors or self.anomalies:
            annotation_digests = [self.compute_annotation_digest(name, _SPLIT_NAMES) for name in ANNOTATION_FIELDS]
            digest.update(repr([self.factor_names, *annotation_digests]).encode())
        return digest.hexdigest()[:24]

    def compute_annotation_digest(self, annotation: str, splits: tuple[str, ...] = ("train", "validation")) -> str:
        """Return a digest of one annotation in these `splits`. `annotation` is one of `ANNOTATION_FIELDS`."""
        digest = hashlib.sha256(repr(self.classes if annotation == "labels" else None).encode())
        by_split = getattr(self, annotation)
        for split in splits:
            if split in by_split:
                _update_digest(digest, by_split[split])
        return digest.hexdigest()[:16]

    @cached_property
    def _base_digest(self) -> "hashlib._Hash":
        digest = hashlib.sha256()
        _update_digest(digest, self.train)
        _update_digest(digest, self.validation)
        digest.update(self.schema.transform.to_digest_bytes())
        return digest

    @property
    def labels_fingerprint(self) -> str:
        """A digest of the training labels, which the sample distance's feature extractor is trained on."""
        labels = self.labels.get("train", np.empty(0, np.int64))
        return hashlib.sha256(labels.tobytes() + str(len(self.classes)).encode()).hexdigest()[:16]

    def describe(self) -> list[str]:
        """Return the lines of a summary: the split sizes, the item format, the annotations and `notes`."""
        splits = {"training": self.train, "validation": self.validation, "test": self.test}
        sizes = ", ".join(f"{len(items):,} {split}" for split, items in splits.items() if items is not None)
        shape_text = f"{self.shape[0]:,}" if self.kind.is_flat else f"{'x'.join(map(str, self.shape))},"
        item_format = f"{shape_text} {self.schema.transform.describe_values()}"
        classes = f"{len(self.classes)} classes ({format_names(self.classes)})" if self.classes else "no labels"
        lines = [f"{self.name}: {sizes} {self.kind.plural} of {item_format}, {classes}"]
        if self.factors:
            lines.append(f"{len(self.factor_names)} factors that vary ({format_names(self.factor_names, 8)})")
        if self.anomalies:
            anomaly_sizes = ", ".join(f"{len(items):,} {split}" for split, items in self.anomalies.items())
            lines.append(f"anomalies: {anomaly_sizes}")
        return lines + self.notes


def _iter_chunks(items: Items) -> Iterator[NDArray[Any]]:
    chunk_size = compute_rows_per_chunk(np.asarray(items[:1]).nbytes)
    return (np.asarray(items[start : start + chunk_size]) for start in range(0, len(items), chunk_size))


def _update_digest(digest: "hashlib._Hash", items: Items) -> None:
    digest.update(str(items.shape).encode())
    matrix = items.matrix if isinstance(items, SparseRows) else None
    for array in _iter_chunks(items) if matrix is None else (matrix.data, matrix.indices, matrix.indptr):
        digest.update(np.ascontiguousarray(array).data)
