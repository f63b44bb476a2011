"""Evaluation of a custom metric, which is a function `(model, data) -> float`."""

import copy
from numbers import Real
from pathlib import Path

from vae.errors import InputError
from vae.evaluation.metrics import EvaluationContext
from vae.support.randomness import temporary_seed
from vae.support.user_code import import_function, wrap_user_errors


def evaluate_custom_metric(reference: str, context: EvaluationContext) -> float:
    """Call the user's function `reference` with a CPU copy of the model, and the data without its test split.

    The copy and a fixed seed keep the function from affecting training, and make its result reproducible.

    Raises:
        InputError: If the function cannot be imported, raises an exception, or does not return a scalar.
    """
    model = copy.deepcopy(context.model).fit_post_hoc_estimators(context.data).cpu()
    directory = context.code_directory or Path()
    with import_function(reference, directory) as function, temporary_seed(0), wrap_user_errors(reference):
        value = function(model, context.data.without_test())
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(value, Real):
        raise InputError(f"{reference} must return a scalar, got {type(value).__name__}")
    return float(value)
