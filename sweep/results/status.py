"""Machine-readable status of a sweep, as JSON data, rows or CSV. The keys and columns are public."""

import csv
import io
from dataclasses import asdict
from typing import Any

from sweep.search.confirmation import compute_confirmation
from sweep.search.frontier import compute_frontier, has_posterior_collapse
from sweep.search.leaderboard import Leaderboard, is_picked
from sweep.store.sweep import Sweep
from sweep.store.trial_result import TrialResult
from vae.data.sources.cell_text import escape_formula


def get_status(sweep: Sweep) -> dict[str, Any]:
    """Return the object that `python -m sweep.status --json` prints."""
    leaderboard = Leaderboard(sweep)
    trials, confirmation = leaderboard.trials, compute_confirmation(sweep, leaderboard.trials)
    best = sweep.get_result(leaderboard.best) if leaderboard.best else None
    return {
        "name": sweep.name,
        "metric": sweep.spec.metric.name,
        "goal": sweep.spec.metric.goal,
        "running": sweep.is_running(),
        "best": best and best.trial.id,
        "picked": bool(best and is_picked(sweep, best.trial)),
        "best_trained_longer": bool(best and best.is_from_resume),
        "test": (best and best.test_scores) or None,
        "baseline": asdict(best.baseline) if best and best.baseline else None,
        "nearness": asdict(best.nearness) if best and best.nearness else None,
        "frontier": [trial.id for trial in compute_frontier(sweep, trials)],
        "confirmation": confirmation and asdict(confirmation),
        "trials": [_serialize_result(sweep.get_result(trial)) for trial in trials],
    }


def _serialize_result(result: TrialResult) -> dict[str, Any]:
    trial = result.trial
    return {
        "id": trial.id,
        "run_id": trial.run_id,
        "params": trial.params,
        "epochs": len(trial.epochs),
        "extra_epochs": trial.resume_epoch_count,
        "best_epoch": result.best_epoch,
        "metrics": result.metrics,
        "by_seed": result.metrics_by_seed,
        "seed": result.seed,
        "kl_by_latent": result.kl_by_latent,
        "collapsed": has_posterior_collapse(result.metrics),
        "outcome": trial.state,
        "error": trial.error,
        "checkpoint": result.checkpoint if trial.epochs and not result.has_deleted_checkpoints else None,
    }


def get_trial_rows(sweep: Sweep) -> list[dict[str, Any]]:
    """Return one flat dict per trial, best first and all with the same keys."""
    trials = get_status(sweep)["trials"]
    varying_names = sweep.spec.space.varying_names
    setting_names = list(dict.fromkeys([*varying_names, *(name for trial in trials for name in trial["params"])]))
    metric_names = list(
        dict.fromkeys([sweep.spec.metric.name, *(name for trial in trials for name in trial["metrics"])])
    )
    return [
        {key: trial[key] for key in ("id", "outcome", "epochs", "best_epoch")}
        | {name: trial["metrics"].get(name) for name in metric_names}
        | {name if name not in trial else f"space.{name}": trial["params"].get(name) for name in setting_names}
        | {key: trial[key] for key in ("collapsed", "extra_epochs", "error", "run_id", "checkpoint")}
        for trial in trials
    ]


def format_trials_csv(sweep: Sweep) -> str:
    """Return the rows of `get_trial_rows` as CSV, with spreadsheet formulas escaped."""
    rows, buffer = get_trial_rows(sweep), io.StringIO()
    header = rows[0] if rows else ["id"]
    csv.writer(buffer).writerows([header, *(map(escape_formula, row.values()) for row in rows)])
    return buffer.getvalue()
