"""Comparison of two sweeps: their specs, their best trials, and which of their metrics are comparable."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from sweep.results.formatting import format_epochs, format_setting
from sweep.search.leaderboard import is_picked
from sweep.spec.objectives import have_different_nll_units
from sweep.store.inputs import has_custom_code_changed
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from sweep.store.trial_result import TrialResult
from vae.evaluation.metrics import BETA_LOSS, NEG_ELBO, Metric, format_metric

# `space` is compared setting by setting, and the other keys do not affect the models.
_IGNORED_SPEC_KEYS = ("name", "resources", "storage", "code", "time_limit", "space")


class ComparisonRow(NamedTuple):
    """A table row, with one formatted value per sweep."""

    label: str
    values: tuple[str, str]
    better: int | None = None
    """The index of the better value, or None if neither is marked as better."""

    def format_values(self) -> list[str]:
        """Return `values`, with an asterisk after the better one."""
        return [f"{value} *" if index == self.better else value for index, value in enumerate(self.values)]


class ComparedSweep(NamedTuple):
    """One of the two sweeps in a comparison, with its best trial."""

    sweep: Sweep
    best_trial: Trial

    @property
    def result(self) -> TrialResult:
        """The best trial's result."""
        return self.sweep.get_result(self.best_trial)

    @property
    def metrics(self) -> dict[str, float]:
        """The best trial's validation metrics."""
        return self.result.metrics


@dataclass(frozen=True)
class Comparison:
    """The differences between two sweeps, as returned by `compare_sweeps`."""

    names: tuple[str, str]
    """The names of the two sweeps."""
    tables: dict[str, list[ComparisonRow]]
    """Tables by heading: the differences in the specs and in the best trials' settings, and those trials' metrics.

    Each row has a `label`, a pair of formatted `values`, and `better`, the index of the better value or None.
    """
    metric: Metric | None
    """The metric that decides `better`: a shared objective, or else the -ELBO. None if neither is comparable."""
    better: str | None
    """The name of the sweep whose best trial is better in `metric`. None for a tie, or if `metric` is None."""
    notes: list[str]
    """Sentences that state the result and its caveats."""


def create_comparison(first: ComparedSweep, second: ComparedSweep) -> Comparison:
    """Compare the specs of two sweeps, and the settings and metrics of their best trials."""
    pair = (first, second)
    metrics = {
        metric.name: metric
        for compared in pair
        for metric in compared.sweep.spec.get_leaderboard_metrics([compared.metrics])
    }
    incomparability_reasons = {
        name: _find_incomparability_reason(metric, first, second) for name, metric in metrics.items()
    }
    objectives = list(dict.fromkeys(compared.result.primary_metric for compared in pair))
    candidates = [*objectives, NEG_ELBO] if len(objectives) == 1 else [NEG_ELBO]
    deciding_metric = next((metric for metric in candidates if not incomparability_reasons[metric.name]), None)
    ranked_names = {
        metric.name
        for metric in (*objectives, NEG_ELBO, *first.sweep.spec.extra_metrics)
        if not incomparability_reasons[metric.name]
    }
    metric_rows = {
        name: _create_metric_row(metric, first, second, marks_better=name in ranked_names)
        for name, metric in metrics.items()
        if name in first.metrics or name in second.metrics
    }
    tables = {
        "Spec differences": _create_difference_rows(_flatten_spec(first.sweep), _flatten_spec(second.sweep)),
        "Best trials": _create_best_trial_rows(first, second),
        "Validation": list(metric_rows.values()),
        "Test": _create_test_rows(first.result.test_scores, second.result.test_scores),
    }
    better_index = metric_rows[deciding_metric.name].better if deciding_metric else None
    better_name = None if better_index is None else pair[better_index].sweep.name

    notes = []
    if len(objectives) > 1:
        notes.append(f"The objectives differ: {first.sweep.spec.objective} and {second.sweep.spec.objective}.")
    for reason in dict.fromkeys(incomparability_reasons[metric.name] for metric in (*objectives, NEG_ELBO)):
        if reason:
            labels = [metrics[name].label for name in metric_rows if incomparability_reasons[name] == reason]
            notes.append(f"These metrics are not comparable, since {reason}: {', '.join(labels)}.")
    if deciding_metric:
        name, label = deciding_metric.name, deciding_metric.label
        gap = format_metric(abs(first.metrics[name] - second.metrics[name]))
        notes.append(f"* {better_name} is better by {gap} in {label}." if better_name else f"They are tied in {label}.")
        if len(first.best_trial.epochs) != len(second.best_trial.epochs):
            notes.append("The best trials trained for different numbers of epochs.")
    sweeps = (first.sweep, second.sweep)
    notes += [f"{sweep.name} is not finished." for sweep in sweeps if sweep.is_running() or not sweep.is_complete()]
    nonempty_tables = {heading: rows for heading, rows in tables.items() if rows}
    return Comparison((first.sweep.name, second.sweep.name), nonempty_tables, deciding_metric, better_name, notes)


def _find_incomparability_reason(metric: Metric, first: ComparedSweep, second: ComparedSweep) -> str | None:
    """Return a clause that explains why `metric` is not comparable between the sweeps, or None if it is."""
    first_metadata, second_metadata = first.sweep.metadata, second.sweep.metadata
    if first_metadata.data_fingerprint != second_metadata.data_fingerprint:
        return "the sweeps trained or validated on different data"
    for compared in (first, second):
        if metric.name not in compared.metrics:
            return f"{compared.sweep.name} does not measure them"
    if metric.is_in_nats and have_different_nll_units(first.best_trial.params, second.best_trial.params):
        return "the best trials differ in likelihood or binarise, which changes the scale of the NLL"
    if metric.name == BETA_LOSS.name and first.best_trial.params["beta"] != second.best_trial.params["beta"]:
        return "the betas differ"
    requirement = "labels" if metric.requirement == "features" else metric.requirement
    first_digests, second_digests = first_metadata.annotation_digests, second_metadata.annotation_digests
    if requirement and first_digests.get(requirement) != second_digests.get(requirement):
        return f"the {requirement} differ"
    definitions = [*first.sweep.spec.get_leaderboard_metrics(), *second.sweep.spec.get_leaderboard_metrics()]
    if any(definition.name == metric.name and definition != metric for definition in definitions):
        return "the sweeps define them differently"
    if metric.is_custom:
        spec_with_snapshot = first.sweep.spec.model_copy(update={"code": str(first.sweep.code_directory)})
        if has_custom_code_changed(spec_with_snapshot, second.sweep.directory):
            return "the custom code differs"
    return None


def _create_metric_row(
    metric: Metric, first: ComparedSweep, second: ComparedSweep, marks_better: bool
) -> ComparisonRow:
    """Create the row of `metric`. Values that are equal after formatting are a tie."""
    first_value, second_value = first.metrics.get(metric.name), second.metrics.get(metric.name)
    texts = (format_metric(first_value), format_metric(second_value))
    better_index = None
    if marks_better and first_value is not None and second_value is not None and texts[0] != texts[1]:
        better_index = int(metric.to_minimization(second_value) < metric.to_minimization(first_value))
    return ComparisonRow(metric.label, texts, better_index)


def _create_best_trial_rows(first: ComparedSweep, second: ComparedSweep) -> list[ComparisonRow]:
    first_settings, second_settings = (
        {name: format_setting(value) for name, value in compared.best_trial.params.items()}
        for compared in (first, second)
    )
    return [
        ComparisonRow("trial", (_format_best_trial(first), _format_best_trial(second))),
        ComparisonRow("epochs", (format_epochs(first.best_trial), format_epochs(second.best_trial))),
        *_create_difference_rows(first_settings, second_settings),
    ]


def _create_test_rows(first: Mapping[str, float], second: Mapping[str, float]) -> list[ComparisonRow]:
    return [
        ComparisonRow(name.removeprefix("test_"), (format_metric(first.get(name)), format_metric(second.get(name))))
        for name in {**first, **second}
    ]


def _format_best_trial(compared: ComparedSweep) -> str:
    trial = compared.best_trial
    return f"{trial.id}, picked" if is_picked(compared.sweep, trial) else trial.id


def _flatten_spec(sweep: Sweep) -> dict[str, str]:
    """Return the spec's formatted values by dotted key. A setting that the spec omits has its default value."""
    stored_spec: dict[str, Any] = sweep.spec.to_stored_dict(sweep.workspace) | {"trials": sweep.spec.trial_count}
    identity = sweep.spec.to_identity_dict(sweep.defaults.settings)
    values = {f"data.{key}": value for key, value in stored_spec.pop("data").items()}
    values |= {key: value for key, value in stored_spec.items() if key not in _IGNORED_SPEC_KEYS}
    values |= {key: value for key, value in identity.items() if key.startswith("space.")}
    return {key: json.dumps(value, ensure_ascii=False).replace('"', "") for key, value in values.items()}


def _create_difference_rows(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[ComparisonRow]:
    pairs = {key: (first.get(key, ""), second.get(key, "")) for key in {**first, **second}}
    return [ComparisonRow(key, pair) for key, pair in pairs.items() if pair[0] != pair[1]]
