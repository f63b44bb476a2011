"""Manual selection of a sweep's best trial."""

import logging

from sweep.results.trial_selection import select_trial_with_checkpoint
from sweep.search.leaderboard import is_eligible, select_trial
from sweep.store.inputs import load_sweep_data
from sweep.store.ownership import take_ownership
from sweep.store.sweep import Sweep
from sweep.tracking.sync import run_mlflow_sync
from sweep.workflows.finalize import finalize_sweep
from vae.errors import InputError, VaeError

log = logging.getLogger(__name__)


def pick_best_trial(sweep: Sweep, trial_id: str | None) -> str:
    """Make the trial `trial_id` the best trial of `sweep`, and finalize the sweep with it.

    Args:
        sweep: The sweep.
        trial_id: The id of the trial, or None to select the best trial by score again.

    Returns:
        The id of the best trial.

    Raises:
        InputError: The trial does not exist, has no checkpoint, or is not eligible.
    """
    with sweep.lock():
        if trial_id is not None:
            requested_trial = sweep.read_trial(trial_id)
            if sweep.get_result(requested_trial).is_checkpoint_missing():
                sweep.mark_checkpoints_deleted([requested_trial])
        trial = select_trial_with_checkpoint(sweep, trial_id)
        if not is_eligible(sweep, trial):
            raise InputError(f"trial {trial.id} cannot be the best trial, because it {trial.state}: {trial.error}")
        take_ownership(sweep)
        sweep.update_metadata(picked_trial_id=None if trial_id is None else trial.id)
        try:
            data = load_sweep_data(sweep)
        except VaeError as error:
            data = None
            log.warning(f"Skipping the test scores and the baseline comparison: {error}")
        with run_mlflow_sync(sweep):
            finalize_sweep(sweep, data)
    return select_trial(sweep).id
