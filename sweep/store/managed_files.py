"""The files that a sweep writes in its directory and in `storage`. Any other file there belongs to the user.

A new file type needs an entry here, or `delete` does not remove it. See sweep/tracking/managed_artifacts.py for the
MLflow artifacts.
"""

from contextlib import suppress
from pathlib import Path

from sweep.store.disk_usage import iter_files
from sweep.store.ownership import MARKER_FILE
from sweep.store.sweep import CODE_DIRECTORY, DATABASE_FILE, Sweep
from sweep.store.trial_files import is_managed_trial_path
from vae.errors import InputError
from vae.support.files import strip_partial_prefix
from vae.support.user_code import find_local_source_files

MANAGED_DIRECTORIES = ("trials", CODE_DIRECTORY, "features")
# These files identify and lock the sweep, so `delete` removes them last, in this order.
CONTROL_FILES = (MARKER_FILE, f"{DATABASE_FILE}-journal", DATABASE_FILE, ".lock")
_OUTPUT_FILES = ("spec.yaml", "best.yaml", "report.html", "sweep.log")


def find_conflicting_path(directory: Path) -> Path | None:
    """Return an existing path that a new sweep in `directory` would overwrite, or None if there is none."""
    if _exists(directory) and not directory.is_dir():
        return directory
    names = [*_OUTPUT_FILES, *MANAGED_DIRECTORIES]
    # The marker remains if a new sweep's process was killed after it copied the code and before it wrote the database.
    if (directory / MARKER_FILE).exists():
        names.remove(CODE_DIRECTORY)
    return next((directory / name for name in names if _exists(directory / name)), None)


def _exists(path: Path) -> bool:
    return path.exists(follow_symlinks=False)


def list_managed_files(sweep: Sweep) -> list[Path]:
    """Return the files that `sweep` wrote in its directory, except `CONTROL_FILES`. Symbolic links are not followed."""
    expected_paths = {
        *(sweep.directory / name for name in _OUTPUT_FILES),
        sweep.feature_extractor_path,
        *_list_code_copies(sweep),
    }
    return [
        path
        for path, _ in iter_files(sweep.directory)
        if path.with_name(strip_partial_prefix(path.name)) in expected_paths
        or path.match(f".partial-*-{DATABASE_FILE}*")
        or is_managed_trial_path(path.relative_to(sweep.directory).as_posix())
    ]


def _list_code_copies(sweep: Sweep) -> list[Path]:
    """Return the sweep's copies of the custom source files, and their bytecode caches."""
    source_paths = []
    for reference in sweep.spec.function_references:
        with suppress(InputError):  # a copy with a syntax error was edited by the user
            source_paths += find_local_source_files(reference, sweep.code_directory)
    bytecode_paths = [cache for path in source_paths for cache in path.parent.glob(f"__pycache__/{path.stem}.*.pyc")]
    return source_paths + bytecode_paths


def list_stored_files(sweep: Sweep) -> dict[str, int]:
    """Return the size in bytes of each checkpoint and image, by its name in `sweep.file_store`."""
    return {
        name: byte_count
        for name, byte_count in sweep.file_store.get_file_sizes().items()
        if is_managed_trial_path(name)
    }
