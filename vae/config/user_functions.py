"""Loading of a user's network or loss function, which is passed as a callable or as a reference."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vae.support.user_code import import_function


@dataclass(frozen=True)
class FunctionReference:
    """A `module:function` that is looked up in `directory`, and then among the installed modules."""

    reference: str
    directory: Path


UserFunction = Callable[..., Any] | FunctionReference | str


def import_user_function(function: UserFunction) -> AbstractContextManager[Callable[..., Any]]:
    """Resolve a user's function to a callable.

    Args:
        function: A callable, a reference, or a `module:function` that is looked up in the working directory.

    Returns:
        A context manager that yields the callable, and keeps its local modules importable until it exits.

    Raises:
        InputError: On entering the context, if the function cannot be imported.
    """
    if isinstance(function, str):
        function = FunctionReference(function.replace(".py:", ":"), Path.cwd())
    if isinstance(function, FunctionReference):
        return import_function(function.reference, function.directory)
    return nullcontext(function)


def import_function_parameters(function: UserFunction) -> dict[str, inspect.Parameter]:
    """Import a user's function, and return the parameters of its signature by name."""
    with import_user_function(function) as resolved:
        return dict(inspect.signature(resolved).parameters)
