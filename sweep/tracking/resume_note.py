"""The note on a trial that `resume` trained further. It is stored in MLflow, and shown in the terminal and report."""

from sweep.store.trial_result import TrialResult


def format_resume_note(result: TrialResult) -> str:
    """Return the note on `result`, or an empty string if its best epoch was trained during the search."""
    if not result.is_from_resume:
        return ""
    trial = result.trial
    return f"trained longer: resume extended it from {trial.search_epoch_count} to {len(trial.epochs)} epochs"
