"""The inputs of a sweep's trials other than their settings: the data, the custom code and the feature extractor.

The last two are copied into the sweep's directory, so that later changes cannot make its scores incomparable.
"""

import ast
import shutil
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from sweep.spec.models import Spec
from sweep.store.data_migrations import get_labels_fingerprint, get_preprocessing, iter_legacy_read_options
from sweep.store.sweep import CODE_DIRECTORY, Sweep
from vae.data.dataset import ANNOTATION_FIELDS, Data
from vae.data.prepare import prepare_data
from vae.data.preprocessing import PreprocessingConfig
from vae.errors import InputError, VaeError
from vae.support.files import atomic_write
from vae.support.user_code import find_local_source_files, parse_source_file


@dataclass(frozen=True)
class TrialInputs:
    """The paths of a trial's inputs, whose contents never change, and the preprocessing of its data."""

    data_directory: Path
    code_directory: Path | None
    feature_extractor_path: Path | None
    preprocessing: PreprocessingConfig

    @staticmethod
    def from_sweep(sweep: Sweep, data: Data) -> "TrialInputs":
        """Return the inputs of the trials of `sweep`, and create the feature extractor if a metric requires it."""
        assert data.folder
        return TrialInputs(
            data.folder,
            sweep.code_directory if sweep.spec.function_references else None,
            ensure_extractor_copy(sweep, data) if "features" in sweep.spec.metric_requirements else None,
            get_preprocessing(sweep),
        )


def save_dataset_metadata(sweep: Sweep, data: Data) -> None:
    """Save the cache directory, labels fingerprint and preprocessing of `data` in the metadata of `sweep`.

    `data` has the sweep's fingerprint, but its labels, test split and file format may differ from the previous run's.
    If the labels do, the feature extractor that was trained on them is deleted.
    """
    assert data.folder
    # If the feature extractor had scored any trial, new labels would have started a new sweep.
    if not has_same_labels(sweep, data):
        sweep.feature_extractor_path.unlink(missing_ok=True)
    ranges = (sweep.metadata.preprocessing or data.preprocessing).ranges | data.preprocessing.ranges
    preprocessing = data.preprocessing.model_copy(update={"ranges": ranges})
    sweep.update_metadata(
        data_directory=data.folder.name, labels_fingerprint=data.labels_fingerprint, preprocessing=preprocessing
    )


def has_same_labels(sweep: Sweep, data: Data) -> bool:
    """Return whether `data` has the labels with which `sweep` last ran."""
    return get_labels_fingerprint(sweep) == data.labels_fingerprint


def compute_annotation_digests(data: Data) -> dict[str, str]:
    """Return the digests of the labels, factors and anomalies of `data`, by field name."""
    return {name: data.compute_annotation_digest(name) for name in ANNOTATION_FIELDS}


def get_changed_annotations(sweep: Sweep, spec: Spec, data: Data) -> list[str]:
    """Return the names of the annotations that `spec` uses and that differ between `data` and `sweep`."""
    required = spec.metric_requirements | ({"labels"} if True in spec.space.get_values("conditional") else set())
    changed = [
        name
        for name, stored_digest in sweep.metadata.annotation_digests.items()
        if name in required and stored_digest != data.compute_annotation_digest(name)
    ]
    return changed or (["labels"] if "features" in required and not has_same_labels(sweep, data) else [])


def load_sweep_data(sweep: Sweep) -> Data:
    """Load the data of `sweep` from the cache, or else from its source.

    Raises:
        VaeError: The data is not cached, and its source is unreadable or has changed.
    """
    return sweep.open_prepared_data() or _load_data_from_source(sweep)


def _load_data_from_source(sweep: Sweep) -> Data:
    errors = []
    for options, schema in chain([(sweep.spec.data_options, None)], iter_legacy_read_options(sweep)):
        try:
            data = prepare_data(options, sweep.spec.validation, schema)
        except InputError as error:
            errors.append(error)
        else:
            has_same_items = data.fingerprint == sweep.metadata.data_fingerprint
            if has_same_items and not get_changed_annotations(sweep, sweep.spec, data):
                return data
    if errors:
        raise errors[0]
    raise VaeError(
        f"the {sweep.modality.plural} of {sweep.spec.data.source} have changed since the sweep {sweep.name} ran"
    )


def ensure_extractor_copy(sweep: Sweep, data: Data) -> Path:
    """Return the path of the sweep's copy of the feature extractor, and create that copy if it does not exist."""
    if not sweep.feature_extractor_path.exists():
        from vae.training.feature_extractor import ensure_feature_extractor

        with atomic_write(sweep.feature_extractor_path) as temporary_path:
            shutil.copyfile(ensure_feature_extractor(data), temporary_path)
    return sweep.feature_extractor_path


def copy_custom_code(spec: Spec, sweep_directory: Path) -> None:
    """Copy the source files of the custom functions of `spec` into `sweep_directory`."""
    for relative_path, path in _find_code_files(spec, Path(spec.code or "")).items():
        with atomic_write(sweep_directory / CODE_DIRECTORY / relative_path) as temporary_path:
            shutil.copyfile(path, temporary_path)


def has_custom_code_changed(spec: Spec, sweep_directory: Path) -> bool:
    """Return whether the custom code of `spec` differs from the sweep's copy, ignoring comments and formatting."""
    return _dump_syntax_trees(spec, Path(spec.code or "")) != _dump_syntax_trees(spec, sweep_directory / CODE_DIRECTORY)


def _dump_syntax_trees(spec: Spec, code_directory: Path) -> dict[Path, str]:
    paths = _find_code_files(spec, code_directory)
    return {relative_path: ast.dump(parse_source_file(path)) for relative_path, path in paths.items()}


def _find_code_files(spec: Spec, code_directory: Path) -> dict[Path, Path]:
    """Return the source files of the custom functions of `spec`, by their path relative to `code_directory`."""
    return {
        path.relative_to(code_directory): path
        for reference in spec.function_references
        for path in find_local_source_files(reference, code_directory)
    }
