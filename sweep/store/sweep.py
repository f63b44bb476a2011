"""The `Sweep` class, which gives access to a sweep on disk."""

import fcntl
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sweep.spec.defaults import pin_defaults
from sweep.spec.models import Spec
from sweep.spec.parser import parse_spec
from sweep.store.database import SweepDatabase
from sweep.store.file_stores import DriverFileStore, LocalFileStore, S3FileStore
from sweep.store.trial import Trial
from sweep.store.trial_files import TrialFiles
from sweep.store.trial_result import TrialResult
from vae.data.cache import get_prepared_directory
from vae.data.dataset import METADATA_FILENAME, Data
from vae.data.modality import MODALITIES
from vae.errors import InputError, VaeError
from vae.support.s3 import is_s3_uri

DATABASE_FILE, CODE_DIRECTORY = "record.db", "code"


class Sweep:
    """A stored sweep: its database, its files and its lock.

    Args:
        directory: The sweep's directory, `WORKSPACE/sweeps/NAME`.

    Raises:
        VaeError: The database is corrupt, or has a newer format.
    """

    def __init__(self, directory: Path) -> None:
        self.directory, self.name = directory, directory.name
        self.workspace = directory.parent.parent
        self.log_path, self.report_path = directory / "sweep.log", directory / "report.html"
        self.spec_path, self.best_spec_path = directory / "spec.yaml", directory / "best.yaml"
        self.code_directory = directory / CODE_DIRECTORY
        self.feature_extractor_path = directory / "features" / "extractor.safetensors"
        self.database = SweepDatabase(directory / DATABASE_FILE)
        self.metadata = self.database.read_metadata()
        self.modality = MODALITIES[self.metadata.modality]
        self.defaults = self.metadata.defaults
        self.spec = pin_defaults(parse_spec(self.metadata.spec, self.workspace, is_stored=True), self.defaults)
        self._initial_epoch_counts: dict[str, int] = {}

    def update_metadata(self, **changes: Any) -> None:
        """Save `changes`, which are fields of `SweepMetadata`, and reload `metadata`."""
        self.database.update_metadata(**changes)
        self.metadata = self.database.read_metadata()

    def save_spec(self, spec: Spec, rungs: tuple[int, ...]) -> None:
        """Save the `spec` and `rungs` of a run, and update `last_run_at`, so that this is the latest sweep."""
        self.update_metadata(spec=spec.to_stored_dict(self.workspace), last_run_at=time.time(), rungs=rungs)
        self.spec = spec

    def mark_checkpoints_deleted(self, trials: Iterable[Trial]) -> None:
        """Record in the metadata that the checkpoints of `trials` are deleted."""
        epoch_counts = {trial.id: len(trial.epochs) for trial in trials}
        self.update_metadata(deleted_checkpoints=self.metadata.deleted_checkpoints | epoch_counts)

    def read_trials(self, reruns: bool = False) -> list[Trial]:
        """Read the trials. A trial that a killed process left in the state `running` is returned as `paused`.

        Args:
            reruns: Whether to read the reruns of `confirm` instead of the trials of the search.

        Returns:
            The trials, in the order of their ids.
        """
        trials = [trial for trial in self.database.read_trials() if bool(trial.rerun_index) == reruns]
        if not self.is_running():
            for trial in trials:
                trial.state = "paused" if trial.state == "running" else trial.state
        return trials

    def read_trial(self, trial_id: str) -> Trial:
        """Read a trial that has trained for at least one epoch.

        Args:
            trial_id: The trial's number, or the name of its MLflow run.

        Returns:
            The trial.

        Raises:
            InputError: There is no such trial, or it has not finished an epoch.
        """
        trials = self.read_trials()
        trial = next((trial for trial in trials if trial.id == trial_id.removeprefix("trial-").lstrip("0")), None)
        if trial is None:
            raise InputError(f"the sweep {self.name} has no trial {trial_id!r}; its trial ids are 1 to {len(trials)}")
        if not trial.epochs:
            raise InputError(f"trial {trial.id} has no model: {trial.error or 'it has not finished an epoch'}")
        return trial

    def is_complete(self, trials: Collection[Trial] | None = None) -> bool:
        """Return whether all trials of the spec have started, and no trial or rerun is running or paused.

        Args:
            trials: The sweep's trials and reruns. By default, they are read from the database.
        """
        trials = self.database.read_trials() if trials is None else trials
        search_trial_count = sum(not trial.rerun_index for trial in trials)
        has_unfinished_trials = any(trial.state in ("running", "paused") for trial in trials)
        return search_trial_count >= self.spec.trial_count and not has_unfinished_trials

    def get_result(self, trial: Trial) -> TrialResult:
        """Return the best epoch of `trial`, with its metrics and its checkpoint."""
        return TrialResult(trial, self.spec, self.metadata, self.get_trial_files(trial))

    def open_prepared_data(self) -> Data | None:
        """Open the sweep's prepared data, or return None if it is no longer in the cache."""
        directory = get_prepared_directory() / (self.metadata.data_directory or "")
        if not (directory / METADATA_FILENAME).exists():
            return None
        return Data.open(directory, self.spec.data.name, self.metadata.preprocessing)

    @property
    def file_store(self) -> DriverFileStore:
        """The file store of the trials' checkpoints and images."""
        return self.get_file_store(self.metadata.storage_uid)

    def get_file_store(self, storage_uid: str) -> DriverFileStore:
        """Return the file store at `STORAGE/storage_uid`, or in the sweep's directory if the spec has no `storage`."""
        if self.spec.storage is None:
            return LocalFileStore(self.directory)
        location = f"{self.spec.storage}/{storage_uid}"  # a name is not unique across workspaces
        return S3FileStore(location) if is_s3_uri(location) else LocalFileStore(Path(location))

    def get_trial_files(self, trial: Trial) -> TrialFiles:
        """Return the files of `trial` in `file_store`."""
        return TrialFiles(self.file_store, f"trials/{trial.id}")

    def get_stale_checkpoint_epochs(self, trial: Trial) -> set[int]:
        """Return the epochs of `trial` whose checkpoints can be deleted.

        With `storage`, the epochs of earlier runs are excluded, because a copy of this sweep may need them.
        """
        first_epoch = self._initial_epoch_counts.get(trial.id, 0) + 1
        return set(range(first_epoch, len(trial.epochs) + 1)) - {trial.get_best_epoch(self.spec.metric)}

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the sweep's exclusive lock during the block. The kernel releases it if the process dies.

        Raises:
            VaeError: Another process holds the lock.
        """
        with (self.directory / ".lock").open("a") as lock_file:
            for _ in range(10):  # retry, because `is_running` briefly holds a shared lock
                with suppress(BlockingIOError):
                    fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.02)
            else:
                raise VaeError(f"the sweep {self.name} is already running; python -m sweep.status shows its progress")
            self.metadata = self.database.read_metadata()
            if self.spec.storage:
                self._initial_epoch_counts = {trial.id: len(trial.epochs) for trial in self.database.read_trials()}
            yield

    def is_running(self) -> bool:
        """Return whether a process holds the lock."""
        try:
            with (self.directory / ".lock").open() as lock_file:
                fcntl.flock(lock_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False
