"""Summaries of the sweeps in a workspace, for the command `list`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sweep.search.leaderboard import Leaderboard
from sweep.store.disk_usage import compute_disk_usage
from sweep.store.sweep import Sweep
from sweep.store.workspace import list_sweep_directories, open_valid_sweeps
from vae.errors import VaeError
from vae.support.files import StrPath

_SUMMARY_KEYS = ("name", "data", "state", "trials", "best", "metric", "score", "last_run", "bytes", "error")


def summarize_sweeps(workspace: StrPath) -> list[dict[str, Any]]:
    """Return a summary of each sweep, most recently run first. A damaged sweep is listed with its error."""
    summaries = [
        dict.fromkeys(_SUMMARY_KEYS) | _summarize_directory(directory)
        for directory in list_sweep_directories(workspace)
    ]
    return sorted(summaries, key=lambda summary: summary["last_run"] or "", reverse=True)


def _summarize_directory(directory: Path) -> dict[str, Any]:
    summary = {"name": directory.name, "bytes": compute_disk_usage(directory.resolve())}
    sweeps, errors = open_valid_sweeps([directory])
    try:
        return summary | (_summarize_sweep(sweeps[0]) if sweeps else {"state": "damaged", "error": str(errors[0])})
    except VaeError as error:
        return summary | {"state": "damaged", "error": str(error)}


def _summarize_sweep(sweep: Sweep) -> dict[str, Any]:
    trials = sweep.read_trials()
    summary: dict[str, Any] = {
        "data": sweep.spec.data.name,
        "state": "running" if sweep.is_running() else "finished" if sweep.is_complete() else "unfinished",
        "trials": len(trials),
        "last_run": datetime.fromtimestamp(sweep.metadata.last_run_at, UTC).isoformat(timespec="milliseconds"),
    }
    if best_trial := Leaderboard(sweep, trials).best:
        result = sweep.get_result(best_trial)
        metric_name = result.primary_metric.name
        summary |= {"best": best_trial.id, "metric": metric_name, "score": result.metrics[metric_name]}
    return summary
