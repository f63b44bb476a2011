"""Import, validation and error reporting for user functions that are referenced as `module:function`."""

import ast
import importlib
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vae.errors import InputError
from vae.support.patching import patch_attribute

REFERENCE_PATTERN = r"[^\W\d][\w.]*:[^\W\d]\w*"


def is_reference(text: object) -> bool:
    """Return whether `text` is a string of the form `module:function`."""
    return isinstance(text, str) and re.fullmatch(REFERENCE_PATTERN, text) is not None


def find_local_source_files(reference: str, directory: Path) -> list[Path]:
    """Return the files in `directory` that importing `reference` can execute. They are parsed, but not executed."""
    source_paths: list[Path] = []
    module_names = [re.split(r"[.:]", reference)[0]]
    for module_name in module_names:  # breadth-first: the list grows during the loop
        module_path = directory / f"{module_name}.py"
        for path in [module_path] if module_path.is_file() else sorted((directory / module_name).rglob("*.py")):
            source_paths.append(path)
            module_names += sorted(_read_imported_modules(path).difference(module_names))
    return source_paths


def _read_imported_modules(path: Path) -> set[str]:
    """Return the top-level names of the absolute imports in a source file."""
    modules = []
    for node in ast.walk(parse_source_file(path)):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules.append(node.module)
    return {module.partition(".")[0] for module in modules}


def parse_source_file(path: Path) -> ast.Module:
    """Return the syntax tree of a Python file.

    Raises:
        InputError: If the file has a syntax error.
    """
    try:
        return ast.parse(path.read_bytes())
    except SyntaxError as error:
        raise InputError(f"{path}:{error.lineno}: {error.msg}") from None


@contextmanager
def import_function(reference: str, directory: Path) -> Iterator[Callable[..., Any]]:
    """Import and yield the function `reference`, from a file in `directory` or else from an installed module.

    Modules in `directory` are imported again on every call and removed from `sys.modules` on exit. Edits therefore
    take effect, and two sweeps can each have their own `my_nets.py`.

    Raises:
        InputError: If the function cannot be imported.
    """
    module_name, _, function_name = reference.partition(":")
    local_names = {
        path.relative_to(directory).parts[0].removesuffix(".py")
        for path in find_local_source_files(reference, directory)
    }

    def pop_local_modules() -> dict[str, Any]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in local_names}

    original_modules = pop_local_modules()
    sys.path.insert(0, str(directory))
    try:
        with patch_attribute(sys, "dont_write_bytecode", True):  # a .pyc file hides an edit within the same second
            importlib.invalidate_caches()
            try:
                function = getattr(importlib.import_module(module_name), function_name)
            except Exception as error:
                raise InputError(
                    f"cannot import {reference} from {directory} or an installed module: "
                    f"{type(error).__name__}: {error}"
                ) from error
            yield function
    finally:
        sys.path.remove(str(directory))
        pop_local_modules()
        sys.modules.update(original_modules)


def validate_signature(function: Callable[..., Any], name: str, parameters: tuple[str, ...]) -> None:
    """Check that `function` accepts one positional argument for each of `parameters`.

    Raises:
        InputError: If it does not. The message refers to the function as `name`.
    """
    try:
        inspect.signature(function).bind(*parameters)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must accept the arguments ({', '.join(parameters)}): {error}") from None


@contextmanager
def wrap_user_errors(description: str) -> Iterator[None]:
    """Convert an exception in the block to an `InputError` with `description` and the user's file and line."""
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[2:]  # skip this generator and the `with` block
        user_frames = [frame for frame in frames if "site-packages" not in frame.filename]
        location = f" ({user_frames[-1].filename}:{user_frames[-1].lineno})" if user_frames else ""
        raise InputError(f"{description} raised {type(error).__name__}: {error}{location}") from error
