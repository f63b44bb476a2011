"""Deletion of the training states that are fast to reproduce. A training state is five times the size of its model."""

from collections.abc import Sequence

from sweep.search.leaderboard import Leaderboard
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from sweep.store.trial_files import STATE_FILE

_MAX_RETRAINING_SECONDS = 60


def delete_reproducible_training_states(sweep: Sweep, trials: Sequence[Trial]) -> None:
    """Delete the training state of each stopped trial in `trials` that can be retrained quickly and bit for bit.

    `trials` must have been trained in this run. Another version, a GPU or custom code may not reproduce the result.
    """
    if sweep.spec.function_references:
        return
    best_trial_ids = {trial.id for trial in Leaderboard(sweep).best_per_group}
    for trial in trials:
        is_fast = sum(epoch.seconds for epoch in trial.epochs) <= _MAX_RETRAINING_SECONDS
        is_deterministic = all(epoch.device == "cpu" for epoch in trial.epochs)
        if trial.state == "stopped" and trial.id not in best_trial_ids and is_fast and is_deterministic:
            sweep.get_trial_files(trial).delete(STATE_FILE)
