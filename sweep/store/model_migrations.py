"""Migrations of a model from a format-1 checkpoint, which get the missing values from a sweep on the same data."""

from pathlib import Path
from typing import TYPE_CHECKING

from sweep.store.data_migrations import get_preprocessing
from sweep.store.inputs import load_sweep_data
from sweep.store.sweep import Sweep
from sweep.store.workspace import list_sweep_directories, open_valid_sweeps
from vae.data.preprocessing import PreprocessingConfig

if TYPE_CHECKING:
    from vae import Vae


def add_missing_preprocessing(model: "Vae", data_fingerprint: str | None, workspace: Path) -> "Vae":
    """Return `model`. If it has no preprocessing, add that of a sweep in `workspace` with `data_fingerprint`."""
    # Format 1 had only pixels, whose preprocessing is never empty in later formats. That of counts can be.
    if model.schema.transform.is_normalized and model.schema.preprocessing == PreprocessingConfig():
        sweeps, _ = open_valid_sweeps(list_sweep_directories(workspace))
        for sweep in sweeps:
            if sweep.metadata.data_fingerprint == data_fingerprint:
                return model.with_preprocessing(get_preprocessing(sweep))
    return model


def add_missing_calibration_scores(model: "Vae", sweep: Sweep) -> None:
    """If `model` has no calibration scores, compute them on the validation split of `sweep`."""
    if model.calibration_scores is None:
        model.fit_calibration_scores(load_sweep_data(sweep).validation)
