"""Migrations that need a sweep's data. Reading data is slow, so they run on demand, not when the database opens."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from sweep.store.sweep import Sweep
from vae.data.options import DataOptions
from vae.data.prepare import prepare_data
from vae.data.preprocessing import PreprocessingConfig
from vae.data.schema import DataSchema
from vae.errors import VaeError


def get_labels_fingerprint(sweep: Sweep) -> str | None:
    """Return the fingerprint of the labels of `sweep`, or None if it is unknown.

    Format 1 did not store it, so it is computed from the prepared data if that is still cached.
    """
    if sweep.metadata.labels_fingerprint is not None:
        return sweep.metadata.labels_fingerprint
    data = sweep.open_prepared_data()
    return data.labels_fingerprint if data else None


def get_preprocessing(sweep: Sweep) -> PreprocessingConfig:
    """Return the preprocessing with which `sweep` read its data.

    Format 1 did not store it, so it is inferred from the source, or from the spec if the source has changed.
    """
    if sweep.metadata.preprocessing:
        return sweep.metadata.preprocessing
    for options, schema in [(sweep.spec.data_options, None), *iter_legacy_read_options(sweep)]:
        with suppress(VaeError):
            data = prepare_data(options, sweep.spec.validation, schema)
            if data.fingerprint == sweep.metadata.data_fingerprint:
                return data.preprocessing
    options = sweep.spec.data
    value_range = options.pixel_range
    ranges = dict.fromkeys(["float", "uint8", "uint16"], value_range) if value_range else {}
    return PreprocessingConfig(ranges=ranges, background=None if options.background == "white" else options.background)


def iter_legacy_read_options(sweep: Sweep) -> Iterator[tuple[DataOptions, DataSchema | None]]:
    """Yield the arguments of `prepare_data` with which an earlier version may have read the source of `sweep`."""
    options, preprocessing = sweep.spec.data_options, sweep.metadata.preprocessing
    if not preprocessing:  # format 1 merged the split directories that were nested deeper in the source
        yield options.model_copy(update={"splits": "none"}), None
    elif sweep.modality.is_flat and (checkpoint := _find_checkpoint(sweep)):
        from vae.inference.checkpoint import fetch_checkpoint

        # Format 2 fitted a different transform to rows, and allowed duplicates across splits without `allow_overlap`.
        schema = replace(fetch_checkpoint(checkpoint).schema, preprocessing=preprocessing)
        yield options, schema
        yield options.model_copy(update={"allow_overlap": True}), schema


def _find_checkpoint(sweep: Sweep) -> str | None:
    """Return the path or URI of a checkpoint of `sweep`, or None if it has none.

    All its checkpoints have the same transform. The best-scoring one is preferred, because it is deleted last.
    """
    trials = sorted(
        sweep.read_trials(), key=lambda trial: (trial.has_failed, trial.get_objective_value(sweep.spec.metric))
    )
    results = (sweep.get_result(trial) for trial in trials if trial.has_model)
    return next((result.checkpoint for result in results if not result.has_deleted_checkpoints), None)
