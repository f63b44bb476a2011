"""Objectives: how each ranks trials, and its constraints on the search space."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator

from sweep.spec.errors import SpecError, format_suggestion
from sweep.spec.space import Choice, Range, Space
from vae.config.likelihoods import LIKELIHOODS
from vae.evaluation.metrics import ACTIVE_UNITS, BETA_LOSS, KL, METRICS, NEG_ELBO, Metric
from vae.support.fields import CaseInsensitive, FrozenConfig
from vae.support.user_code import is_reference

_DEFAULT_GROUP_COUNT = 5  # for a frontier over a range that has no step
_MAX_GROUP_COUNT = 1000


@dataclass(frozen=True)
class Ranking:
    """The rule by which an objective orders trials."""

    metric: Metric
    group_by: str | None = None
    """For a frontier, the setting that groups the trials. A trial competes only within its group."""
    cross_group_metric: Metric = NEG_ELBO
    """The metric that orders the best trials of the groups."""

    def get_group_key(self, params: Mapping[str, Any]) -> Any:
        """Return the value of `group_by` in a trial's `params`, or None if trials are not grouped."""
        return params[self.group_by] if self.group_by else None


RANKINGS = {name: Ranking(metric) for name, metric in (METRICS | {"kl": KL, "active_units": ACTIVE_UNITS}).items()}
RANKINGS["frontier"] = Ranking(BETA_LOSS, "beta")


def _normalize_metric_name(name: str) -> str:
    if is_reference(name):
        return name.replace(".py:", ":")
    if name.lower() not in RANKINGS:
        suggestion = format_suggestion(name.removeprefix("val_"), RANKINGS)
        raise ValueError(f"should be a built-in metric, or module:function for a custom metric; {suggestion}")
    return name.lower()


MetricName = Annotated[str, AfterValidator(_normalize_metric_name)]


def get_ranking(name: str) -> Ranking:
    """Return the default ranking for a built-in objective or a `module:function` metric."""
    return RANKINGS.get(name) or Ranking(Metric.from_reference(name))


class Objective(FrozenConfig):
    """The metric that ranks the trials, and its direction."""

    metric: MetricName = "elbo"
    """A built-in metric, or `module:function` for a custom metric."""
    goal: Annotated[Literal["auto", "min", "max"], CaseInsensitive] = "auto"
    """Whether to minimize or maximize. `auto` is a built-in metric's usual direction, and `min` for a custom one."""

    def __str__(self) -> str:
        return self.metric

    @cached_property
    def ranking(self) -> Ranking:
        """The metric's ranking, in the direction of `goal`."""
        default = get_ranking(self.metric)
        if self.goal in ("auto", default.metric.goal):
            return default
        return replace(default, metric=replace(default.metric, goal=self.goal, favored_beta=None))

    def serialize(self) -> Any:
        """Return the metric's name, or a mapping if `goal` reverses its default direction."""
        return self.metric if self.ranking == get_ranking(self.metric) else self.model_dump()


# For each setting, a function of its value. Two trials' NLLs are comparable only if every function agrees on them.
_NLL_UNIT_KEYS: dict[str, Callable[[Any], Any]] = {
    "likelihood": lambda name: name if name == "auto" else LIKELIHOODS[name].is_binary,
    "binarise": bool,
}


def find_unit_changing_setting(space: Space) -> str | None:
    """Return a swept setting whose values make the trials' NLLs incomparable, or None."""
    for name, get_unit in _NLL_UNIT_KEYS.items():
        if len(set(map(get_unit, space.get_values(name)))) > 1:
            return name
    return None


def have_different_nll_units(first_params: Mapping[str, Any], second_params: Mapping[str, Any]) -> bool:
    """Return whether the NLLs of two trials with these settings are incomparable."""
    return any(
        get_unit(first_params[name]) != get_unit(second_params[name]) for name, get_unit in _NLL_UNIT_KEYS.items()
    )


def adapt_space_to_objective(objective: Objective, space: Space) -> Space:
    """Return `space`, with a frontier's range of beta made discrete. Raise `SpecError` if trials cannot be ranked."""
    ranking = objective.ranking
    if ranking.metric.is_in_nats and (name := find_unit_changing_setting(space)):
        raise SpecError(
            ("space", name),
            f"its values give incomparable likelihoods, so objective={objective} cannot rank the trials; "
            "use one value, or an objective that is not measured in nats, such as objective=samples",
        )
    if ranking.group_by and ranking != get_ranking(objective.metric):
        raise SpecError(("objective", "goal"), "the direction of a frontier cannot be changed", objective.goal)
    return _discretize_group_setting(space, ranking.group_by) if ranking.group_by else space


def _discretize_group_setting(space: Space, name: str) -> Space:
    if name in space.groups or (name in space.varying_names and name not in space.swept):
        raise SpecError(("objective",), f"a frontier requires {name} directly under space, without groups")
    dimension = space.swept.get(name)
    if not isinstance(dimension, Range):
        return space
    if dimension.step is None:
        low, high, count = dimension.low, dimension.high, _DEFAULT_GROUP_COUNT
        grid = np.geomspace(low, high, count) if dimension.log else np.linspace(low, high, count)
        values = tuple(dict.fromkeys(float(f"{value:.6g}") for value in grid))
    elif dimension.size <= _MAX_GROUP_COUNT:
        values = tuple(float(dimension[index]) for index in range(int(dimension.size)))
    else:
        message = f"a frontier allows at most {_MAX_GROUP_COUNT:,} values of {name}"
        raise SpecError(("space", name), message, dimension.serialize())
    return replace(space, swept=space.swept | {name: Choice(values)})
