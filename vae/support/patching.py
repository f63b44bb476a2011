"""Temporary changes to attributes and environment variables, and the module search path for child processes."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def patch_attribute(owner: object, attribute: str, value: object) -> Iterator[None]:
    """Set an attribute of `owner` to `value`, and restore it on exit."""
    original_value = getattr(owner, attribute)
    setattr(owner, attribute, value)
    try:
        yield
    finally:
        setattr(owner, attribute, original_value)


@contextmanager
def patch_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables. On exit, restore the whole environment, which also undoes changes by the block."""
    original_environment = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - original_environment.keys():
            del os.environ[name]
        os.environ.update(original_environment)


def get_python_path() -> str:
    """Return `sys.path` as the `PYTHONPATH` of a child process.

    Entries with another copy of `vae`, such as the one bundled with a registered MLflow model, are excluded.
    """

    def has_other_vae_package(entry: str) -> bool:
        return Path(entry, "vae/__init__.py").exists() and not Path(entry, "vae").samefile(Path(__file__).parents[1])

    return os.pathsep.join(entry for entry in sys.path if not has_other_vae_package(entry))
