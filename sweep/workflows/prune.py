"""Deletion of the checkpoints that a sweep's best trials do not need."""

import logging
from contextlib import suppress
from pathlib import Path

from sweep.search.frontier import compute_frontier
from sweep.search.leaderboard import Leaderboard, is_eligible
from sweep.store.disk_usage import compute_disk_usage
from sweep.store.managed_files import list_stored_files
from sweep.store.ownership import has_duplicate_uid, may_share_original_storage, take_ownership
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from sweep.store.trial_files import SAMPLER_FILE, STATE_FILE, parse_model_epoch
from sweep.tracking.managed_artifacts import (
    CHECKPOINT_ARTIFACT,
    STATE_ARTIFACT,
    get_artifact_root,
)
from sweep.tracking.resource_lookup import open_mlflow_resources
from sweep.tracking.sync import run_mlflow_sync
from sweep.workflows.finalize import finalize_sweep
from sweep.workflows.removal import ConfirmCallback, Removal, format_shared_storage_warning, validate_not_symlink
from vae.errors import InputError, WriteError
from vae.support.formatting import format_bytes, format_count, format_names

log = logging.getLogger(__name__)
_TOP_TRIAL_COUNT = 3


def prune_sweep(sweep: Sweep, confirm: ConfirmCallback) -> Removal | None:
    """Delete the checkpoints that the best trials, the unfinished trials and the registered models do not need.

    Args:
        sweep: The sweep to prune.
        confirm: Receives a summary of what would be deleted, and returns whether to proceed.

    Returns:
        The summary, or None if `confirm` returned False.

    Raises:
        InputError: `sweep` is a link into another workspace, or shares its checkpoints with a copy or its original.
    """
    validate_not_symlink(sweep)
    with sweep.lock():
        _validate_storage_not_shared(sweep)
        trials, file_sizes = sweep.database.read_trials(), list_stored_files(sweep)
        missing_checkpoint_trials = [trial for trial in trials if sweep.get_result(trial).is_checkpoint_missing()]
        top_ids, frontier_ids = _select_retained_trial_ids(sweep, missing_checkpoint_trials)
        with open_mlflow_resources(sweep) as mlflow_stores:
            registered_run_ids = {run_id for store in mlflow_stores for run_id in store.model_source_run_ids}
        keep_all_ids = top_ids | {
            trial.id for trial in trials if trial.state in ("running", "paused") or trial.run_id in registered_run_ids
        }
        keep_model_ids = frontier_ids - keep_all_ids
        pruned_trials = [trial for trial in trials if trial.epochs and trial.id not in keep_all_ids | keep_model_ids]
        file_names = [name for name in file_sizes if _is_deletable(Path(name), keep_all_ids, keep_model_ids)]
        artifact_paths = []
        for trial in pruned_trials:
            artifact_paths += _list_artifact_copies(sweep, trial, CHECKPOINT_ARTIFACT, STATE_ARTIFACT)
        for trial in trials:
            if trial.id in keep_model_ids:
                artifact_paths += _list_artifact_copies(sweep, trial, STATE_ARTIFACT)
        if sweep.spec.storage:
            freed_bytes = sum(file_sizes[name] for name in file_names) + compute_disk_usage(*artifact_paths)
        else:
            freed_bytes = compute_disk_usage(*artifact_paths, *(sweep.directory / name for name in file_names))
        if not freed_bytes:
            if missing_checkpoint_trials:
                sweep.mark_checkpoints_deleted(missing_checkpoint_trials)
            return Removal(0, [])
        lines = _format_prune_summary(sweep, freed_bytes, pruned_trials, keep_all_ids, keep_model_ids)
        removal = Removal(freed_bytes, lines)
        if not confirm(removal):
            return None
        _delete_checkpoints(sweep, [*pruned_trials, *missing_checkpoint_trials], file_names, artifact_paths)
        try:
            with run_mlflow_sync(sweep):
                finalize_sweep(sweep, None)
        except WriteError as error:  # the disk may still be too full for the report
            log.warning(f"The checkpoints were deleted, but the report is out of date: {error}")
    return removal


def _validate_storage_not_shared(sweep: Sweep) -> None:
    if may_share_original_storage(sweep):
        raise InputError(
            f"cannot prune {sweep.name}: it may be a copy whose checkpoints belong to the original sweep; "
            "run its spec once with python -m sweep.run first"
        )
    if sweep.spec.storage and has_duplicate_uid(sweep, "storage_uid"):
        raise InputError(
            f"cannot prune {sweep.name}: a copy of it in this workspace shares its checkpoints; "
            "run or delete that copy first"
        )


def _delete_checkpoints(sweep: Sweep, trials: list[Trial], file_names: list[str], artifact_paths: list[Path]) -> None:
    """Mark the checkpoints of `trials` as deleted, and delete `file_names` and `artifact_paths`.

    The database is written first, so that a trial without a checkpoint cannot become the best trial. That write fails
    on a full disk, so it is repeated after the deletion.
    """

    def mark_deleted() -> None:
        take_ownership(sweep)
        sweep.mark_checkpoints_deleted(trials)

    with suppress(WriteError):
        mark_deleted()
    for name in file_names:
        sweep.file_store.delete(name)
    for path in artifact_paths:
        path.unlink()
    mark_deleted()


def _select_retained_trial_ids(sweep: Sweep, excluded_trials: list[Trial]) -> tuple[set[str], set[str]]:
    """Return the ids of the top trials, and the ids of the frontier trials.

    A top trial keeps all its files. A frontier trial keeps its model, which `--beta` and the report need.
    """
    excluded_ids = {trial.id for trial in excluded_trials}
    trials = [trial for trial in sweep.read_trials() if trial.id not in excluded_ids]
    leaderboard = Leaderboard(sweep, trials)
    ranked_trials = [trial for trial in leaderboard.trials_by_score if is_eligible(sweep, trial)]
    top_trials = [*ranked_trials[:_TOP_TRIAL_COUNT], *leaderboard.best_per_group_by_score, *leaderboard.best_per_group]
    return {trial.id for trial in top_trials}, {trial.id for trial in compute_frontier(sweep, trials)}


def _is_deletable(path: Path, keep_all_ids: set[str], keep_model_ids: set[str]) -> bool:
    trial_id = path.parent.name
    if trial_id in keep_all_ids:
        return False
    if trial_id in keep_model_ids:
        return path.name == STATE_FILE
    return path.name in (STATE_FILE, SAMPLER_FILE) or parse_model_epoch(path.name) is not None


def _list_artifact_copies(sweep: Sweep, trial: Trial, *artifact_names: str) -> list[Path]:
    """Return the paths of the MLflow artifacts `artifact_names` of `trial` that exist in the sweep's directory."""
    paths = [get_artifact_root(sweep, trial.run_id) / name for name in artifact_names] if trial.run_id else []
    return [path for path in paths if path.exists()]


def _format_prune_summary(
    sweep: Sweep, freed_bytes: int, pruned_trials: list[Trial], keep_all_ids: set[str], keep_model_ids: set[str]
) -> list[str]:
    newly_pruned = [trial for trial in pruned_trials if not sweep.get_result(trial).has_deleted_checkpoints]
    rerun_count = sum(bool(trial.rerun_index) for trial in newly_pruned)
    counts = format_count(len(newly_pruned) - rerun_count, "trial")
    if rerun_count:
        counts += f" and {format_count(rerun_count, 'rerun')}"
    lines = [f"Pruning {sweep.name} frees {format_bytes(freed_bytes)}. It removes the checkpoints of {counts}."]
    if keep_all_ids:
        lines.append(f"  Trial {_format_trial_ids(keep_all_ids)}: all files are kept.")
    if keep_model_ids:
        lines.append(f"  Trial {_format_trial_ids(keep_model_ids)}, on the frontier: the model is kept.")
    lines.append("  Scores, images and registered models are kept. A pruned trial is retrained if it is needed.")
    return lines + format_shared_storage_warning(sweep)


def _format_trial_ids(trial_ids: set[str]) -> str:
    return format_names(sorted(trial_ids, key=lambda trial_id: (len(trial_id), trial_id)), 12)
