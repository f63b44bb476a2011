"""The report's recommendations: findings from the trials, each with a command that acts on it."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sweep.results.formatting import format_command, format_setting
from sweep.search.frontier import get_tradeoff_setting, has_posterior_collapse
from sweep.search.leaderboard import Leaderboard, is_picked
from sweep.spec.space import Axis, Choice, Dimension, Range
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from vae.evaluation.metrics import ACTIVE_UNITS, NEG_ELBO, RECON, Metric, format_metric

_BOUNDARY_FRACTION = 0.1  # a value in this fraction of its range, at either end, is at the boundary
_MIN_TRIALS_FOR_BOUNDARY_CHECK = 8
_MIN_RELATIVE_GAIN_PER_EPOCH = 2e-4  # as a fraction of the score
_MAX_RELATIVE_GAP_FOR_TIE = 0.005  # as a fraction of the score
# Settings with no natural bound, for which a wider range is always valid.
_UNBOUNDED_SETTINGS = (
    "beta",
    "z_dim",
    "hidden",
    "lr",
    "batch_size",
    "weight_decay",
    "free_bits",
    "tc_weight",
    "mmd_weight",
    "extra_beta",
)


class Recommendation(NamedTuple):
    """A finding about a sweep, and the command that acts on it."""

    finding: str
    command: str


def get_recommendations(leaderboard: Leaderboard) -> list[Recommendation]:
    """Return the recommendations for a sweep that is not running. Their commands can be run in any order."""
    sweep, trials, best_trial = leaderboard.sweep, leaderboard.trials, leaderboard.best
    if not sweep.is_complete():
        return [Recommendation("This sweep was interrupted before it finished.", _format_run_command(sweep))]
    recommendations = list(_recommend_for_failures(sweep, trials))
    if best_trial:
        recommendations += _recommend_for_best_trial(sweep, best_trial)
        for axis in sweep.spec.space.iter_axes(best_trial.params):
            recommendations += _recommend_wider_range(sweep, trials, best_trial, axis)
        recommendations += _recommend_for_ranking(sweep, trials, best_trial)
    return recommendations


def _format_run_command(sweep: Sweep, *overrides: str, spec_path: Path | None = None) -> str:
    return format_command("run", (spec_path or sweep.spec_path).relative_to(sweep.workspace), *overrides)


def _recommend_for_failures(sweep: Sweep, trials: Sequence[Trial]) -> Iterator[Recommendation]:
    """Yield remedies for trials that failed, diverged or had a posterior collapse."""
    space = sweep.spec.space
    if failed := [trial for trial in trials if trial.state == "failed"]:
        finding = f"{_format_trial_fraction(failed, trials)} failed."
        yield Recommendation(finding, _format_run_command(sweep, "--retry-failed"))
    yield from _recommend_lower_lr(sweep, trials)
    collapsed = [trial for trial in trials if has_posterior_collapse(sweep.get_result(trial).metrics)]
    if collapsed and space.get_values("free_bits") == {0} and not space.groups:
        finding = (
            f"The posterior collapsed in {_format_trial_fraction(collapsed, trials)}. Free bits keep latents active."
        )
        yield Recommendation(finding, _format_run_command(sweep, "space.free_bits=0.25"))


def _recommend_lower_lr(sweep: Sweep, trials: Sequence[Trial]) -> Iterator[Recommendation]:
    """Yield an `lr.high` between the highest stable learning rate and the next higher one that diverged.

    A divergence at a lower learning rate has another cause, and is ignored.
    """
    lr_range = sweep.spec.space.swept.get("lr")
    if not isinstance(lr_range, Range) or lr_range.step:
        return
    max_stable_lr = max((trial.params["lr"] for trial in trials if trial.has_model), default=lr_range.low)
    diverged = [trial for trial in trials if trial.state == "diverged" and trial.params["lr"] > max_stable_lr]
    if not diverged:
        return
    min_diverged_lr = min(trial.params["lr"] for trial in diverged)
    target_lr = max(min_diverged_lr / 2, math.sqrt(max_stable_lr * min_diverged_lr))
    roundings = (f"{target_lr:.{digit_count}g}" for digit_count in range(2, 18))
    if high := next((text for text in roundings if max_stable_lr < float(text) < min_diverged_lr), None):
        fraction = _format_trial_fraction(diverged, trials)
        finding = f"{fraction} diverged at an lr of {format_setting(min_diverged_lr)} or more."
        yield Recommendation(finding, _format_run_command(sweep, f"space.lr.high={high}"))


def _format_trial_fraction(subset: Sequence[Trial], trials: Sequence[Trial]) -> str:
    return f"{len(subset)} of {len(trials)} trials"


def _count_inactive_latents(sweep: Sweep, trial: Trial) -> int:
    """Return the number of inactive latents, or 0 if it is less than a quarter of `z_dim`."""
    inactive_count = int(trial.params["z_dim"] - sweep.get_result(trial).metrics[ACTIVE_UNITS.name])
    return inactive_count if inactive_count >= trial.params["z_dim"] / 4 else 0


def _recommend_for_best_trial(sweep: Sweep, best_trial: Trial) -> Iterator[Recommendation]:
    """Yield a smaller `z_dim` if many latents are inactive, and more epochs if the score was still improving."""
    objective, z_dim, epochs = sweep.spec.metric, best_trial.params["z_dim"], best_trial.epochs
    inactive_count = _count_inactive_latents(sweep, best_trial)
    if 0 < inactive_count < z_dim and not objective.is_disentanglement:
        smaller_z_dim = math.ceil((z_dim - inactive_count) * 1.1)
        yield Recommendation(
            f"{inactive_count} of the best trial's {z_dim} latents are inactive. A smaller model may score as well.",
            _format_run_command(sweep, f"space.z_dim={smaller_z_dim}", spec_path=sweep.best_spec_path),
        )
    # The -ELBO is a proxy for an objective that is measured only at rungs, except for a downstream one.
    metric = objective if all(objective.name in epoch.metrics for epoch in epochs) else NEG_ELBO
    recent_values = [epoch.metrics[metric.name] for epoch in epochs[-4:]]
    is_last_epoch_best = best_trial.get_best_epoch(objective) == len(epochs) > 1
    if is_last_epoch_best and (metric == objective or not objective.is_downstream):
        gain_per_epoch = metric.to_minimization(recent_values[0] - recent_values[-1]) / (len(recent_values) - 1)
        if gain_per_epoch > _MIN_RELATIVE_GAIN_PER_EPOCH * abs(recent_values[-1]):
            yield Recommendation(
                f"The best trial was still improving at its last epoch: {metric.name} improved by "
                f"{format_metric(gain_per_epoch)} per epoch.",
                format_command("resume", sweep.name, "--epochs", len(epochs)),
            )


def _recommend_wider_range(
    sweep: Sweep, trials: Sequence[Trial], best_trial: Trial, axis: Axis
) -> Iterator[Recommendation]:
    """Yield a wider range for `axis` if the best trial's value is at one of its boundaries."""
    spec, name, dimension, value = sweep.spec, axis.name, axis.dimension, best_trial.params[axis.name]
    if len(trials) < _MIN_TRIALS_FOR_BOUNDARY_CHECK or name not in _UNBOUNDED_SETTINGS or not value:
        return
    if any("." in key for key in axis.path):
        return  # a dotted override cannot address it
    if name == spec.ranking.group_by or (name == get_tradeoff_setting(spec) and spec.metric == RECON):
        return  # it has no best value, or the smallest value is always the best
    if isinstance(dimension, Choice):
        position = dimension.index(value) / (dimension.size - 1) if dimension.size > 2 else 0.5
    else:
        position = dimension.normalize_value(value)
    if _BOUNDARY_FRACTION <= position <= 1 - _BOUNDARY_FRACTION:
        return
    is_at_top = position > 1 - _BOUNDARY_FRACTION
    if is_at_top and name == "z_dim" and _count_inactive_latents(sweep, best_trial):
        return
    if (
        is_at_top
        and name == "lr"
        and any(trial.state == "diverged" and trial.params[name] >= value for trial in trials)
    ):
        return
    if (widened := _widen_dimension(dimension, value, is_at_top)) != dimension.serialize():
        widened_yaml = json.dumps(widened).replace('"', "")
        boundary = "top" if is_at_top else "bottom"
        yield Recommendation(
            f"The best {axis.label}, {format_setting(value)}, is at the {boundary} of its range.",
            _format_run_command(sweep, f"space.{'.'.join(axis.path)}={widened_yaml}", f"from={sweep.name}"),
        )


def _widen_dimension(dimension: Dimension, value: float, is_at_top: bool) -> Any:
    """Return `dimension` in its spec form, extended at the top or at the bottom."""
    serialized = dimension.serialize()
    if isinstance(dimension, Choice):
        half = value / 2 if isinstance(value, float) else max(1, value // 2)
        return sorted({*serialized, value * 2 if is_at_top else half})
    if is_at_top:
        return serialized | {"high": dimension.high * 3 if dimension.log else 2 * dimension.high - dimension.low}
    return serialized if dimension.step else serialized | {"low": float(f"{dimension.low / 3:.2g}")}


def _compute_gap_to_best(metric: Metric, trial: Trial, best_trial: Trial) -> float:
    """Return how much worse `trial` is than `best_trial`.

    They are compared at the last epoch of `trial`, since ASHA may stop a trial that is equally good. If `trial` was
    better at that epoch, their final scores are compared instead.
    """
    loss = trial.get_objective_value(metric)
    gap = loss - best_trial.get_objective_value(metric, len(trial.epochs))
    return gap if gap >= 0 else loss - best_trial.get_objective_value(metric)


def _recommend_for_ranking(sweep: Sweep, trials: Sequence[Trial], best_trial: Trial) -> Iterator[Recommendation]:
    """Yield confirmation reruns after a near tie, and a frontier sweep if the objective determines the best beta."""
    spec = sweep.spec
    runners_up = [trial for trial in trials[1:3] if not trial.has_failed]
    if runners_up and spec.confirm is None and not spec.group_keys and not is_picked(sweep, best_trial):
        gap, trial_id = min((_compute_gap_to_best(spec.metric, trial, best_trial), trial.id) for trial in runners_up)
        if gap < _MAX_RELATIVE_GAP_FOR_TIE * abs(best_trial.get_best_score(spec.metric)):
            cleared_keys = ["budget="] if spec.budget else []
            yield Recommendation(
                f"Trial {trial_id} is only {format_metric(gap)} worse than the best, which may be seed noise.",
                _format_run_command(sweep, "confirm.top=3", "confirm.seeds=3", *cleared_keys),
            )
    name = get_tradeoff_setting(spec)
    is_searched = name in spec.space.swept and name not in spec.space.groups
    if spec.metric.favored_beta and is_searched and spec.trial_count >= 10:
        cleared_keys = ["confirm=", "from="] if spec.learn_from else ["confirm="]
        yield Recommendation(
            f"This objective favors {spec.metric.favored_beta} by construction. "
            f"The frontier shows the rate-distortion trade-off at each {name}.",
            _format_run_command(sweep, "objective=frontier", f"name={sweep.name}-frontier", *cleared_keys),
        )
