"""Matching of a spec to a sweep directory. A changed spec never resumes an earlier sweep of the same name."""

import platform
import re
import subprocess
import time
import uuid
from dataclasses import dataclass
from importlib.metadata import version
from itertools import chain, count
from pathlib import Path

from filelock import FileLock

from sweep import __version__
from sweep.spec.defaults import resolve_spec
from sweep.spec.loader import SpecSource
from sweep.spec.models import Spec
from sweep.store.database import SweepDatabase
from sweep.store.inputs import (
    compute_annotation_digests,
    copy_custom_code,
    get_changed_annotations,
    has_custom_code_changed,
)
from sweep.store.managed_files import find_conflicting_path
from sweep.store.metadata import SweepMetadata
from sweep.store.ownership import ensure_directory_identity
from sweep.store.sweep import DATABASE_FILE, Sweep
from sweep.store.workspace import get_sweeps_directory, list_sweep_directories, open_valid_sweeps
from vae.data.dataset import Data
from vae.data.options import PATH_OPTIONS
from vae.training.default_selection import select_defaults


@dataclass(frozen=True)
class SweepLocation:
    """The directory in which a spec runs, and whether a sweep already exists there."""

    directory: Path
    exists: bool
    rename_reason: str | None
    """Why the directory's name differs from the spec's `name`, or None if it does not."""

    def format_lines(self) -> list[str]:
        """Return the lines that introduce the sweep in the terminal."""
        name = self.directory.name
        lines = [f"Sweep {name}, {'resumed' if self.exists else 'new'}, in sweeps/{name}"]
        if self.rename_reason:
            lines.append(f"Its name has a numeric suffix because {self.rename_reason}.")
        return lines


def resolve_sweep_location(source: SpecSource, data: Data, workspace: Path) -> SweepLocation:
    """Return the location of the sweep that the spec resumes, or else the first available of NAME, NAME-2, ..."""
    spec = source.parse()
    root, sweep_directories = get_sweeps_directory(workspace), list_sweep_directories(workspace)
    suffixed_sweeps, _ = open_valid_sweeps(
        directory for directory in sweep_directories if re.fullmatch(rf"{re.escape(spec.name)}-\d+", directory.name)
    )
    # A sweep that the user explicitly named NAME-2 is not a candidate for NAME.
    candidates = [sweep for sweep in suffixed_sweeps if sweep.metadata.requested_name == spec.name]
    if root / spec.name in sweep_directories:
        candidates.insert(0, Sweep(root / spec.name))
    rename_reason = None
    for sweep in candidates:
        differences = _list_differences(sweep, resolve_spec(source, sweep.defaults), data)
        if not differences:
            return SweepLocation(sweep.directory, exists=True, rename_reason=rename_reason)
        rename_reason = rename_reason or f"this spec differs from the sweep {sweep.name} in {', '.join(differences)}"
    names = chain([spec.name], (f"{spec.name}-{suffix}" for suffix in count(2)))
    name = next(name for name in names if not _get_unavailability_reason(root / name, spec, sweep_directories))
    if name == spec.name:
        return SweepLocation(root / name, exists=False, rename_reason=None)
    rename_reason = rename_reason or _get_unavailability_reason(root / spec.name, spec, sweep_directories)
    return SweepLocation(root / name, exists=False, rename_reason=rename_reason)


def _get_unavailability_reason(directory: Path, spec: Spec, sweep_directories: list[Path]) -> str | None:
    """Return why a new sweep cannot use `directory`, or None if it can."""
    for other in sweep_directories:
        if other.name.casefold() == directory.name.casefold():  # macOS file systems are case-insensitive
            return f"the sweep {other.name} already exists"
    if conflict := find_conflicting_path(directory):
        return f"{conflict.relative_to(directory.parent.parent)} exists and belongs to no sweep"
    for option in PATH_OPTIONS:
        if (path := getattr(spec.data, option)) and Path(path).resolve() == directory.resolve():
            return f"sweeps/{directory.name} is the path in the spec's data.{option}"
    return None


def open_matching_or_create_sweep(source: SpecSource, data: Data, first_rung: int, workspace: Path) -> Sweep:
    """Open the sweep that the spec resumes, or create a new sweep for it in `workspace`."""
    with FileLock(get_sweeps_directory(workspace) / ".lock"):
        location = resolve_sweep_location(source, data, workspace)
        if not location.exists:
            location.directory.mkdir(exist_ok=True)
            defaults = select_defaults(data, source.parse().metric)
            spec = resolve_spec(source, defaults)
            uid, now = uuid.uuid4().hex, time.time()
            metadata = SweepMetadata(
                uid=uid,
                workspace_uid=uid,
                storage_uid=uid,
                directory_identity=ensure_directory_identity(location.directory),
                requested_name=spec.name,
                created_at=now,
                last_run_at=now,
                versions=_get_package_versions(),
                git_commit=_read_git_commit(workspace),
                spec=spec.to_stored_dict(workspace),
                defaults=defaults,
                first_rung=first_rung,
                modality=data.schema.modality.name,
                item_shape=data.shape,
                data_fingerprint=data.fingerprint,
                labels_fingerprint=data.labels_fingerprint,
                annotation_digests=compute_annotation_digests(data),
                preprocessing=data.preprocessing,
                deleted_checkpoints={},
            )
            copy_custom_code(spec, location.directory)
            SweepDatabase.create(location.directory / DATABASE_FILE, metadata)
    return Sweep(location.directory)


def _list_differences(sweep: Sweep, spec: Spec, data: Data) -> list[str]:
    """Return the spec keys and data properties whose changes prevent `spec` and `data` from resuming `sweep`."""
    stored = sweep.spec.to_identity_dict(sweep.defaults.settings)
    requested = spec.to_identity_dict(sweep.defaults.settings)
    differences = [key for key in stored | requested if stored.get(key) != requested.get(key)]
    # Adding beta values to a frontier does not prevent resuming.
    if sweep.spec.group_keys and set(sweep.spec.group_keys) <= set(spec.group_keys):
        differences = [key for key in differences if key != f"space.{sweep.spec.ranking.group_by}"]
    if sweep.metadata.data_fingerprint != data.fingerprint:
        differences.append(f"its {data.schema.modality.plural}")
    elif changed_annotations := get_changed_annotations(sweep, spec, data):
        differences += [f"its {name}" for name in changed_annotations]
    elif sweep.metadata.preprocessing and sweep.metadata.preprocessing.has_conflicting_ranges(data.preprocessing):
        differences.append("its value range")
    if not differences and has_custom_code_changed(spec, sweep.directory):
        has_only_networks = spec.function_references == spec.custom_networks
        differences.append("its network's code" if has_only_networks else "its custom code")
    return differences


def _get_package_versions() -> dict[str, str]:
    libraries = {package: version(package) for package in ("torch", "ray", "optuna", "mlflow")}
    return {"python": platform.python_version(), "vae-sweep": __version__} | libraries


def _read_git_commit(workspace: Path) -> str | None:
    try:
        process = subprocess.run(
            ["git", "rev-parse", "--verify", "HEAD"], cwd=workspace, capture_output=True, text=True
        )
    except FileNotFoundError:
        return None
    return process.stdout.strip() or None
