"""Deletion of a sweep, with its MLflow runs and its registered model."""

import re
from contextlib import suppress
from pathlib import Path

from sweep.spec.models import Spec
from sweep.store.disk_usage import compute_disk_usage, iter_files
from sweep.store.managed_files import CONTROL_FILES, MANAGED_DIRECTORIES, list_managed_files, list_stored_files
from sweep.store.ownership import has_duplicate_uid, may_share_original_storage
from sweep.store.sweep import Sweep
from sweep.store.workspace import (
    IN_MEMORY_DATA_DIRECTORY,
    get_sweeps_directory,
    list_sweep_directories,
    open_valid_sweeps,
)
from sweep.tracking.backend import ARTIFACTS_DIRECTORY
from sweep.tracking.managed_artifacts import (
    list_managed_artifact_roots,
    list_managed_artifacts,
)
from sweep.tracking.resource_lookup import open_mlflow_resources
from sweep.workflows.removal import ConfirmCallback, Removal, format_shared_storage_warning, validate_not_symlink
from vae.data.options import PATH_OPTIONS
from vae.errors import InputError
from vae.support.files import remove_empty_directories
from vae.support.formatting import format_bytes, format_count, format_names


def delete_sweep(sweep: Sweep, confirm: ConfirmCallback) -> Removal | None:
    """Delete the files, MLflow runs and registered model of `sweep`.

    The files are deleted first, because MLflow's database needs free disk space for a write. The sweep database is
    deleted last, so that an interrupted deletion can be retried.

    Args:
        sweep: The sweep to delete.
        confirm: Receives a summary of what would be deleted, and returns whether to proceed.

    Returns:
        The summary, or None if `confirm` returned False.

    Raises:
        InputError: `sweep` is a link into another workspace, or a model that the user registered depends on it.
    """
    validate_not_symlink(sweep)
    with sweep.lock(), open_mlflow_resources(sweep) as mlflow_stores:
        if user_model_uris := [uri for store in mlflow_stores for uri in store.user_model_uris]:
            raise InputError(
                f"cannot delete {sweep.name}: the registered model {user_model_uris[0]} depends on its files; "
                "delete that model in MLflow first"
            )
        managed_run_ids = {trial.run_id for trial in sweep.database.read_trials()}
        managed_run_ids.update(*(store.managed_run_ids for store in mlflow_stores))
        user_run_ids = {run_id for store in mlflow_stores for run_id in store.user_run_ids}
        artifact_roots = list_managed_artifact_roots(sweep, managed_run_ids, user_run_ids)
        local_paths = list_managed_files(sweep)
        local_paths += [path for root in artifact_roots for path in list_managed_artifacts(root)]
        local_paths += _list_unshared_in_memory_data(sweep)
        control_paths = [sweep.directory / name for name in CONTROL_FILES]
        local_bytes = compute_disk_usage(*local_paths, *control_paths)
        shares_storage = may_share_original_storage(sweep) or has_duplicate_uid(sweep, "storage_uid")
        owns_storage = sweep.spec.storage and not shares_storage
        storage_file_sizes = list_stored_files(sweep) if owns_storage else {}
        storage_bytes, storage_location = sum(storage_file_sizes.values()), sweep.file_store.get_location("")
        storage_paths = [Path(sweep.file_store.get_location(name)) for name in storage_file_sizes]

        lines = [
            f"Deleting {sweep.name} removes:",
            f"  its files in {sweep.directory.resolve()}, {format_bytes(local_bytes)}",
        ]
        if owns_storage:
            lines.append(f"  its files in {storage_location}, {format_bytes(storage_bytes)}")
        lines += [f"  {store}" for store in mlflow_stores]
        lines += _format_user_file_lines(sweep, {*local_paths, *control_paths, *storage_paths})
        if owns_storage:
            lines += format_shared_storage_warning(sweep)
        elif sweep.spec.storage:
            lines.append(f"{storage_location} is kept, because a copy or the original of this sweep may need it.")
        removal = Removal(local_bytes + storage_bytes, lines)
        if not confirm(removal):
            return None

        for path in local_paths:
            path.unlink(missing_ok=True)
        for name in MANAGED_DIRECTORIES:
            remove_empty_directories(sweep.directory / name)
        for root in artifact_roots:
            remove_empty_directories(root.parent)
        for name in storage_file_sizes:
            sweep.file_store.delete(name)
        if owns_storage:
            sweep.file_store.remove_if_empty()
        for store in mlflow_stores:
            store.delete_all()
        for path in control_paths:
            path.unlink(missing_ok=True)
    with suppress(OSError):  # the directory may contain the user's files
        (sweep.directory / ARTIFACTS_DIRECTORY).rmdir()
    if not any(sweep.directory.iterdir()):
        sweep.directory.unlink() if sweep.directory.is_symlink() else sweep.directory.rmdir()
    return removal


def _format_user_file_lines(sweep: Sweep, managed_paths: set[Path]) -> list[str]:
    names = sorted(
        str(path.relative_to(sweep.directory)) for path, _ in iter_files(sweep.directory) if path not in managed_paths
    )
    if not names:
        return []
    return [f"It keeps {format_count(len(names), 'file')} that the sweep did not write: {format_names(names)}"]


def _list_unshared_in_memory_data(sweep: Sweep) -> list[Path]:
    """Return the saved copies of the in-memory data of `sweep` that no other sweep in the workspace uses."""
    other_sweeps, open_errors = open_valid_sweeps(
        directory for directory in list_sweep_directories(sweep.workspace) if directory != sweep.directory
    )
    if open_errors:  # a sweep that cannot be opened may use any of them
        return []
    unshared_paths = _get_data_paths(sweep.spec).difference(*(_get_data_paths(other.spec) for other in other_sweeps))
    data_directory = get_sweeps_directory(sweep.workspace) / IN_MEMORY_DATA_DIRECTORY
    return [
        path for path in unshared_paths if path.parent == data_directory and re.search(r"-[0-9a-f]{12}$", path.stem)
    ]


def _get_data_paths(spec: Spec) -> set[Path]:
    return {Path(path) for option in PATH_OPTIONS if (path := getattr(spec.data, option))}
