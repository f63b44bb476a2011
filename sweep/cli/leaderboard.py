"""Terminal output of a sweep's leaderboard, its summary and the suggested next commands."""

import shlex
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from sweep.cli.terminal import print_result, stdout_console
from sweep.results.formatting import (
    format_command,
    format_epochs,
    format_generate_command,
    format_seeds_note,
    format_setting,
    format_trial_counts,
    format_trial_errors,
)
from sweep.search.confirmation import compute_confirmation
from sweep.search.frontier import has_posterior_collapse
from sweep.search.leaderboard import Leaderboard, is_picked, select_trial
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from sweep.tracking.resume_note import format_resume_note
from vae.evaluation.metrics import format_metric

_OUTCOME_STYLES = {"running": "cyan", "completed": "green", "stopped": "dim", "diverged": "yellow", "failed": "red"}


def format_trial_table(sweep: Sweep, trials: Sequence[Trial], console: Console = stdout_console) -> Text:
    """Return a table with one line per trial, which fits the width of `console` if possible.

    The cells are padded manually, since a Rich table takes seconds for a thousand rows.
    """
    setting_names = sweep.spec.space.varying_names
    metrics_by_trial = [sweep.get_result(trial).metrics for trial in trials]
    metric_columns = sweep.spec.get_leaderboard_metrics(metrics_by_trial)
    rows = [["trial", *setting_names, "epochs", *(metric.label for metric in metric_columns)]]
    for trial, metrics in zip(trials, metrics_by_trial, strict=True):
        params = sweep.spec.space.select_varying_params(trial.params)
        rows.append(
            [
                trial.id,
                *(format_setting(params.get(name, "")) for name in setting_names),
                format_epochs(trial),
                *(format_metric(metrics.get(metric.name)) for metric in metric_columns),
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for _ in range(len(metric_columns) - 1):  # in a narrow terminal, drop the last metrics and keep the outcome
        if console.is_terminal and sum(widths) + 2 * len(widths) + len("completed") > console.width:
            widths.pop()
    header, *lines = ("  ".join(map(str.rjust, row, widths)) for row in rows)
    text = Text(no_wrap=True).append(f"{header}  outcome", "bold")
    for line, trial, metrics in zip(lines, trials, metrics_by_trial, strict=True):
        text.append(f"\n{line}  ").append(trial.state, _OUTCOME_STYLES.get(trial.state))
        if has_posterior_collapse(metrics):
            text.append(", collapsed", "yellow")
    return text


def print_leaderboard(sweep: Sweep, max_rows: int | None = None) -> None:
    """Print the trials in rank order, their errors, and a summary of the best trial."""
    leaderboard = Leaderboard(sweep)
    trials = leaderboard.trials
    print_result(f"Sweep {sweep.name}: {format_trial_counts(sweep, trials)}")
    if sweep.is_running():
        print_result("It is running, so these results may change.")
    if trials:
        print_result("", format_trial_table(sweep, trials[:max_rows]))
    if error_lines := format_trial_errors(trials):
        print_result("", *error_lines[:max_rows])
    if leaderboard.best:
        print_result("", *_iter_summary_lines(leaderboard, leaderboard.best))


def _iter_summary_lines(leaderboard: Leaderboard, best_trial: Trial) -> Iterator[str]:
    sweep = leaderboard.sweep
    spec, result = sweep.spec, sweep.get_result(best_trial)
    if len(spec.group_keys) > 1:
        group_entries = [
            f"{format_setting(spec.ranking.get_group_key(trial.params))}: {trial.id}"
            + (" (trained longer)" if sweep.get_result(trial).is_from_resume else "")
            for trial in leaderboard.best_per_group
        ]
        yield f"Frontier ({spec.ranking.group_by}: trial): {', '.join(group_entries)}"
    metric = result.primary_metric
    score = f"{metric.name} {format_metric(result.metrics[metric.name])}"
    if floor_metric := metric.floor_metric:
        score += f" ({floor_metric.description}: {format_metric(result.metrics[floor_metric.name])})"
    yield f"Best: trial {best_trial.id}, {score} at epoch {result.best_epoch}"
    if is_picked(sweep, best_trial):
        yield f"It is your pick. To select by score again, run {format_command('pick', sweep.name, '--undo')}"
    if note := format_seeds_note(result, metric):
        yield note
    if note := format_resume_note(result):
        yield f"It {note}."
    if test_scores := result.test_scores:
        yield "Test: " + ", ".join(
            f"{name.removeprefix('test_')} {format_metric(value)}" for name, value in test_scores.items()
        )
    for evaluation in (result.baseline, result.nearness):
        if line := str(evaluation or ""):
            yield line
    if confirmation := compute_confirmation(sweep, leaderboard.trials):
        yield f"\nWith new seeds (95% confidence intervals): {confirmation.verdict}"
        for finalist in confirmation.finalists:
            gap = f"; {finalist.behind} worse than the best trial" if finalist.behind else ""
            yield f"  trial {finalist.trial}: {spec.metric.name} {finalist.score or 'diverged or failed'}{gap}"


def print_resumed_trial(sweep: Sweep, trial_id: str) -> None:
    """Print a trial's leaderboard row and its checkpoint, after `resume` has trained it."""
    trial = sweep.read_trial(trial_id)
    result = sweep.get_result(trial)
    checkpoint_line = f"Its best {sweep.spec.metric.name} is at epoch {result.best_epoch}: {result.checkpoint}"
    print_result(format_trial_table(sweep, [trial]), "", checkpoint_line)
    if select_trial(sweep).id == trial.id and result.is_from_resume:
        print_result(f"It is the sweep's best trial, and {format_resume_note(result)}.")


def format_next_steps(sweep: Sweep) -> list[str]:
    """Return the lines that end a run: the report's path, and the commands that suit the sweep's objective."""
    name, plural, metric = shlex.quote(sweep.name), sweep.modality.plural, sweep.spec.metric
    commands_by_requirement = {
        "factors": {f"python -m sweep.generate {name} --traverse": "plot latent traversals"},
        "labels": {f"python -m sweep.generate {name} --encode PATH": f"write the latents of your {plural}"},
        "anomalies": {f"python -m sweep.score PATH --sweep {name}": f"score your {plural}"},
    }
    requirement = "factors" if metric.is_disentanglement else str(metric.requirement)
    commands = commands_by_requirement.get(requirement, {}) | {
        format_generate_command(sweep): f"generate {plural}",
        f"python -m sweep.resume {name} --epochs 10": "train the best trial further",
        f"python -m sweep.status {name}": "list every trial",
        "python -m sweep.ui": "browse in MLflow",
    }
    width = max(map(len, commands))
    return [
        "",
        f"Report: {sweep.report_path}",
        "",
        "Next:",
        *(f"  {command:{width}}  # {description}" for command, description in commands.items()),
    ]
