"""A saved view that orders runs in the MLflow UI like the leaderboard. MLflow sorts by a metric's last value."""

import json
from collections.abc import Collection

from sweep.search.leaderboard import Leaderboard
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from sweep.tracking.backend import UID_TAG
from vae.evaluation.metrics import ACTIVE_UNITS

RANK_METRIC, WINNER_TAG = "rank", "winner"
_VIEW_KEY = "leaderboard"
VIEW_TAG = f"mlflow.sharedViewState.{_VIEW_KEY}"


def compute_leaderboard_metrics(sweep: Sweep, trials: Collection[Trial]) -> dict[str, dict[str, float]]:
    """Return the rank and the best epoch's metrics of each trial, by trial ID. Reruns rank last."""
    ranked_trials = Leaderboard(sweep, trials).trials + [trial for trial in trials if trial.rerun_index]
    trial_metrics = [sweep.get_result(trial).metrics for trial in ranked_trials]
    names = [metric.name for metric in sweep.spec.get_leaderboard_metrics(trial_metrics) if metric != sweep.spec.metric]
    return {
        trial.id: {RANK_METRIC: rank} | {f"best_{name}": metrics[name] for name in names if name in metrics}
        for rank, (trial, metrics) in enumerate(zip(ranked_trials, trial_metrics, strict=True), start=1)
    }


def create_view(sweep: Sweep, uid: str) -> str:
    """Return the value of `VIEW_TAG`, in the format that the UI's Share button stores.

    The view excludes the parent run, which would distort charts and comparisons.
    """
    metric_names = [f"best_{metric.name}" for metric in sweep.spec.get_leaderboard_metrics() if metric != ACTIVE_UNITS]
    columns = {
        "metrics": [RANK_METRIC, *metric_names],
        "params": sweep.spec.space.varying_names,
        "tags": ["outcome", "epochs", WINNER_TAG],
    }
    return json.dumps(
        {
            "searchFilter": f"tags.`{UID_TAG}` = '{uid}' and tags.`sweep.trial` != 'parent'",
            "orderByKey": f"metrics.`{RANK_METRIC}`",
            "orderByAsc": True,
            "selectedColumns": [f"{column_type}.`{name}`" for column_type, names in columns.items() for name in names],
        }
    )


def format_runs_url_fragment(sweep: Sweep) -> str:
    """Return the URL fragment, including `#`, of the sweep's runs page, or "" if the sweep has no experiment."""
    if not (experiment_id := sweep.metadata.experiment_id):
        return ""
    view_parameter = f"&viewStateShareKey={_VIEW_KEY}" if sweep.metadata.has_leaderboard_view else ""
    return f"#/experiments/{experiment_id}/runs?workflowType=machine_learning{view_parameter}"
