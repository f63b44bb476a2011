"""Reading `data.anomalies`: the items that evaluate anomaly detection, and are excluded from training."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from vae.data.deduplication import compute_digests
from vae.data.loading.source import read_source
from vae.data.options import DataOptions
from vae.data.raw import ItemArray, RawDataset, RawSplit, SplitName, to_uint8
from vae.data.request import ReadRequest
from vae.data.schema import DataSchema
from vae.data.sources.base import Source
from vae.data.sources.registry import find_source
from vae.errors import InputError

_MAX_ANOMALY_COUNT = 20_000
_MAX_ANOMALY_BYTES = 1 << 30


def _create_anomaly_options(options: DataOptions) -> DataOptions:
    inherited = options.model_dump(include={"skip_damaged", "layout", "missing", "header", "decimal"})
    return DataOptions().model_copy(update={"source": options.anomalies} | inherited)


def find_anomaly_source(options: DataOptions) -> Source | None:
    """Return the source that `options.anomalies` refers to, or None if it is not set."""
    return find_source(_create_anomaly_options(options)) if options.anomalies else None


def read_anomalies(source: Source, normal_dataset: RawDataset, request: ReadRequest) -> tuple[ItemArray, RawDataset]:
    """Read the anomalies with the schema of `normal_dataset`, as a trained model reads an inference input.

    Returns:
        The anomalies, deduplicated and shuffled, and `normal_dataset` without the items that are among them.

    Raises:
        InputError: If there are fewer than 2 distinct anomalies, or they include every training item.
    """
    example, options = normal_dataset.splits["train"].read([0]), _create_anomaly_options(request.options)
    plural = normal_dataset.modality.plural
    (scratch_directory := request.scratch_directory / ".anomalies").mkdir()
    schema = DataSchema(
        normal_dataset.modality, example.shape[1:], normal_dataset.transform, normal_dataset.preprocessing
    )
    anomaly_dataset = read_source(source, ReadRequest.for_schema(schema, options, scratch_directory))
    anomaly_splits = [_convert_dtype(split, example.dtype) for split in anomaly_dataset.splits.values()]
    anomaly_digests = np.concatenate([_compute_split_digests(split) for split in anomaly_splits])
    distinct_indices = np.sort(np.unique(anomaly_digests, return_index=True)[1])
    if len(distinct_indices) < 2:
        raise InputError(f"data.anomalies: {options.source} must have at least 2 distinct {plural}")
    max_count = min(_MAX_ANOMALY_COUNT, _MAX_ANOMALY_BYTES // example.nbytes)
    indices = np.sort(np.random.RandomState(0).permutation(distinct_indices)[:max_count])
    chunks: list[ItemArray] = []
    for split in anomaly_splits:
        chunks += split.iter_chunks("Preparing the anomalies", indices[indices < split.count].tolist())
        indices = indices[indices >= split.count] - split.count
    anomalies = np.random.RandomState(0).permutation(np.concatenate(chunks))

    normal_indices = {
        name: np.flatnonzero(~np.isin(_compute_split_digests(split), anomaly_digests))
        for name, split in normal_dataset.splits.items()
    }
    if not len(normal_indices["train"]):
        raise InputError(f"data.anomalies: {options.source} contains all the training {plural}, so none would remain")
    notes = [*normal_dataset.notes, *(f"anomalies: {note}" for note in anomaly_dataset.notes)]
    if excluded_count := sum(split.count - len(normal_indices[name]) for name, split in normal_dataset.splits.items()):
        notes.append(f"{excluded_count:,} excluded because they are also in data.anomalies")
    normal_splits = {
        name: split.select_rows(normal_indices[name])
        for name, split in normal_dataset.splits.items()
        if len(normal_indices[name])
    }
    return anomalies, replace(normal_dataset, splits=normal_splits, notes=notes)


def split_anomalies(anomalies: ItemArray, has_test: bool) -> dict[SplitName, ItemArray]:
    """Assign `anomalies` to splits. With a test split, half select the best trial and half give its test score."""
    return {"validation": anomalies[::2], "test": anomalies[1::2]} if has_test else {"validation": anomalies}


def _convert_dtype(split: RawSplit, dtype: np.dtype) -> RawSplit:
    """Return a view of `split` whose pixels are rescaled between uint8 and float32, if they are not of `dtype`."""

    def convert_items(items: ItemArray) -> ItemArray:
        if items.dtype == dtype:
            return items
        return to_uint8(items) if dtype == np.uint8 else items / np.float32(255)

    return replace(split, read=lambda indices: convert_items(split.read(indices)))


def _compute_split_digests(split: RawSplit) -> NDArray[np.uint64]:
    chunks = split.iter_chunks("Comparing the items with the anomalies")
    return np.concatenate([compute_digests(chunk) for chunk in chunks])
