"""Saving of a trial's progress, followed by deletion of its stale checkpoints."""

from concurrent.futures import ThreadPoolExecutor

from sweep.store.sweep import Sweep
from sweep.store.trial import Trial


class TrialRecorder:
    """A writer of trials that deletes a stale checkpoint only after the new best epoch is in the database."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self._cleanup_executor: ThreadPoolExecutor | None = None

    def save_trial_and_delete_stale_checkpoints(self, trial: Trial) -> None:
        """Save `trial` in the database, and start to delete its stale checkpoints."""
        self.sweep.database.save_trials(trial)
        # This runs on a background thread because S3 is slow. If it fails, the trial's next save retries it.
        self._cleanup_executor = self._cleanup_executor or ThreadPoolExecutor(1)
        self._cleanup_executor.submit(
            self.sweep.get_trial_files(trial).delete_models, self.sweep.get_stale_checkpoint_epochs(trial)
        )

    def wait_for_cleanup(self) -> None:
        """Block until all pending checkpoint deletions have finished."""
        if self._cleanup_executor:
            self._cleanup_executor.shutdown()
            self._cleanup_executor = None
