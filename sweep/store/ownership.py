"""Detection of a copied sweep, and separation of its checkpoints and MLflow runs from the original's.

A sweep has three ids, which are initially equal: `storage_uid` names its directory in `storage`, `workspace_uid`
identifies it in the workspace's mlflow.db, and `uid` identifies it in any other MLflow store. A copy gets a new id for
each of these stores that was not copied with it.
"""

import hashlib
from pathlib import Path
from typing import Literal

from sweep.store.sweep import Sweep
from sweep.store.workspace import list_sweep_directories, open_valid_sweeps

MARKER_FILE = ".home"


def read_directory_identity(directory: Path) -> list[int]:
    """Return the inode of `directory` and the ctime of its marker file. A move preserves both, and a copy neither.

    Both are needed, because `chmod -R` changes the ctime, and some file systems have no stable inodes.
    """
    marker_path = directory / MARKER_FILE
    return [directory.stat().st_ino, marker_path.stat().st_ctime_ns if marker_path.exists() else 0]


def ensure_directory_identity(directory: Path) -> list[int]:
    """Create the marker file in `directory` if it does not exist, and return the directory's identity."""
    (directory / MARKER_FILE).open("a").close()
    return read_directory_identity(directory)


def is_copy(sweep: Sweep) -> bool:
    """Return whether `sweep` was copied. A move to another file system is indistinguishable from a copy."""
    return bool(sweep.metadata.directory_identity) and is_possible_copy(sweep)


def has_duplicate_uid(
    sweep: Sweep, uid_field: Literal["uid", "workspace_uid", "storage_uid"] = "workspace_uid"
) -> bool:
    """Return whether another sweep in the workspace, a copy or the original, has the same value of `uid_field`."""
    other_sweeps, _ = open_valid_sweeps(
        directory for directory in list_sweep_directories(sweep.workspace) if directory != sweep.directory
    )
    return any(getattr(other.metadata, uid_field) == getattr(sweep.metadata, uid_field) for other in other_sweeps)


def is_possible_copy(sweep: Sweep) -> bool:
    """Return whether the stored directory identity of `sweep` is empty, or matches no part of the current one."""
    return set(sweep.metadata.directory_identity).isdisjoint(read_directory_identity(sweep.directory))


def may_share_original_storage(sweep: Sweep) -> bool:
    """Return whether `sweep` may be a copy whose files in `storage` still belong to the original."""
    storage = sweep.spec.storage
    if not (storage and is_possible_copy(sweep)):
        return False
    return has_duplicate_uid(sweep, "storage_uid") or not Path(storage).is_relative_to(sweep.workspace)


def take_ownership(sweep: Sweep) -> None:
    """Save the directory identity of `sweep`. If it is a copy, give it new ids and its own files in `storage`.

    Call this before any other write for the sweep.
    """
    identity = ensure_directory_identity(sweep.directory)
    if sweep.metadata.directory_identity == identity:
        return
    new_uid = _compute_uid(sweep.metadata.uid, *identity)  # deterministic, so a retry after an interruption reuses it
    changes = {}
    if is_copy(sweep):
        changes = {"uid": new_uid} | ({"workspace_uid": new_uid} if has_duplicate_uid(sweep) else {})
    if may_share_original_storage(sweep):
        for trial in sweep.database.read_trials():
            sweep.get_trial_files(trial).copy_valid_files(sweep.get_file_store(new_uid), len(trial.epochs))
        changes["storage_uid"] = new_uid
    sweep.update_metadata(directory_identity=identity, **changes)


def _compute_uid(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
