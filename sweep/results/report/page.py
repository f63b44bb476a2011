"""A sweep's report.html. It is built from the sweep database and the trials' images, without importing torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sweep.results.formatting import format_seeds_note, format_trial_counts, format_trial_errors
from sweep.results.report import charts
from sweep.results.report.curves import create_curves_chart
from sweep.results.report.optuna_charts import create_hyperparameter_charts
from sweep.results.report.recommendations import get_recommendations
from sweep.results.report.rendering import read_table_summary, read_trial_images, write_page
from sweep.results.spec_files import write_spec_files
from sweep.search.confirmation import compute_confirmation
from sweep.search.frontier import compute_frontier, get_tradeoff_setting, has_posterior_collapse
from sweep.search.leaderboard import Leaderboard, is_picked
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from sweep.tracking.resume_note import format_resume_note

_MAX_GALLERY_TRIALS = 5
_MAX_GALLERY_GROUPS = 30  # replaces that limit in a sweep with beta groups


def write_report(sweep: Sweep, has_ended: bool = False) -> Path:
    """Write the sweep's report, and the spec files that its recommended commands refer to.

    Args:
        sweep: A finished or running sweep.
        has_ended: Whether the caller's run has ended. The run still holds the lock, so it would appear to be running.

    Returns:
        The path of the report.
    """
    leaderboard = Leaderboard(sweep)
    spec, trials, best_trial = sweep.spec, leaderboard.trials, leaderboard.best
    metrics_by_trial = [sweep.get_result(trial).metrics for trial in trials]
    is_running = sweep.is_running() and not has_ended
    write_spec_files(sweep, best_trial)
    context = {
        "sweep": sweep,
        "spec": spec,
        "is_running": is_running,
        "trial_counts": format_trial_counts(sweep, trials),
        "stopped_trials": [trial for trial in trials if trial.state == "stopped"],
        "rows": [
            (trial, metrics, has_posterior_collapse(metrics))
            for trial, metrics in zip(trials, metrics_by_trial, strict=True)
        ],
        "setting_names": spec.space.varying_names,
        "metric_columns": spec.get_leaderboard_metrics(metrics_by_trial),
        "trial_errors": format_trial_errors(trials),
        "recommendations": [] if is_running else get_recommendations(leaderboard),  # the best trial may still change
        "best_trial": best_trial,
    }
    if best_trial:
        context |= _create_results_context(leaderboard, best_trial)
    write_page("page.html", context, sweep.report_path)
    return sweep.report_path


def _create_results_context(leaderboard: Leaderboard, best_trial: Trial) -> dict[str, Any]:
    """Return the template variables of the sections that need a trained model. A falsy chart is omitted."""
    sweep, trials = leaderboard.sweep, leaderboard.trials
    spec, result = sweep.spec, sweep.get_result(best_trial)
    frontier, confirmation = compute_frontier(sweep, trials), compute_confirmation(sweep, trials)
    rungs = list(sweep.metadata.rungs) or [sweep.metadata.first_rung, spec.epochs]
    if spec.budget is not None:  # while a sweep with a time budget runs, its rungs have no upper limit
        max_epoch = max(len(trial.epochs) for trial in trials)
        rungs = [rung for rung in rungs if rung <= max_epoch] or rungs[:1]
    max_gallery_count = _MAX_GALLERY_GROUPS if spec.group_keys else _MAX_GALLERY_TRIALS
    gallery_trials = _select_gallery_trials(frontier, best_trial, max_gallery_count)
    tradeoff_setting = get_tradeoff_setting(spec)
    has_group_charts = len(spec.group_keys) > 1 and (spec.extra_metrics or spec.seeds > 1)
    has_frontier_chart = len(trials) > 1 and frontier
    return {
        "best_settings": spec.space.select_varying_params(best_trial.params)
        or {name: best_trial.params[name] for name in (tradeoff_setting, "z_dim")},
        "result": result,
        "is_picked": is_picked(sweep, best_trial),
        "resume_note": format_resume_note(result),
        "best_images": read_trial_images(sweep, best_trial),
        "table_summary": read_table_summary(sweep, best_trial),
        "test_scores": result.test_scores,
        "seeds_note": format_seeds_note(result, spec.ranking.cross_group_metric if spec.group_keys else spec.metric),
        "group_charts": has_group_charts and charts.create_group_charts(sweep, leaderboard.best_per_group),
        "tradeoff_setting": tradeoff_setting,
        "latent_kl_chart": result.kl_by_latent and charts.create_latent_kl_chart(result.kl_by_latent),
        "confirmation": confirmation,
        "confirmation_chart": confirmation and charts.create_confirmation_chart(confirmation, spec.metric),
        "frontier_chart": has_frontier_chart
        and charts.create_frontier_chart(sweep, trials, frontier, gallery_trials, best_trial),
        "frontier_trial_count": len(frontier),
        "gallery": [
            (trial, _get_differing_settings(sweep, trial, gallery_trials), read_trial_images(sweep, trial, grid_side=4))
            for trial in gallery_trials
        ],
        "curves_chart": create_curves_chart(sweep, trials, best_trial, rungs),
        "hyperparameter_charts": create_hyperparameter_charts(spec, trials, rungs),
    }


def _select_gallery_trials(frontier: Sequence[Trial], best_trial: Trial, max_count: int) -> list[Trial]:
    """Select evenly spaced trials of `frontier`. If `best_trial` is on it, it replaces the nearest selected trial."""
    count = min(len(frontier), max_count)
    indices = [round(step * (len(frontier) - 1) / max(1, count - 1)) for step in range(count)]
    best_index = next((index for index, trial in enumerate(frontier) if trial.id == best_trial.id), None)
    if best_index is not None:
        nearest_index = min(indices, key=lambda index: abs(index - best_index))
        indices = [best_index if index == nearest_index else index for index in indices]
    return [frontier[index] for index in indices]


def _get_differing_settings(sweep: Sweep, trial: Trial, other_trials: Sequence[Trial]) -> dict[str, Any]:
    params = sweep.spec.space.select_varying_params(trial.params)
    return {
        name: value for name, value in params.items() if any(other.params.get(name) != value for other in other_trials)
    }
