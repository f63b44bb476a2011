"""Selection of the trial whose model a command uses."""

from sweep.results.formatting import format_command
from sweep.search.frontier import select_nearest_frontier_trial
from sweep.search.leaderboard import select_trial
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from vae.errors import InputError


def select_trial_with_checkpoint(sweep: Sweep, trial_id: str | None = None, beta: float | None = None) -> Trial:
    """Return a trial whose checkpoint has not been deleted: by default, the best.

    Args:
        sweep: The sweep that contains the trial.
        trial_id: The trial's id.
        beta: Selects the trial on the frontier with the nearest beta.

    Returns:
        The trial.

    Raises:
        InputError: If both `trial_id` and `beta` are set, if there is no such trial, or if it has no checkpoint.
    """
    if beta is not None and trial_id is not None:
        raise InputError(f"trial and beta are mutually exclusive, got trial={trial_id} and beta={beta}")
    if beta is not None:
        return select_nearest_frontier_trial(sweep, beta)
    trial = select_trial(sweep, trial_id)
    if sweep.get_result(trial).has_deleted_checkpoints:
        resume_command = format_command("resume", sweep.name, "--trial", trial.id, "--epochs", 1)
        raise InputError(f"the checkpoint of trial {trial.id} was pruned. To retrain it, run {resume_command}")
    return trial
