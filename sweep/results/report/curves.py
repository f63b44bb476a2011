"""The chart of all trials' learning curves."""

import math
from collections.abc import Mapping, Sequence
from statistics import median

from sweep.results.report.charts import (
    BLUE,
    GRAY,
    GREEN,
    ORANGE,
    RED,
    Chart,
    clamp_markers,
    create_axis,
    format_hover_text,
)
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from vae.evaluation.metrics import Metric

Curve = list[tuple[int, float]]
_MAX_TOTAL_POINTS = 100_000  # over all curves; beyond this, epochs are subsampled
_MAX_DISTANCE_RATIO = 12  # a curve that ends this many times farther from the best score than the median is an outlier
_MIN_TICK_GAP = 0.1  # as a fraction of the log axis; closer labels overlap on a phone
_OUTCOME_STYLES = (
    ("stopped by ASHA", GRAY, "x", ("stopped",)),
    ("diverged or failed", RED, "x", ("diverged", "failed")),
    ("in progress", GREEN, "circle-open", ("running", "paused")),
    ("completed", BLUE, "circle", ("completed",)),
)


def get_learning_curve(trial: Trial, metric: Metric) -> Curve:
    """Return (epoch, value) for each epoch that measured `metric`, with six significant digits."""
    return [
        (epoch, float(f"{result.metrics[metric.name]:.6g}"))
        for epoch, result in enumerate(trial.epochs, start=1)
        if metric.name in result.metrics
    ]


def create_curves_chart(sweep: Sweep, trials: Sequence[Trial], best_trial: Trial, rungs: Sequence[int]) -> Chart | None:
    """Return a chart of the objective by epoch for every trial, or None if no trial has measured it.

    A marker shows each trial's outcome at its last search epoch. Epochs from `resume` continue from that marker.
    """
    metric = sweep.spec.metric
    stride = math.ceil(sum(len(trial.epochs) for trial in trials) / _MAX_TOTAL_POINTS)
    curves, search_curves = {}, {}
    for trial in trials:
        required_epochs = {*rungs, trial.search_epoch_count, len(trial.epochs)}
        curve = [(x, y) for x, y in get_learning_curve(trial, metric) if x % stride == 0 or x in required_epochs]
        curves[trial.id] = curve
        search_curves[trial.id] = [(x, y) for x, y in curve if x <= trial.search_epoch_count]
    if not (plotted_trials := [trial for trial in trials if curves[trial.id]]):
        return None
    resumed_trials = [trial for trial in plotted_trials if curves[trial.id] != search_curves[trial.id]]
    curves_with_marker = [curves[trial.id] for trial in plotted_trials]
    curves_with_marker += [search_curves[trial.id] for trial in resumed_trials if search_curves[trial.id]]
    y_range = _compute_y_range(curves_with_marker, curves[best_trial.id], metric)

    def create_traces(
        name: str, group: Sequence[Trial], segments: Mapping[str, Curve], line: Chart, marker: Chart
    ) -> list[Chart]:
        """Return a trace with the segments of the trials in `group`, and one with a marker at the end of each."""
        if not (group := [trial for trial in group if segments[trial.id]]):
            return []
        lines = _create_line_trace([segments[trial.id] for trial in group]) | {"line": line, "showlegend": False}
        markers = {
            "x": [segments[trial.id][-1][0] for trial in group],
            "y": [segments[trial.id][-1][1] for trial in group],
            "mode": "markers",
            "marker": {"color": line["color"], "size": 7} | marker,
            "hovertext": [format_hover_text(sweep, trial) for trial in group],
            "hovertemplate": "%{hovertext}<br>%{customdata[1]:.5~g} at epoch %{x}<extra></extra>",
        }
        return [trace | {"name": name, "legendgroup": name} for trace in (lines, clamp_markers(markers, y_range))]

    traces: list[Chart] = []
    for name, color, symbol, states in _OUTCOME_STYLES:
        group = [
            trial
            for trial in plotted_trials
            if trial.state in states and (trial is not best_trial or trial.resume_epoch_count)
        ]
        traces += create_traces(name, group, search_curves, {"color": color, "width": 1.2}, {"symbol": symbol})
    star = {"symbol": "star", "size": 14}
    traces += create_traces(f"best: trial {best_trial.id}", [best_trial], curves, {"color": ORANGE, "width": 3}, star)
    resume_curves = {trial.id: curves[trial.id][max(0, len(search_curves[trial.id]) - 1) :] for trial in resumed_trials}
    dotted_line = {"color": GREEN, "width": 3, "dash": "dot"}
    traces += create_traces("resumed", resumed_trials, resume_curves, dotted_line, {"symbol": "diamond"})
    # Later traces are drawn on top: markers over lines, and the star over the other markers.
    traces.sort(key=lambda trace: (trace["mode"] == "markers", trace.get("marker", {}).get("color") == ORANGE))
    return {
        "data": traces,
        "layout": {
            "xaxis": _create_epoch_axis(rungs, max(len(trial.epochs) for trial in trials)),
            "yaxis": create_axis(metric.name, range=y_range),
            "shapes": [_create_rung_line(rung) for rung in rungs[:-1]],
        },
    }


def _create_line_trace(curves: Sequence[Curve]) -> Chart:
    """Join `curves` into one trace with gaps, which Plotly renders much faster than one trace per curve."""
    points = [point for curve in curves for point in (*curve, (None, None))]
    return {"x": [x for x, _ in points], "y": [y for _, y in points], "mode": "lines", "hoverinfo": "skip"}


def _create_rung_line(rung: int) -> Chart:
    line = {"color": GRAY, "width": 1, "dash": "dot"}
    return {"type": "line", "x0": rung, "x1": rung, "yref": "paper", "y0": 0, "y1": 1, "layer": "below", "line": line}


def _compute_y_range(curves: Sequence[Curve], best_curve: Curve, metric: Metric) -> list[float]:
    """Return a range that includes the last point of every curve, except outliers that would compress the others."""
    low = min(metric.to_minimization(y) for curve in curves for _, y in curve)
    final_losses = [metric.to_minimization(curve[-1][1]) for curve in curves]
    # An early point of the best curve is included, so that its improvement is visible.
    early_losses = [metric.to_minimization(best_curve[len(best_curve) // 8][1])] if best_curve else []
    outlier_threshold = low + _MAX_DISTANCE_RATIO * (max([median(final_losses), *early_losses]) - low)
    high = max(loss for loss in (*final_losses, *early_losses) if loss <= outlier_threshold)
    margin = 0.05 * (high - low) or 1
    return sorted(map(metric.to_minimization, (low - margin, high + margin)))


def _create_epoch_axis(rungs: Sequence[int], max_epoch: int) -> Chart:
    title = "epoch (dotted lines: rungs)" if rungs[:-1] else "epoch"
    axis = create_axis(title, rangemode="tozero", showgrid=False, tickformat="d")
    if len(rungs) > 2:  # rungs are evenly spaced on a log scale
        ticks = [1]
        for epoch in sorted({*rungs, max_epoch}):
            if math.log(epoch / ticks[-1]) > _MIN_TICK_GAP * math.log(max(max_epoch, *rungs)):
                ticks.append(epoch)
        return axis | {"type": "log", "tickvals": ticks}
    return axis | ({"dtick": 1} if max_epoch < 6 else {})
