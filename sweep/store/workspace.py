"""Resolution of the workspace directory, and lookup of the sweeps in it."""

import logging
import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from sweep.spec.errors import format_suggestion
from sweep.store.sweep import DATABASE_FILE, Sweep
from vae.errors import InputError, VaeError

log = logging.getLogger(__name__)
IN_MEMORY_DATA_DIRECTORY = ".data"  # in sweeps/; holds the arrays and DataFrames passed to the Python API
_RAY_JOB_DIRECTORY = "working_dir_files"


def redirect_ray_job_path(path: Path) -> Path:
    """Return `path`, or its equivalent in `~/vae-sweep-workspace` if it is in a Ray job's working directory.

    `ray job submit --working-dir` runs in a copy of the directory, which Ray deletes when the job ends.
    """
    if _RAY_JOB_DIRECTORY not in path.parts:
        return path
    relative_parts = path.parts[path.parts.index(_RAY_JOB_DIRECTORY) + 2 :]
    return Path.home().joinpath("vae-sweep-workspace", *relative_parts)


def resolve_persistent_workspace(workspace: str | os.PathLike[str]) -> Path:
    """Return the absolute, persistent path of `workspace`."""
    return redirect_ray_job_path(Path(workspace).resolve())


def get_sweeps_directory(workspace: str | os.PathLike[str]) -> Path:
    """Return the directory that contains the sweeps of `workspace`."""
    return resolve_persistent_workspace(workspace) / "sweeps"


def list_sweep_directories(workspace: str | os.PathLike[str]) -> list[Path]:
    """Return the directories in `workspace` that contain a sweep database, sorted by name."""
    return sorted(database_path.parent for database_path in get_sweeps_directory(workspace).glob(f"*/{DATABASE_FILE}"))


def open_valid_sweeps(directories: Iterable[Path]) -> tuple[list[Sweep], list[VaeError]]:
    """Return the sweeps in `directories` that can be opened, and an error for each of the others."""
    sweeps, errors = [], []
    for directory in directories:
        try:
            sweeps.append(Sweep(directory))
        except (VaeError, ValueError, KeyError) as error:  # corrupt metadata can still be valid JSON
            errors.append(VaeError(f"cannot open the sweep {directory.name}: {error}"))
    return sweeps, errors


def open_stored_sweep(name: str | None = None, workspace: str | os.PathLike[str] = ".") -> Sweep:
    """Open the sweep `name`, or the most recently run sweep if `name` is None.

    Raises:
        InputError: `workspace` has no such sweep.
        VaeError: The sweep cannot be opened.
    """
    root = get_sweeps_directory(workspace)
    directory_by_name = {directory.name: directory for directory in list_sweep_directories(workspace)}
    if not directory_by_name:
        raise InputError(f"there is no sweep in {root}; start one with python -m sweep.run SPEC")
    if name is None:
        sweeps, errors = open_valid_sweeps(directory_by_name.values())
        if not sweeps:
            raise errors[0]
        latest_sweep = max(sweeps, key=lambda sweep: sweep.metadata.last_run_at)
        for error in errors:
            log.warning(f"Using {latest_sweep.name} as the latest sweep, but {error}")
        return latest_sweep
    # Shell completion produces `sweeps/NAME/`.
    name = unicodedata.normalize("NFC", name).removeprefix("sweeps/").removesuffix("/")
    if name not in directory_by_name and name.endswith((".yaml", ".yml")):
        name = Path(name).stem
    if name not in directory_by_name:
        raise InputError(f"there is no sweep {name!r} in {root}; {format_suggestion(name, directory_by_name)}")
    return Sweep(directory_by_name[name])
