"""The names of a trial's checkpoints and preview images, and access to them in a file store."""

import re
import shutil
from collections.abc import Collection
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

from sweep.store.file_stores import FileStore
from vae.errors import CheckpointError
from vae.support.files import atomic_write, strip_partial_prefix

STATE_FILE, SAMPLER_FILE = "state.safetensors", "sampler.safetensors"
SAMPLES_FILE, RECONSTRUCTIONS_FILE = "samples.png", "reconstructions.png"
_SAFETENSORS_TEMPORARY_PATTERN = r"\.tmp[A-Za-z0-9]{6}"


def parse_model_epoch(name: str) -> int | None:
    """Return the epoch in a name from `TrialFiles.get_model_filename`, or None for any other file name."""
    match = re.fullmatch(r"epoch-(\d+)(\.peer-\d+)?\.safetensors", name)
    return int(match[1]) if match else None


def is_managed_trial_path(path: str) -> bool:
    """Return whether `path`, relative to a file store, is a file that a trial writes, as opposed to a user's file."""
    match = re.fullmatch(r"trials/\d+(?:-rerun-\d+)?/([^/]+)", path)
    return match is not None and (_is_complete_file(match[1]) or _is_temporary_file(match[1]))


def _is_complete_file(name: str) -> bool:
    return name in (STATE_FILE, SAMPLER_FILE, SAMPLES_FILE, RECONSTRUCTIONS_FILE) or parse_model_epoch(name) is not None


def _is_temporary_file(name: str) -> bool:
    target_name = strip_partial_prefix(name)
    is_partial_write = target_name != name and _is_complete_file(target_name)
    return is_partial_write or re.fullmatch(_SAFETENSORS_TEMPORARY_PATTERN, name) is not None


@dataclass(frozen=True)
class TrialFiles:
    """The files of one trial, which are in `directory` of `store`."""

    store: FileStore
    directory: str

    @staticmethod
    def get_model_filename(epoch: int, peer_seed_number: int = 0) -> str:
        """Return the file name of the model checkpoint of `epoch`.

        The name includes the epoch, so that the stored metrics and the weights cannot belong to different epochs.

        Args:
            epoch: The 1-based epoch number.
            peer_seed_number: 0 for the model of the best seed, or the 1-based index among the other seeds.
        """
        return (
            f"epoch-{epoch}.peer-{peer_seed_number}.safetensors" if peer_seed_number else f"epoch-{epoch}.safetensors"
        )

    def get_location(self, name: str) -> str:
        """Return the absolute path or the URI of the file `name`."""
        return self.store.get_location(f"{self.directory}/{name}")

    def open_for_read(self, name: str) -> AbstractContextManager[Path]:
        """Yield the path of a local file with the contents of `name`, or raise `FileNotFoundError`."""
        return self.store.open_for_read(f"{self.directory}/{name}")

    def open_for_write(self, name: str) -> AbstractContextManager[Path]:
        """Yield a local path that is stored as `name`. Use `atomic_write` on it, since it can be the final path."""
        return self.store.open_for_write(f"{self.directory}/{name}")

    def delete(self, name: str) -> None:
        """Delete the file `name` if it exists."""
        self.store.delete(f"{self.directory}/{name}")

    def clean_and_list_files(self) -> list[str]:
        """Delete the temporary files that a killed writer left, and return the names of the complete trial files."""
        names = self.store.list_files(self.directory)
        for name in filter(_is_temporary_file, names):
            self.delete(name)
        return list(filter(_is_complete_file, names))

    def delete_models(self, epochs: Collection[int]) -> None:
        """Delete the model checkpoints of `epochs`. This is safe while the trial is training."""
        for name in self.store.list_files(self.directory):
            if parse_model_epoch(name) in epochs:
                self.delete(name)

    def is_model_known_deleted(self, epoch: int) -> bool:
        """Return whether the model checkpoint of `epoch` was deleted.

        If the samples image is missing too, the result is False, because the store might be unmounted.
        """
        names = self.store.list_files(self.directory)
        return SAMPLES_FILE in names and self.get_model_filename(epoch) not in names

    def copy_valid_files(self, destination: FileStore, max_epoch: int) -> None:
        """Copy the files to `destination`, except corrupt checkpoints and those after `max_epoch`.

        The original sweep may have written later checkpoints after this sweep's directory was copied from it.
        """
        from vae.inference.checkpoint import Checkpoint

        for name in filter(_is_complete_file, self.store.list_files(self.directory)):
            # The original sweep may have just deleted the file. A trial without a training state retrains from epoch 1.
            with suppress(FileNotFoundError, CheckpointError), self.open_for_read(name) as source_path:
                if name.endswith(".safetensors") and Checkpoint.read(source_path).epoch > max_epoch:
                    continue
                with (
                    destination.open_for_write(f"{self.directory}/{name}") as destination_path,
                    atomic_write(destination_path) as temporary_path,
                ):
                    shutil.copyfile(source_path, temporary_path)
