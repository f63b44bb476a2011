"""The confirmation prompt of `prune` and `delete`."""

import sys
from collections.abc import Callable
from pathlib import Path

from sweep.cli.terminal import print_result, stderr_console
from sweep.store.workspace import open_stored_sweep
from sweep.workflows.removal import ConfirmCallback, Removal
from vae.errors import InputError, VaeError
from vae.support.formatting import format_bytes


def reject_spec_path(name: str | None) -> str | None:
    """Return `name`, or raise an InputError if it is the path of a spec.

    Other commands accept `NAME.yaml` for the sweep NAME, but that guess is unsafe for a destructive command.
    """
    if name and name.endswith((".yaml", ".yml")) and Path(name).name != open_stored_sweep(name).name:
        raise InputError(f"{name} is a spec file. Pass the name of its sweep, as shown by python -m sweep.list")
    return name


def confirm_and_remove(remove: Callable[[ConfirmCallback], Removal | None], skip_prompt: bool) -> None:
    """Call `remove` with a callback that prints the plan and asks for confirmation, then print the bytes freed."""

    def confirm(removal: Removal) -> bool:
        print_result(*removal.lines)
        return skip_prompt or _prompt_for_confirmation()

    if (completed_removal := remove(confirm)) is None:
        raise VaeError("the answer was not yes, so nothing was deleted")
    print_result(
        f"Freed {format_bytes(completed_removal.bytes)}." if completed_removal.bytes else "There is nothing to free."
    )


def _prompt_for_confirmation() -> bool:
    stderr_console.print("This cannot be undone. Continue? [y/N] ", end="")
    if not (answer := sys.stdin.readline() if sys.stdin else ""):
        stderr_console.print()
        raise InputError("there was no answer, so nothing was deleted. Pass --yes to skip the confirmation")
    return answer.strip().lower() in ("y", "yes")
