"""Loading of trained models from a sweep in the workspace, from MLflow or from a checkpoint."""

from pathlib import Path

import vae
from sweep.results.formatting import format_setting
from sweep.search.frontier import get_tradeoff_setting
from sweep.store.model_migrations import add_missing_preprocessing
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from sweep.store.workspace import resolve_persistent_workspace
from sweep.tracking.download import download_temporary_checkpoint
from sweep.tracking.resume_note import format_resume_note
from vae.config.user_functions import FunctionReference, UserFunction
from vae.errors import CheckpointError
from vae.inference.checkpoint import Checkpoint, fetch_checkpoint


def format_model_origin(sweep: Sweep, trial: Trial) -> str:
    """Describe a trial's model, as in `trial 3 of NAME (beta 1)`."""
    setting_name = get_tradeoff_setting(sweep.spec)
    details = f"{setting_name} {format_setting(trial.params[setting_name])}"
    if note := format_resume_note(sweep.get_result(trial)):
        details += f"; {note}"
    return f"trial {trial.id} of {sweep.name} ({details})"


def load_trial_model(sweep: Sweep, trial: Trial, network: UserFunction | None = None) -> vae.Vae:
    """Load the model of a trial's best epoch. By default, the sweep's code snapshot builds a custom network."""
    network = network or FunctionReference(trial.params["network"], sweep.code_directory)
    while True:
        checkpoint = sweep.get_result(trial).checkpoint
        try:
            return vae.load(checkpoint, network)
        except CheckpointError:
            # A running sweep may have just replaced the checkpoint with a better one. If so, retry.
            trial = sweep.read_trial(trial.id)
            if sweep.get_result(trial).checkpoint == checkpoint:
                raise


def load_peer_seed_models(sweep: Sweep, trial: Trial) -> list[vae.Vae]:
    """Load the models of the trial's other seeds, at its best epoch. There are none if `seeds` is 1."""
    files, network = sweep.get_trial_files(trial), FunctionReference(trial.params["network"], sweep.code_directory)
    best_epoch = sweep.get_result(trial).best_epoch
    names = (files.get_model_filename(best_epoch, peer_index) for peer_index in range(1, sweep.spec.seeds))
    return [vae.load(files.get_location(name), network) for name in names]


def load_model_from_uri(
    uri: str | None, network: UserFunction | None = None, workspace: Path = Path(), sweep_name: str | None = None
) -> tuple[vae.Vae, str]:
    """Load a model from an MLflow URI or from a checkpoint.

    Args:
        uri: `runs:/...`, `models:/...`, or the path or URI of a checkpoint. None selects a sweep's best model.
        network: The function that builds a custom network.
        workspace: The workspace whose MLflow store is the default.
        sweep_name: The sweep to look up in MLflow if `uri` is None. The default is the latest one.

    Returns:
        The model, and the URI that it was loaded from.
    """
    if uri is not None and not uri.startswith(("runs:", "models:")):
        return _create_model(fetch_checkpoint(uri), network, workspace), uri
    with download_temporary_checkpoint(uri, sweep_name, resolve_persistent_workspace(workspace)) as (
        path,
        resolved_uri,
    ):
        return _create_model(fetch_checkpoint(path), network, workspace), resolved_uri


def _create_model(checkpoint: Checkpoint, network: UserFunction | None, workspace: Path) -> vae.Vae:
    return add_missing_preprocessing(checkpoint.create_model(network), checkpoint.data_fingerprint, workspace)
