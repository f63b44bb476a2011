"""Text formatting of settings, trials and commands, for both the terminal and the report."""

import shlex
from collections import Counter
from collections.abc import Sequence

from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from sweep.store.trial_result import TrialResult
from vae.evaluation.metrics import Metric, format_metric


def format_setting(value: object) -> str:
    """Format a setting's value, with three significant digits for a float."""
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def format_seeds_note(result: TrialResult, metric: Metric) -> str:
    """Return a note with each seed's value of `metric`, or an empty string if the trial has only one seed."""
    values = [format_metric(metrics[metric.name]) for metrics in result.metrics_by_seed if metric.name in metrics]
    if not values:
        return ""
    return (
        f"{metric.label} by seed: {', '.join(values)}. "
        f"Metrics are means over the seeds, and the model is from seed {result.seed}."
    )


def format_generate_command(sweep: Sweep, trial: Trial | None = None) -> str:
    """Return a `generate` command that suits the sweep's modality, for `trial` or else for the best trial."""
    output_options = "-n 1000 --out rows.csv" if sweep.modality.is_flat else "-n 64 --out samples.png"
    return format_command("generate", sweep.name, *(["--trial", trial.id] if trial else []), *output_options.split())


def format_command(verb: str, *arguments: object) -> str:
    """Return the command line `python -m sweep.VERB ...`, with the arguments quoted for a shell."""
    return shlex.join(["python", "-m", f"sweep.{verb}", *map(str, arguments)])


def format_trial_counts(sweep: Sweep, trials: Sequence[Trial]) -> str:
    """Return a summary such as `6 of 8 trials (2 completed, 4 stopped), 20 epochs`."""
    state_counts = Counter(trial.state for trial in trials)
    states = ", ".join(f"{count} {state}" for state, count in state_counts.items()) or "none yet"
    epoch_count = sum(len(trial.epochs) for trial in trials)
    resume_epoch_count = sum(trial.resume_epoch_count for trial in trials)
    summary = f"{len(trials)} of {max(len(trials), sweep.spec.trial_count)} trials ({states}), {epoch_count} epochs"
    return f"{summary}, {resume_epoch_count} by resume" if resume_epoch_count else summary


def format_epochs(trial: Trial) -> str:
    """Return the trial's epoch count, as `27+10` if `resume` added epochs."""
    if trial.resume_epoch_count:
        return f"{trial.search_epoch_count}+{trial.resume_epoch_count}"
    return str(trial.search_epoch_count)


def format_trial_errors(trials: Sequence[Trial]) -> list[str]:
    """Return one line per distinct error, with the ids of the trials that had it."""
    trial_ids_by_error: dict[str, list[str]] = {}
    for trial in trials:
        if trial.error:
            trial_ids_by_error.setdefault(f"{trial.state}: {trial.error}", []).append(trial.id)
    return [f"Trial {', '.join(trial_ids)} {error}" for error, trial_ids in trial_ids_by_error.items()]
