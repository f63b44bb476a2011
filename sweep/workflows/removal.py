"""The confirmation summary and the validation that `prune` and `delete` share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sweep.store.sweep import Sweep
from sweep.store.workspace import get_sweeps_directory
from vae.errors import InputError


@dataclass(frozen=True)
class Removal:
    """A summary of what `prune` or `delete` removes.

    Attributes:
        bytes: The number of bytes that are freed.
        lines: The lines of text that describe what is removed and what is kept.
    """

    bytes: int
    lines: list[str]


ConfirmCallback = Callable[[Removal], bool]


def validate_not_symlink(sweep: Sweep) -> None:
    """Raise `InputError` if `sweep` is a symbolic link to another workspace's sweep, whose MLflow runs would break."""
    target = sweep.directory.resolve()
    if sweep.directory.is_symlink() and target.parent == get_sweeps_directory(target.parent.parent):
        raise InputError(
            f"{sweep.directory} is a symbolic link to {target}; "
            "remove the link, or run this command in the workspace that contains that sweep"
        )


def format_shared_storage_warning(sweep: Sweep) -> list[str]:
    """Return a warning line if `storage` is outside the workspace, so that workspace copies may share its files."""
    storage = sweep.spec.storage
    if not storage or Path(storage).is_relative_to(sweep.workspace):
        return []
    return [f"Any copy of this workspace that has not run since it was copied also loses these files in {storage}."]
