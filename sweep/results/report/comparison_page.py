"""The HTML page that compares two sweeps."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from sweep.results.comparison import ComparedSweep, Comparison
from sweep.results.report.charts import BLUE, ORANGE, Chart, create_axis
from sweep.results.report.curves import get_learning_curve
from sweep.results.report.rendering import read_table_summary, read_trial_images, write_page
from vae.evaluation.metrics import Metric


def write_comparison_page(comparison: Comparison, compared_sweeps: Sequence[ComparedSweep], path: Path) -> None:
    """Write the page to `path`. The two learning curves share a chart only if their metric is comparable."""
    series = list(zip(compared_sweeps, (BLUE, ORANGE), strict=True))
    if comparison.metric:
        charts = [_create_curves_chart(comparison.metric, series)]
    else:
        charts = [
            _create_curves_chart(compared.result.primary_metric, [(compared, color)]) for compared, color in series
        ]
    panels = [
        (sweep, trial, read_trial_images(sweep, trial), read_table_summary(sweep, trial))
        for sweep, trial in compared_sweeps
    ]
    write_page("comparison.html", {"comparison": comparison, "curves_charts": charts, "panels": panels}, path)


def _create_curves_chart(metric: Metric, series: Sequence[tuple[ComparedSweep, str]]) -> Chart:
    traces = []
    for (sweep, trial), color in series:
        epochs, scores = zip(*get_learning_curve(trial, metric), strict=True)
        name = f"{escape(sweep.name)}, trial {trial.id}"
        traces.append({"x": epochs, "y": scores, "name": name, "mode": "lines+markers", "line": {"color": color}})
    integer_ticks = {"dtick": 1} if max(len(compared.best_trial.epochs) for compared, _ in series) < 6 else {}
    return {
        "data": traces,
        "layout": {
            "xaxis": create_axis("epoch", **integer_ticks),
            "yaxis": create_axis(metric.name),
            "showlegend": True,
        },
    }
