"""`load_data` and the cache of prepared data: a source is read once, into a content-addressed directory of arrays."""

import hashlib
import json
import os
import shutil
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
from filelock import FileLock

from vae.data.annotations import attach_annotations, encode_factors, encode_labels, resolve_annotation_files
from vae.data.anomalies import find_anomaly_source, read_anomalies, split_anomalies
from vae.data.cache import get_prepared_directory
from vae.data.dataset import METADATA_FILENAME, Data
from vae.data.in_memory import is_in_memory, save_in_memory_data
from vae.data.label_arrays import to_label_array
from vae.data.loading.source import read_source
from vae.data.options import DataOptions, ValidationMode
from vae.data.preprocessing import READER_OPTIONS, PreprocessingConfig
from vae.data.raw import RawSplit, list_item_paths
from vae.data.request import ReadRequest
from vae.data.schema import DataSchema
from vae.data.sources.base import Source
from vae.data.sources.registry import find_source
from vae.data.sparse import SparseRows
from vae.data.splits import create_splits
from vae.data.transform import FeatureTransform
from vae.errors import InputError
from vae.support.fields import wrap_validation_errors
from vae.support.files import atomic_write, write_array
from vae.support.randomness import preserve_rng_state, temporary_seed

_CACHE_FORMAT = 6


def load_data(source: Any, validation: ValidationMode = "holdout", **options: Any) -> Data:
    """Load a data set, and split it.

    Args:
        source: A built-in name, a path, an array, a tensor, a sparse matrix, a DataFrame or an AnnData.
        validation: `holdout` validates on held-out items, and `test` on the test split.
        **options: The keys of a spec's `data` section.

    Returns:
        The splits, memory-mapped from the cache.

    Raises:
        InputError: If an option is invalid, or the source is unreadable or ambiguous.
    """
    if is_in_memory(source):
        path = save_in_memory_data(source, get_prepared_directory() / "given")
        try:
            return load_data(path, validation, **options)
        except InputError as error:
            raise InputError(str(error).replace(str(path), "the data").replace(path.name, "the data")) from None
    if not isinstance(source, str | os.PathLike | DataOptions):
        raise InputError(f"data must be a name, a path, an array or a DataFrame, got {type(source).__name__}")
    if validation not in get_args(ValidationMode):
        raise InputError(f"validation must be 'holdout' or 'test', got {validation!r}")
    with wrap_validation_errors():
        data_options = source if isinstance(source, DataOptions) else DataOptions(source=os.fspath(source), **options)
    return prepare_data(data_options, validation)


def prepare_data(options: DataOptions, validation: ValidationMode, schema: DataSchema | None = None) -> Data:
    """Read a source into the cache, unless it is cached already, and open it.

    Args:
        options: The source, and how to read it.
        validation: Whether to validate on held-out items or on the test split.
        schema: A trained model's schema. If it is passed, the source is read with it, and no transform is fitted.

    Returns:
        The prepared splits.

    Raises:
        InputError: If the source cannot be read or split.
    """
    entry = _get_or_create_cache_entry(options, validation, schema)
    preprocessing = PreprocessingConfig(**entry["conventions"])
    return Data.open(get_prepared_directory() / entry["content"], options.name, preprocessing, entry["notes"])


@preserve_rng_state()
def _get_or_create_cache_entry(
    options: DataOptions, validation: ValidationMode, schema: DataSchema | None
) -> dict[str, Any]:
    """Return the entry for the source's current content: the prepared directory's name, notes and preprocessing."""
    sources = _Sources(find_source(options), find_anomaly_source(options), resolve_annotation_files(options))
    root = get_prepared_directory()
    cache_key = hashlib.sha256(repr((_CACHE_FORMAT, options, validation, schema)).encode()).hexdigest()[:16]
    entry_path = root / f"{cache_key}.json"
    with FileLock(root / f"{cache_key}.lock"):  # concurrent sweeps must not download to the same files
        entry: dict[str, Any] = json.loads(entry_path.read_text()) if entry_path.exists() else {}
        stamp = sources.compute_stamp()
        if stamp is not None and entry.get("stamp") == stamp and (root / entry["content"] / METADATA_FILENAME).exists():
            return entry
        for stale_directory in root.glob(f".{cache_key}-*"):
            shutil.rmtree(stale_directory)
        # A Dataset with random transforms must return the same items each time, or no sweep could resume.
        with (
            tempfile.TemporaryDirectory(dir=root, prefix=f".{cache_key}-") as scratch_directory,
            temporary_seed(0) if stamp is None else nullcontext(),
        ):
            had_local_files = sources.has_local_files()
            request = (
                ReadRequest.for_schema(schema, options, Path(scratch_directory))
                if schema
                else ReadRequest(options, Path(scratch_directory))
            )
            entry = _write_prepared_data(sources, replace(request, is_for_training=True), validation)
        with atomic_write(entry_path) as scratch_path:
            stamp = stamp if had_local_files else sources.compute_stamp()  # a download changes it
            scratch_path.write_text(json.dumps(entry | {"stamp": stamp}))
    return entry


@dataclass(frozen=True)
class _Sources:
    """All the inputs of one prepared data set."""

    items: Source
    anomalies: Source | None
    annotations: dict[str, Path]

    def has_local_files(self) -> bool:
        """Return whether every source has its files on disk, so that none needs a download."""
        return all(source.list_files() for source in (self.items, self.anomalies) if source)

    def compute_stamp(self) -> str | None:
        """Return a digest that changes whenever a file does, or None if a source's files are unknown."""
        digest = hashlib.sha256()
        anomaly_paths = self.anomalies.list_files() if self.anomalies else []
        for paths in (self.items.list_files(), anomaly_paths, self.annotations.values()):
            if paths is None:
                return None
            for path in paths:
                try:
                    status = path.stat()
                except OSError:  # a broken symbolic link
                    status = path.lstat()
                # A program can reset the modification time, but not `ctime`.
                digest.update(os.fsencode(f"{path} {status.st_size} {status.st_ctime_ns}"))
        return digest.hexdigest()


def _write_prepared_data(sources: _Sources, request: ReadRequest, validation: ValidationMode) -> dict[str, Any]:
    """Read, split and transform the sources, write the prepared directory, and return its cache entry."""
    options, anomalies, dataset = request.options, None, read_source(sources.items, request)
    explicit_options = options.model_dump(include=READER_OPTIONS, exclude_defaults=True)
    preprocessing = request.trained_preprocessing or dataset.preprocessing.model_copy(
        update={"reader_options": dataset.preprocessing.reader_options | explicit_options}
    )
    dataset = replace(dataset, preprocessing=preprocessing)
    # Annotations that are matched by file name are attached last, so that the anomalies among the files need no row.
    has_item_paths = bool(list_item_paths(dataset.splits))
    dataset = dataset if has_item_paths else attach_annotations(dataset, options)
    if sources.anomalies:
        anomalies, dataset = read_anomalies(sources.anomalies, dataset, request)
    dataset = attach_annotations(dataset, options) if has_item_paths else dataset
    splits, split_notes = create_splits(dataset, options, validation)

    directory = request.scratch_directory / ".prepared"
    directory.mkdir()
    transform, fit_notes = dataset.transform, []
    if not request.schema:
        source_transform = transform
        transform = source_transform.fit(splits["train"].iter_chunks(f"Computing statistics of {options.name}"))
        splits = {name: _recode_split(split, source_transform, transform) for name, split in splits.items()}
        anomalies = None if anomalies is None else source_transform.recode(anomalies, transform)
        fit_notes = source_transform.describe_fit(transform)
    for name, split in splits.items():
        chunks = split.apply_transform(transform).iter_chunks(f"Preparing {options.name} ({name})")
        if dataset.modality.is_sparse:
            SparseRows.write_chunks(chunks, directory / name)
        else:
            write_array(chunks, split.count, directory / f"{name}.npy")

    raw_labels = {name: to_label_array(split.labels) for name, split in splits.items() if split.labels is not None}
    labels, classes = encode_labels(raw_labels, options)
    factors, factor_names = encode_factors({name: split.factors for name, split in splits.items() if split.factors})
    anomaly_splits = {} if anomalies is None else split_anomalies(transform.transform(anomalies), "test" in splits)
    for annotation, by_split in {"labels": labels, "factors": factors, "anomalies": anomaly_splits}.items():
        for name, array in by_split.items():
            np.save(directory / f"{name}-{annotation}.npy", array)
    stored = DataSchema(dataset.modality, splits["train"].read([0]).shape[1:], transform).to_stored()
    metadata = {"kind": stored["kind"], "classes": classes, "factors": factor_names, "units": stored["units"]}
    (directory / METADATA_FILENAME).write_text(json.dumps(metadata))

    data = Data.open(directory, options.name, dataset.preprocessing)
    data.schema.transform.validate_training_items(data.train, options)
    np.save(directory / "mean.npy", data.mean_item)
    (directory / METADATA_FILENAME).write_text(json.dumps(metadata | {"fingerprint": data.fingerprint}))
    content_directory = get_prepared_directory() / data.content_digest
    if not (content_directory / METADATA_FILENAME).exists():
        shutil.rmtree(content_directory, ignore_errors=True)
        directory.rename(content_directory)
    notes = dataset.notes + fit_notes + split_notes
    return {"content": content_directory.name, "notes": notes, "conventions": dataset.preprocessing.model_dump()}


def _recode_split(split: RawSplit, source_transform: FeatureTransform, fitted: FeatureTransform) -> RawSplit:
    labels = None if split.labels is None else fitted.pool_labels(to_label_array(split.labels))
    return replace(split, read=lambda indices: source_transform.recode(split.read(indices), fitted), labels=labels)
