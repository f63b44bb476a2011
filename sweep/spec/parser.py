"""Validation of a spec's values, including the constraints between keys."""

import math
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from sweep.spec.errors import KeyPath, SpecError, create_spec_error, format_suggestion
from sweep.spec.models import MAX_TRIALS, Asha, Confirm, Resources, Spec
from sweep.spec.objectives import Objective, adapt_space_to_objective, get_ranking
from vae.config.settings import SETTING_FIELDS
from vae.data.options import DataOptions
from vae.evaluation.metrics import VALIDATION_METRICS

_SHORTHAND_PATHS = {("data", "source"), ("objective", "metric")}  # `data: X` is short for `data: {source: X}`
_NESTED_MODELS = (Asha, Confirm, DataOptions, Objective, Resources)


def parse_spec(values: dict[str, Any], directory: Path = Path(), is_stored: bool = False) -> Spec:
    """Validate a mapping with the keys of a spec.

    Args:
        values: The mapping, with JSON-compatible values.
        directory: The base directory of relative paths.
        is_stored: Whether `values` comes from a sweep database. A stored spec writes its paths explicitly, so the name
            of a built-in dataset means that dataset even if a file with that name now exists.

    Returns:
        The spec.

    Raises:
        SpecError: A key is unknown, a value is invalid, or two keys conflict.
    """
    try:
        spec = Spec.model_validate(values, context={"directory": directory, "is_stored": is_stored})
    except ValidationError as error:
        raise _convert_validation_error(error) from None
    space = adapt_space_to_objective(spec.objective, spec.space)
    code_directory = (spec.code or str(directory.absolute())) if spec.function_references else None
    spec = spec.model_copy(update={"space": space, "code": code_directory})
    _validate_metrics(spec)
    if spec.search == "grid":
        _validate_grid(spec)
    group_count, group_by = len(spec.group_keys), spec.ranking.group_by
    if spec.trial_count < group_count:
        message = f"a frontier requires at least one trial for each of its {group_count} values of {group_by}"
        raise SpecError(("trials",), message, spec.trial_count)
    if spec.confirm and group_count > 1:
        raise SpecError(("confirm",), f"requires a single best trial, but a frontier has one for each {group_by}")
    if spec.confirm and spec.budget is not None:
        message = "cannot be combined with budget, which does not cover reruns; confirm the sweep afterwards"
        raise SpecError(("confirm",), message)
    if (warmup_epochs := max(space.get_values("kl_warmup_epochs"))) > spec.epochs:
        raise SpecError(("space", "kl_warmup_epochs"), f"must not exceed epochs={spec.epochs}", warmup_epochs)
    return spec


def _validate_grid(spec: Spec) -> None:
    for axis in spec.space.iter_axes():
        if axis.dimension.size == math.inf:
            message = "search=grid requires a choice, or a range with a step"
            raise SpecError(("space", *axis.path), message, axis.dimension.serialize())
    if spec.trial_count > MAX_TRIALS:
        raise SpecError(("search",), f"the grid has more than {MAX_TRIALS:,} points; set trials", spec.search)


def _validate_metrics(spec: Spec) -> None:
    if objective_name := next((name for name in spec.metrics if get_ranking(name).group_by), None):
        raise SpecError(("metrics",), f"{objective_name} is an objective, not a metric")
    metrics_by_name = {metric.name: metric for metric in VALIDATION_METRICS}
    for key, metric in [("objective", spec.metric), *(("metrics", metric) for metric in spec.extra_metrics)]:
        if metrics_by_name.setdefault(metric.name, metric).function_reference != metric.function_reference:
            raise SpecError((key,), f"two metrics would be recorded as {metric.name}; rename your function")
        if metric.requirement == "seeds" and spec.seeds < 2:
            raise SpecError((key,), f"{metric.label} requires at least 2 seeds, got seeds={spec.seeds}; add seeds: 3")


def _convert_validation_error(error: ValidationError) -> SpecError:
    """Return a `SpecError` for the first key that pydantic rejected."""
    first_error = error.errors()[0]
    path: KeyPath = ()
    model: type[BaseModel] | None = Spec
    for key in first_error["loc"]:  # after the keys, `loc` has the names of a union's members
        if model is None:
            break
        path += (str(key),)
        annotations = {field.alias or name: field.annotation for name, field in model.model_fields.items()}
        if key not in annotations:
            hint = "it belongs under space" if model is Spec and key in SETTING_FIELDS else None
            return SpecError(path, f"no such key; {hint or format_suggestion(key, annotations)}")
        field_types = (annotations[str(key)], *get_args(annotations[str(key)]))
        model = next((field_type for field_type in field_types if field_type in _NESTED_MODELS), None)
    key_errors = [details for details in error.errors() if details["loc"][: len(path)] == path]
    return create_spec_error(key_errors, path[:1] if path in _SHORTHAND_PATHS else path, first_error["input"])
