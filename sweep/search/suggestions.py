"""Suggestion of the next trial's settings, with Optuna.

An Optuna trial cannot report again after `tell`, but ASHA may promote a paused trial at any time. So no study is
stored: suggestions come from a temporary study that is rebuilt from the recorded trials.
"""

import heapq
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from sweep.search.asha_rules import find_incumbent
from sweep.spec.models import Spec
from sweep.spec.space import Choice, Dimension, Point, Space
from sweep.store.trial import Trial, compute_objective_values
from vae.evaluation.metrics import Metric

_MAX_NEIGHBOR_COUNT = 4
_TPE_STARTUP_TRIAL_COUNT = 8
_MAX_SAMPLER_ATTEMPTS = 4
_MAX_INFINITE_SPACE_ATTEMPTS = 1000  # there is no grid to fall back to
# Rebuilding the study is slower than sampling from it, so it is rebuilt about this often per `slot_count` suggestions.
# Little is lost, since a suggestion cannot use the results of running trials anyway.
_STUDY_REBUILDS_PER_ROUND = 8
# TPE observes the best trials and an evenly spaced sample of the others, which bounds the time per suggestion.
_MAX_BEST_OBSERVATIONS, _MAX_OTHER_OBSERVATIONS = 20, 100


class _Observation(NamedTuple):
    """A trial as it is reported to Optuna: its loss after `epoch_count` epochs."""

    trial: Trial
    epoch_count: int
    loss: float


class ConfigSuggester:
    """Suggests the settings of new trials.

    On a frontier, suggestions go to the beta groups in round-robin order, and one study models all groups.

    Args:
        spec: The sweep's spec.
        initial_configs: The settings to try first. Values outside the space are ignored.
        first_rung: The epoch at which trials of different beta groups are compared.
        warm_start_trials: Trials of an earlier sweep, which must be inside the space.
    """

    def __init__(
        self,
        spec: Spec,
        initial_configs: Sequence[Mapping[str, Any]],
        first_rung: int,
        warm_start_trials: Sequence[Trial] = (),
    ) -> None:
        self.spec, self.first_rung, self.warm_start_trials = spec, first_rung, warm_start_trials
        group_by = spec.ranking.group_by
        self.group_points: list[Point] = [{group_by: key} for key in spec.group_keys] if group_by else [{}]
        self.space = get_within_group_space(spec)
        points = [
            {
                axis.name: config[axis.name]
                for axis in self.space.iter_axes(config)
                if config.get(axis.name) in axis.dimension
            }
            for config in initial_configs
        ]
        neighbors = [] if warm_start_trials or self.space.groups else self._get_neighbors(points[0])
        self.initial_design = [points[0]] * len(self.group_points) + points[1:] + neighbors[:_MAX_NEIGHBOR_COUNT]
        self.distributions = {axis.label: _create_distribution(axis.dimension) for axis in self.space.iter_axes()}
        self._grid_iterators: dict[int, Iterator[Point]] = {}
        self._study: optuna.Study | None = None
        self._observed_trial_count = 0

    def suggest_point(self, trials: Sequence[Trial], slot_count: int = 1) -> Point:
        """Return a point that none of `trials` has used. The space must not be exhausted."""
        unobserved_count = len(trials) - self._observed_trial_count
        if unobserved_count >= slot_count // _STUDY_REBUILDS_PER_ROUND:
            self._study = None
        groups = self._group_trials(trials)
        group_index = min(range(len(groups)), key=lambda index: len(groups[index]))
        used_params = [trial.params for trial in groups[group_index]]

        def is_new(point: Point) -> bool:
            return not any(point.items() <= params.items() for params in used_params)

        return next(filter(is_new, self._iter_candidates(trials, group_index))) | self.group_points[group_index]

    def has_empty_group(self, trials: Sequence[Trial]) -> bool:
        """Return whether any beta group has none of `trials`."""
        return not all(self._group_trials(trials))

    def _group_trials(self, trials: Sequence[Trial]) -> list[list[Trial]]:
        groups: dict[Any, list[Trial]] = {key: [] for key in self.spec.group_keys or [None]}
        for trial in trials:
            groups[self.spec.ranking.get_group_key(trial.params)].append(trial)
        return list(groups.values())

    def _get_neighbors(self, point: Point) -> list[Point]:
        """Return the points that differ from `point` by one index in one choice.

        They isolate that choice's effect, which a poor beta or learning rate would hide in a random trial.
        """
        return [
            point | {name: dimension[index]}
            for offset in (1, -1)
            for name, dimension in self.space.swept.items()
            if isinstance(dimension, Choice) and name in point
            if 0 <= (index := dimension.values.index(point[name]) + offset) < dimension.size
        ]

    def _iter_candidates(self, trials: Sequence[Trial], group_index: int) -> Iterator[Point]:
        """Yield points in order of preference: from other groups, then TPE, then random search, then the grid."""
        rng = random.Random(f"{self.spec.seed} {len(trials)}")
        yield from self._iter_nearest_group_points(trials, group_index)
        if self.spec.search == "tpe":
            yield from self._iter_final_round_points(trials)
            if (study := self._study) is None:
                seed = rng.getrandbits(32)
                study = create_study(optuna.samplers.TPESampler(seed=seed, n_startup_trials=_TPE_STARTUP_TRIAL_COUNT))
                observations = self._select_observations([*self.warm_start_trials, *trials])
                study.add_trials(map(self._to_frozen_trial, observations))
                self._study, self._observed_trial_count = study, len(trials)
            if len(trials) < len(self.initial_design):
                study.enqueue_trial(self._to_optuna_params(self.initial_design[len(trials)]))
            yield from (self._sample_point(study) for _ in range(_MAX_SAMPLER_ATTEMPTS))
        if self.spec.search != "grid":
            study = create_study(optuna.samplers.RandomSampler(rng.getrandbits(32)))
            attempt_count = _MAX_SAMPLER_ATTEMPTS if math.isfinite(self.space.size) else _MAX_INFINITE_SPACE_ATTEMPTS
            yield from (self._sample_point(study) for _ in range(attempt_count))
        grid_points = self._grid_iterators.setdefault(group_index, self.space.iter_grid_points(self.spec.seed))
        # `yield from` would close `grid_points` when this generator is closed.
        while True:
            yield next(grid_points)

    def _iter_nearest_group_points(self, trials: Sequence[Trial], group_index: int) -> Iterator[Point]:
        """For a group that was added to an existing frontier, yield each other group's best point, nearest first."""
        groups = self._group_trials(trials)
        if not groups[group_index] and len(trials) > group_index:
            for index in sorted(range(len(groups)), key=lambda index: abs(index - group_index)):
                if scored := [trial for trial in groups[index] if trial.search_epoch_count and not trial.has_failed]:
                    yield self.space.extract_point(find_incumbent(scored, self.spec.metric).params)

    def _iter_final_round_points(self, trials: Sequence[Trial]) -> Iterator[Point]:
        """For the last trial of each beta group, yield the point that improved most on any group's first trial."""
        group_count = len(self.group_points)
        if group_count > 1 and len(trials) >= max(len(self.initial_design), self.spec.trial_count - group_count):
            losses = compute_comparable_losses(self.spec, trials, self.first_rung)
            yield self.space.extract_point(trials[losses.index(min(losses))].params)

    def _sample_point(self, study: optuna.Study) -> Point:
        optuna_trial = study.ask()
        point: Point = {}
        for axis in self.space.iter_axes(point):
            value = _suggest_value(optuna_trial, axis.label, self.distributions[axis.label])
            point[axis.name] = axis.dimension[value] if _is_index_encoded(axis.dimension) else value
        return point

    def _to_optuna_params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        optuna_params = {}
        for axis in self.space.iter_axes(params):
            if axis.name in params:
                value = params[axis.name]
                optuna_params[axis.label] = axis.dimension.index(value) if _is_index_encoded(axis.dimension) else value
        return optuna_params

    def _select_observations(self, trials: list[Trial]) -> list[_Observation]:
        metric = self.spec.metric
        if len(self.group_points) > 1:
            losses = compute_comparable_losses(self.spec, trials, self.first_rung)
            observations = [
                _Observation(trial, self.first_rung if loss < math.inf else 0, loss)
                for trial, loss in zip(trials, losses, strict=True)
            ]
        else:
            # Truncate the longest trial to the length of the second longest, or TPE would always rank it first.
            last_epochs = [_get_last_scored_epoch(trial, metric) for trial in trials]
            max_epoch = min([self.spec.epochs, *heapq.nlargest(2, filter(None, last_epochs))])
            epoch_counts = [min(epoch, max_epoch) for epoch in last_epochs]
            observations = [
                _Observation(trial, epoch_count, trial.get_objective_value(metric, epoch_count))
                for trial, epoch_count in zip(trials, epoch_counts, strict=True)
            ]
        if len(observations) <= _MAX_BEST_OBSERVATIONS + _MAX_OTHER_OBSERVATIONS:
            return observations
        observations.sort(
            key=lambda observation: (observation.trial.has_failed, -observation.epoch_count, observation.loss)
        )
        best, rest = observations[:_MAX_BEST_OBSERVATIONS], observations[_MAX_BEST_OBSERVATIONS:]
        return best + [rest[index * len(rest) // _MAX_OTHER_OBSERVATIONS] for index in range(_MAX_OTHER_OBSERVATIONS)]

    def _to_frozen_trial(self, observation: _Observation) -> FrozenTrial:
        trial, epoch_count, loss = observation
        result: dict[str, Any]
        if trial.has_failed:
            # TPE ignores failed trials, but it ranks a pruned trial without a value last, and so avoids its settings.
            result = {"state": TrialState.PRUNED}
        elif loss == math.inf:
            result = {"state": TrialState.RUNNING}
        elif epoch_count == self.spec.epochs:
            result = {"state": TrialState.COMPLETE, "value": loss}
        else:
            # TPE ranks pruned trials by epoch first, so it never compares scores from different epochs.
            result = {"state": TrialState.PRUNED, "intermediate_values": {epoch_count: loss}}
        params = self._to_optuna_params(trial.params)
        distributions = {label: self.distributions[label] for label in params}
        return optuna.trial.create_trial(params=params, distributions=distributions, **result)


def get_within_group_space(spec: Spec) -> Space:
    """Return the space to search within one beta group, which is the whole space unless `spec` is a frontier."""
    group_by = spec.ranking.group_by
    return spec.space.fix_setting(group_by, spec.group_keys[0]) if group_by else spec.space


def compute_comparable_losses(spec: Spec, trials: Sequence[Trial], epoch_count: int) -> list[float]:
    """Return each trial's objective value after `epoch_count` epochs, or infinity if it failed or stopped earlier.

    Lower is better. On a frontier, each value is relative to that of the first trial in its beta group.
    """
    first_loss_by_group: dict[Any, float] = {}
    losses = []
    for trial in trials:
        has_score = trial.search_epoch_count >= epoch_count and not trial.has_failed
        loss = trial.get_objective_value(spec.metric, epoch_count) if has_score else math.inf
        if spec.ranking.group_by and loss < math.inf:
            loss -= first_loss_by_group.setdefault(spec.ranking.get_group_key(trial.params), loss)
        losses.append(loss)
    return losses


def _get_last_scored_epoch(trial: Trial, metric: Metric) -> int:
    if trial.search_epoch_count and metric.name in trial.epochs[trial.search_epoch_count - 1].metrics:
        return trial.search_epoch_count
    losses = compute_objective_values(trial.epochs[: trial.search_epoch_count], trial.params, metric)
    return max((epoch for epoch, loss in enumerate(losses, start=1) if loss < math.inf), default=0)


def create_study(sampler: optuna.samplers.BaseSampler | None = None, goal: str = "min") -> optuna.Study:
    """Create an in-memory Optuna study, without the log message that Optuna writes for each new one."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        return optuna.create_study(sampler=sampler, direction="minimize" if goal == "min" else "maximize")
    finally:
        optuna.logging.set_verbosity(verbosity)


def _is_index_encoded(dimension: Dimension) -> bool:
    """Return whether Optuna samples an index into `dimension`, instead of the value itself."""
    return isinstance(dimension, Choice) or (dimension.step is not None and not dimension.log)


def _create_distribution(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, Choice) and isinstance(dimension[0], str | bool):
        return CategoricalDistribution(range(len(dimension.values)))
    if isinstance(dimension, Choice) or _is_index_encoded(dimension):
        # Numeric choices are ordinal, so a good score at z_dim=32 is also evidence for 16 and 64.
        return IntDistribution(0, int(dimension.size) - 1)
    if dimension.step is None:
        return FloatDistribution(dimension.low, dimension.high, log=dimension.log)
    return IntDistribution(int(dimension.low), int(dimension.high), log=True)


def _suggest_value(trial: optuna.Trial, label: str, distribution: BaseDistribution) -> Any:
    if isinstance(distribution, IntDistribution):
        return trial.suggest_int(label, distribution.low, distribution.high, log=distribution.log)
    if isinstance(distribution, FloatDistribution):
        return trial.suggest_float(label, distribution.low, distribution.high, log=distribution.log)
    assert isinstance(distribution, CategoricalDistribution)
    return trial.suggest_categorical(label, distribution.choices)
