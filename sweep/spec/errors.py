"""Spec validation errors, which name the key, its value and the constraint."""

import difflib
import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from vae.errors import InputError

KeyPath = tuple[str | int, ...]

# Names that other tools use, and their equivalents in a spec.
_SYNONYMS = {
    "learning_rate": "lr",
    "latent_dim": "z_dim",
    "latent_size": "z_dim",
    "hidden_dim": "hidden",
    "hidden_size": "hidden",
    "kl_weight": "beta",
    "binarize": "binarise",
    "image_size": "size",
    "path": "source",
    "dataset": "data",
    "metric": "objective",
    "method": "search",
    "parameters": "space",
    "search_space": "space",
    "num_samples": "trials",
    "n_trials": "trials",
    "max_epochs": "epochs",
    "min": "low",
    "max": "high",
    "q": "step",
    "distribution": "log",
    "bayes": "tpe",
}


class SpecError(InputError):
    """An invalid key or value in a spec. `SpecSource.parse` adds the file and line of `path`.

    Args:
        path: The key's path from the root of the spec.
        constraint: The constraint that is violated.
        *value: The rejected value, if the message should show it.
    """

    def __init__(self, path: KeyPath, constraint: str, *value: Any) -> None:
        self.path = path
        key = ".".join(str(part) for part in path if isinstance(part, str))
        value_text = "".join(f" = {'null' if item is None else reprlib.repr(item)}" for item in value)
        super().__init__(f"{key if key.isprintable() else repr(key)}{value_text}: {constraint}" if path else constraint)


def format_suggestion(name: object, valid_names: Iterable[str]) -> str:
    """Return a hint that gives the valid name closest to `name`, or lists all `valid_names` if none is close."""
    valid_names, name = list(valid_names), str(name).lower()
    if _SYNONYMS.get(name) in valid_names:
        matches = [_SYNONYMS[name]]
    else:
        matches = difflib.get_close_matches(name[:100], valid_names, n=1)
    return f"did you mean {matches[0]}?" if matches else f"choose from {', '.join(valid_names)}"


def create_spec_error(pydantic_errors: Sequence[Mapping[str, Any]], path: KeyPath, value: Any) -> SpecError:
    """Merge pydantic's errors for one `value` into a `SpecError`. A union type gives one error per member."""
    first, *alternatives = map(_format_constraint, pydantic_errors)
    return SpecError(path, ", or ".join([first, *(text.removeprefix("should be ") for text in alternatives)]), value)


def _format_constraint(pydantic_error: Mapping[str, Any]) -> str:
    if pydantic_error["type"] == "model_type":
        return "should be a mapping"
    constraint: str = pydantic_error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    constraint = re.sub(r", (unable to|got a) .*", "", constraint)
    constraint = constraint.replace("a valid integer", "an integer").replace("a valid ", "a ")
    if pydantic_error["type"] == "literal_error" and isinstance(pydantic_error["input"], str):
        suggestion = format_suggestion(pydantic_error["input"], re.findall(r"'(.+?)'", constraint))
        return f"{constraint}; {suggestion}" if suggestion.endswith("?") else constraint
    return constraint
