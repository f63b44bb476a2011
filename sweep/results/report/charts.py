"""Charts of the report as plotly.js data, and the helpers that all chart modules share."""

import math
from collections.abc import Sequence
from html import escape
from statistics import stdev
from typing import Any

from sweep.results.formatting import format_epochs, format_setting
from sweep.search.confirmation import Confirmation
from sweep.search.frontier import get_rate_and_distortion, get_tradeoff_setting
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from vae.evaluation.metrics import KL, RECON, Metric
from vae.plotting.table_summary import TableSummary

Chart = dict[str, Any]
# These colors are legible in both the light and the dark theme.
BLUE, ORANGE, GRAY, RED, GREEN = "#3b7dd0", "#e07b1a", "#929ba8", "#d64c4c", "#3c9d77"
_AXIS_QUANTILE = 0.9  # values far beyond it are outliers
_MAX_BARS = 256
_MAX_MATRIX_TICKS = 15
_SETTING_SYMBOLS = {"beta": "β"}


def format_hover_text(sweep: Sweep, trial: Trial) -> str:
    """Return the hover text of `trial`. Its settings are escaped, since Plotly interprets HTML tags."""
    params = sweep.spec.space.select_varying_params(trial.params)
    settings = [escape(f"{name} {format_setting(value)}") for name, value in params.items()]
    return "<br>".join([f"<b>trial {trial.id}</b>, {format_epochs(trial)} epochs", *settings])


def _format_point_label(sweep: Sweep, trial: Trial) -> str:
    name = sweep.spec.ranking.group_by
    return f"{_SETTING_SYMBOLS.get(name, name)} {format_setting(trial.params[name])}" if name else f"trial {trial.id}"


def create_axis(title: str, **attributes: Any) -> dict[str, Any]:
    """Return a Plotly axis layout with this title and any other `attributes`."""
    return {"title": {"text": title}, **attributes}


def compute_axis_range(values: Sequence[float], metric: Metric) -> list[float]:
    """Return an axis range that includes the best value, but excludes outliers that would compress the others."""
    losses = sorted(map(metric.to_minimization, values))
    low, high = losses[0], losses[int(_AXIS_QUANTILE * (len(losses) - 1))]
    high = min(losses[-1], high + 0.5 * (high - low)) if high > low else losses[-1]
    margin = 0.06 * (high - low) or 1
    return sorted(map(metric.to_minimization, (low - margin, high + margin)))


def clamp_markers(trace: Chart, y_range: Sequence[float], x_max: float | None = None) -> Chart:
    """Move each marker outside the axis ranges to the edge, as a triangle that points toward its value.

    `customdata` holds the original (x, y), for the hover text.
    """
    low, high = y_range
    points = list(zip(trace["x"], trace["y"], strict=True))

    def get_symbol(x: Any, y: float) -> str:
        if not low <= y <= high:
            return "triangle-up" if y > high else "triangle-down"
        return "triangle-right" if x_max is not None and x > x_max else trace["marker"].get("symbol", "circle")

    return trace | {
        "x": [x if x_max is None else min(x, x_max) for x, _ in points],
        "y": [min(high, max(low, y)) for _, y in points],
        "customdata": points,
        "marker": trace["marker"] | {"symbol": [get_symbol(x, y) for x, y in points]},
        "cliponaxis": False,
    }


def has_clamped_markers(*charts: Chart) -> bool:
    """Return whether `clamp_markers` moved any marker in `charts`."""
    traces = (trace for chart in charts for trace in chart["data"] if "customdata" in trace)
    return any(symbol.startswith("triangle") for trace in traces for symbol in trace["marker"]["symbol"])


def create_frontier_chart(
    sweep: Sweep,
    trials: Sequence[Trial],
    frontier: Sequence[Trial],
    labeled_trials: Sequence[Trial],
    best_trial: Trial,
) -> Chart:
    """Return a scatter plot of each trial's rate and distortion, with a line through the trials of `frontier`."""

    def create_trace(group: Sequence[Trial], name: str, **style: Any) -> Chart:
        points = [get_rate_and_distortion(sweep, trial) for trial in group]
        return {
            "x": [rate for rate, _ in points],
            "y": [distortion for _, distortion in points],
            "hovertext": [format_hover_text(sweep, trial) for trial in group],
            "hovertemplate": "%{hovertext}<br>KL %{customdata[0]:.2f}, reconstruction %{customdata[1]:.2f}"
            "<extra></extra>",
            "name": name,
            "mode": "markers",
        } | style

    trials_with_model = [trial for trial in trials if trial.has_model]
    fully_trained = [trial for trial in trials_with_model if len(trial.epochs) >= sweep.spec.epochs]
    partly_trained = [trial for trial in trials_with_model if len(trial.epochs) < sweep.spec.epochs]
    line, star = {"color": BLUE, "width": 2}, {"symbol": "star", "line": {"color": "white", "width": 1}}
    traces = [
        create_trace(partly_trained, "partly trained", marker={"color": GRAY, "size": 7, "opacity": 0.8}),
        create_trace(frontier, "frontier", mode="lines", line=line, hovertemplate=None, hoverinfo="skip"),
        create_trace(fully_trained, "fully trained", marker={"color": BLUE, "size": 9}),
        create_trace([best_trial], "best", marker={"color": ORANGE, "size": 16, **star}),
    ]

    # The axes exclude outliers, but always include the whole frontier.
    rates, distortions = zip(*(get_rate_and_distortion(sweep, trial) for trial in trials_with_model), strict=True)
    frontier_rates, frontier_distortions = zip(
        *(get_rate_and_distortion(sweep, trial) for trial in frontier), strict=True
    )
    y_min, y_max = compute_axis_range(distortions, RECON)
    y_max = max(y_max, 1.06 * max(frontier_distortions) - 0.06 * y_min)
    x_max = 1.06 * max(compute_axis_range(rates, KL)[1], *frontier_rates)
    y_range = [y_min - 0.08 * (y_max - y_min), y_max]
    traces = [clamp_markers(trace, y_range, x_max) if "marker" in trace else trace for trace in traces]

    # The best trial is first, since page.js hides a label that overlaps an earlier one.
    annotations = []
    for trial in sorted(labeled_trials, key=lambda trial: trial.id != best_trial.id):
        rate, distortion = get_rate_and_distortion(sweep, trial)
        anchor = (
            {"xanchor": "left", "xshift": 6}
            if rate < x_max / 5
            else {"xanchor": "right", "yanchor": "top", "yshift": -5}
        )
        label = escape(_format_point_label(sweep, trial))
        annotations.append({"x": rate, "y": distortion, "text": label, "showarrow": False} | anchor)
    return {
        "data": [trace for trace in traces if trace["x"]],
        "layout": {
            "xaxis": create_axis(f"rate: KL, nats per {sweep.modality.noun}", range=[0, x_max]),
            "yaxis": create_axis("distortion: reconstruction, nats", range=y_range),
            "annotations": annotations,
        },
    }


def create_group_charts(sweep: Sweep, best_per_group: Sequence[Trial]) -> list[Chart]:
    """Return one chart per metric: its value for each beta group's best trial, with the spread over the seeds."""
    setting_name = get_tradeoff_setting(sweep.spec)
    charts = []
    for metric in dict.fromkeys([*sweep.spec.extra_metrics, RECON, KL]):
        trials = [trial for trial in best_per_group if metric.name in sweep.get_result(trial).metrics]
        results = [sweep.get_result(trial) for trial in trials]
        x_values = [trial.params[setting_name] for trial in trials]
        seed_values = [[metrics[metric.name] for metrics in result.metrics_by_seed] for result in results]
        mean_trace = {
            "x": x_values,
            "y": [result.metrics[metric.name] for result in results],
            "error_y": {"array": [stdev(values) for values in seed_values if values], "color": BLUE},
            "mode": "lines+markers",
            "line": {"color": BLUE},
            "hovertext": [format_hover_text(sweep, trial) for trial in trials],
            "hovertemplate": "%{hovertext}<br>%{y:.5~g}<extra></extra>",
        }
        seed_trace = {
            "x": [x for x, values in zip(x_values, seed_values, strict=True) for _ in values],
            "y": [value for values in seed_values for value in values],
            "mode": "markers",
            "marker": {"color": GRAY, "size": 6},
            "hovertemplate": "one seed: %{y:.5~g}<extra></extra>",
        }
        scale = "log" if min(x_values, default=0) > 0 else "linear"
        x_axis = create_axis(setting_name, type=scale, tickvals=x_values, ticktext=list(map(format_setting, x_values)))
        layout = {"xaxis": x_axis, "yaxis": create_axis(escape(metric.label)), "showlegend": False}
        charts.append({"data": [seed_trace, mean_trace], "layout": layout})
    return charts


def create_latent_kl_chart(kl_by_latent: Sequence[float]) -> Chart:
    """Return a bar chart of each latent's KL, in decreasing order."""
    ranked = sorted(enumerate(kl_by_latent), key=lambda pair: -pair[1])[:_MAX_BARS]
    bars: Chart = {"type": "bar", "x": [f"z{index}" for index, _ in ranked], "y": [kl for _, kl in ranked]}
    bars |= {"marker": {"color": BLUE}, "hovertemplate": "%{x}: %{y} nats<extra></extra>"}
    is_truncated = len(ranked) < len(kl_by_latent)
    subject = f"top {len(ranked)} of {len(kl_by_latent):,} latents" if is_truncated else "latents"
    return {
        "data": [bars],
        "layout": {
            "xaxis": create_axis(f"{subject}, by decreasing KL", showticklabels=len(ranked) <= 8),
            "yaxis": create_axis("KL, nats"),
        },
    }


def create_association_chart(summary: TableSummary, source: str) -> Chart:
    """Return a heatmap of the associations between columns, for the `source` "real" or "generated"."""
    titles = [escape(histogram.title, quote=False) for histogram in summary.histograms]
    heatmap: Chart = {"type": "heatmap", "x": titles, "y": titles, "z": summary.associations[source]}
    heatmap |= {"zmin": -1, "zmax": 1, "showscale": False, "hovertemplate": "%{y}<br>%{x}<br>%{z}<extra></extra>"}
    # Transparent at 0, for both themes.
    heatmap["colorscale"] = [[0, RED], [0.5, f"{RED}00"], [0.5, f"{BLUE}00"], [1, BLUE]]
    indices = list(range(0, len(titles), math.ceil(len(titles) / _MAX_MATRIX_TICKS)))
    # At a tick's exact position, Plotly's hover text would show the tick's number instead of the title.
    positions = [index + 0.02 for index in indices]
    ticks: Chart = {"type": "category", "tickvals": positions, "ticktext": [str(index + 1) for index in indices]}
    ticks |= {"showgrid": False, "tickangle": 0, "tickfont": {"size": 11}}
    return {
        "data": [heatmap],
        "layout": {
            "xaxis": create_axis(f"correlations: {source}", **ticks),
            "yaxis": ticks | {"autorange": "reversed"},
        },
    }


def create_confirmation_chart(confirmation: Confirmation, metric: Metric) -> Chart:
    """Return a chart of each finalist's scores with new seeds, and their mean with its confidence interval."""
    rows = [
        (f"trial {finalist.trial}", finalist.score, finalist.scores)
        for finalist in confirmation.finalists
        if finalist.score
    ]
    mean_trace = {
        "y": [label for label, _, _ in rows],
        "x": [estimate.mean for _, estimate, _ in rows],
        "error_x": {"array": [estimate.margin for _, estimate, _ in rows], "color": BLUE},
        "marker": {"color": BLUE, "size": 10},
        "name": "mean and 95% interval",
    }
    seed_trace = {
        "y": [label for label, _, scores in rows for _ in scores],
        "x": [score for _, _, scores in rows for score in scores],
        "marker": {"color": ORANGE, "size": 12, "symbol": "line-ns-open"},
        "name": "one seed",
    }
    style = {"mode": "markers", "hovertemplate": "%{x:.5~g}<extra></extra>"}
    return {
        "data": [mean_trace | style, seed_trace | style],
        "layout": {"xaxis": create_axis(metric.name), "yaxis": {"autorange": "reversed"}},
    }
