"""Optuna's importance, slice and parallel coordinate plots, from the trials' scores at one common epoch."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.importance import PedAnovaImportanceEvaluator

from sweep.results.report.charts import BLUE, GRAY, ORANGE, Chart, clamp_markers, compute_axis_range
from sweep.search.suggestions import compute_comparable_losses, create_study, get_within_group_space
from sweep.spec.models import Spec
from sweep.spec.space import Choice, Dimension
from sweep.store.trial import Trial

_MIN_TRIALS_AT_LATER_RUNG = 20
_MIN_TRIALS_FOR_IMPORTANCE = 8
_MAX_PARALLEL_LINES = 200
_BIN_COUNT = 5
_OptunaParam = tuple[Any, Any]  # a value and its distribution


@dataclass(frozen=True)
class HyperparameterCharts:
    """The charts that show how the settings affect the score."""

    epoch: int
    """The epoch at which the trials are compared."""
    trial_count: int
    """The number of trials that are compared."""
    importance: Chart | None
    """None if there are too few trials, settings or distinct scores."""
    slices: list[Chart]
    parallel: Chart
    excluded_trial_count: int
    """The number of trials that reached `epoch`, but are excluded since they diverged or failed later."""


def create_hyperparameter_charts(
    spec: Spec, trials: Sequence[Trial], rungs: Sequence[int]
) -> HyperparameterCharts | None:
    """Return the charts, or None if no setting is searched or fewer than two trials have a score.

    The trials are compared at the last rung that `_MIN_TRIALS_AT_LATER_RUNG` of them reached, or else at the first.
    """
    trials = sorted(trials, key=lambda trial: trial.number)

    def compute_scores(epoch: int) -> dict[int, float]:
        pairs = zip(trials, compute_comparable_losses(spec, trials, epoch), strict=True)
        return {trial.number: spec.metric.to_minimization(loss) for trial, loss in pairs if loss < math.inf}

    epoch = max([rungs[0], *(rung for rung in rungs if len(compute_scores(rung)) >= _MIN_TRIALS_AT_LATER_RUNG)])
    scores = compute_scores(epoch)
    space = get_within_group_space(spec)
    if len(scores) < 2 or not space.swept:
        return None

    from optuna import visualization  # imported lazily: with matplotlib, it takes half a second

    def build_study(
        study_trials: Sequence[Trial], to_param: Callable[[Dimension, Any], _OptunaParam] = _to_optuna_param
    ) -> optuna.Study:
        study = create_study(goal=spec.metric.goal)
        for trial in study_trials:
            params, distributions = {}, {}
            for axis in space.iter_axes(trial.params):
                label = escape(axis.label)
                params[label], distributions[label] = to_param(axis.dimension, trial.params[axis.name])
            study.add_trial(
                optuna.trial.create_trial(params=params, distributions=distributions, value=scores[trial.number])
            )
        return study

    ranked_trials = sorted(
        (trial for trial in trials if trial.number in scores),
        key=lambda trial: spec.metric.to_minimization(scores[trial.number]),
    )
    study = build_study(ranked_trials)
    labels = [escape(axis.label) for axis in space.iter_axes()]
    labels = [label for label in labels if any(label in trial.params for trial in study.get_trials(deepcopy=False))]
    with warnings.catch_warnings(action="ignore"):  # Optuna warns about its experimental features
        slices = [_to_chart(visualization.plot_slice(study, [label])) for label in labels]
        importance = None
        if len(scores) >= _MIN_TRIALS_FOR_IMPORTANCE and len(labels) > 1 and len(set(scores.values())) > 1:
            evaluator = PedAnovaImportanceEvaluator(target_quantile=0.25)
            binned_study = build_study(ranked_trials, _to_binned_optuna_param)
            importance = _to_chart(visualization.plot_param_importances(binned_study, evaluator))
        subsampled_study = build_study(ranked_trials[:: math.ceil(len(ranked_trials) / _MAX_PARALLEL_LINES)])
        shared_labels = [escape(label) for label in space.swept]  # a conditional setting cannot be an axis
        figure = visualization.plot_parallel_coordinate(subsampled_study, shared_labels, target_name="score")
        parallel = _to_chart(figure)

    score_range = compute_axis_range(list(scores.values()), spec.metric)
    for chart in slices:
        _restyle_slice(chart, score_range)
    _recolor_lines(parallel, spec.metric.goal)
    parallel["layout"]["margin"] = {"l": 50}  # the score labels are annotations, which Plotly's automargin ignores
    if importance:
        importance["data"][0]["marker"] = {"color": BLUE}
        importance["layout"] |= {"xaxis": {"title": {"text": "importance"}, "range": [0, 1.1]}, "yaxis": {}}
    excluded_count = sum(trial.has_failed and trial.search_epoch_count >= epoch for trial in trials)
    return HyperparameterCharts(epoch, len(scores), importance, slices, parallel, excluded_count)


def _to_chart(figure: Any) -> Chart:
    chart: Chart = figure.to_plotly_json()
    chart["layout"] = {key: value for key, value in chart["layout"].items() if key not in ("template", "title")}
    return chart


def _restyle_slice(chart: Chart, score_range: Sequence[float]) -> None:
    """Set the y range, and use one color: Optuna colors by its own trial numbers, which differ from the sweep's."""
    chart["data"][0] |= {
        "marker": {"color": BLUE, "size": 7, "opacity": 0.7},
        "hovertemplate": "%{x}: %{customdata[1]:.5~g}<extra></extra>",
    }
    chart["data"][0] = clamp_markers(chart["data"][0], score_range)
    chart["layout"]["yaxis"] = {"range": score_range, "title": {"text": "score"}}
    if chart["layout"]["xaxis"].get("type") == "log":
        chart["layout"]["xaxis"] |= {"tickvals": _compute_log_ticks(chart["data"][0]["x"]), "tickformat": ".3~g"}


def _recolor_lines(chart: Chart, goal: str) -> None:
    """Color the lines by rank and draw the best on top, since Optuna's color for the worst trials is white."""
    from plotly.colors import make_colorscale, sample_colorscale

    lines = [trace for trace in chart["data"] if trace["mode"] == "lines"]  # the score axis replaces the color bar
    chart["data"] = sorted(lines, key=lambda line: line["y"][0], reverse=goal == "min")
    colors = sample_colorscale(make_colorscale([GRAY, BLUE, BLUE, ORANGE]), len(lines))
    for line, color in zip(chart["data"], colors, strict=True):
        line["line"]["color"], line["opacity"] = color, 0.8
    del chart["layout"]["plot_bgcolor"]
    for label in chart["layout"]["annotations"]:
        label["font"] = {"size": 11}
        label.pop("bgcolor", None)


def _compute_log_ticks(values: Sequence[float]) -> list[float]:
    """Return two to four ticks for a log axis, on which Plotly's default ticks are too many or too few."""
    low, high = min(values), max(values)
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    ticks = [tick for decade in decades for digit in (1, 3) if low <= (tick := float(f"{digit}e{decade}")) <= high]
    return ticks[:: math.ceil(len(ticks) / 4)] if len(ticks) > 1 else [low, high]


def _to_optuna_param(dimension: Dimension, value: Any) -> _OptunaParam:
    if isinstance(dimension, Choice):
        choices = [escape(choice, quote=False) if isinstance(choice, str) else choice for choice in dimension.values]
        return choices[dimension.index(value)], CategoricalDistribution(choices)
    if isinstance(dimension.low, int):
        return value, IntDistribution(dimension.low, int(dimension.high), log=dimension.log)
    return value, FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def _to_binned_optuna_param(dimension: Dimension, value: Any) -> _OptunaParam:
    """Convert a value in a range to the index of its bin.

    The trials of the initial design share exact default values, which PED-ANOVA would mistake for a sharp peak.
    """
    if isinstance(dimension, Choice):
        return _to_optuna_param(dimension, value)
    bin_index = min(_BIN_COUNT - 1, int(dimension.normalize_value(value) * _BIN_COUNT))
    return bin_index, CategoricalDistribution(range(_BIN_COUNT))
