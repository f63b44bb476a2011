"""Checkpoints: safetensors files with the model's settings in the header. Loading one never runs code from it."""

import json
import os
import zlib
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from vae.config.settings import Settings
from vae.config.user_functions import UserFunction
from vae.data.schema import DataSchema
from vae.errors import CheckpointError, InputError
from vae.inference.checkpoint_migrations import FORMAT, Metadata, migrate_metadata
from vae.inference.post_hoc import Sampler
from vae.inference.trained_model import Vae
from vae.model.autoencoder import Autoencoder
from vae.samplers.flow import FlowSampler
from vae.samplers.gaussian_mixture import GaussianMixtureSampler
from vae.support.files import atomic_write, temporary_path
from vae.support.s3 import download_s3_file, is_s3_uri

_MODULE_PREFIX, _CALIBRATION_SCORES_KEY = "model.", "usual_scores"
_SAMPLER_PREFIXES = {GaussianMixtureSampler: "mixture.", FlowSampler: "flow."}
_READABLE_FORMATS = [str(version) for version in range(1, FORMAT + 1)]


@dataclass(frozen=True)
class Checkpoint:
    """A serialized model, with optional training state. `metadata` is JSON-compatible, and `tensors` are on the CPU."""

    metadata: Metadata
    tensors: dict[str, Tensor]

    @property
    def schema(self) -> DataSchema:
        """The schema of the training data."""
        return DataSchema.from_stored(self.metadata)

    @property
    def epoch(self) -> int:
        """The number of epochs that the model has trained for. Only a `Trainer`'s checkpoint has it."""
        return int(self.metadata["epoch"])

    @property
    def data_fingerprint(self) -> str | None:
        """`Data.fingerprint` of the training data, or None if `save` wrote the checkpoint."""
        return self.metadata.get("data")

    @staticmethod
    def from_model(model: Vae, metadata: Metadata, extra_tensors: dict[str, Tensor] | None = None) -> "Checkpoint":
        """Copy a model into a checkpoint.

        Args:
            model: The model, on any device.
            metadata: Additional metadata. The keys that describe the model are overwritten.
            extra_tensors: Additional tensors, which may share memory with the checkpoint.

        Returns:
            The checkpoint, in memory.
        """
        tensors = {
            _MODULE_PREFIX + name: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
            for name, tensor in model.module.state_dict().items()
        }
        tensors |= _get_sampler_tensors(model.sampler, "")
        for index, sampler in enumerate(model.class_samplers.values()):
            tensors |= _get_sampler_tensors(sampler, f"class.{index}.")
        if model.calibration_scores is not None:
            tensors[_CALIBRATION_SCORES_KEY] = model.calibration_scores
        tensors |= {name: tensor.cpu().contiguous() for name, tensor in (extra_tensors or {}).items()}
        model_metadata = {
            "settings": model.settings.model_dump(),
            **model.schema.to_stored(),
            "seed": model.module.seed,
            "classes": model.classes,
            "sampled_classes": list(model.class_samplers),
        }
        return Checkpoint(metadata | model_metadata, tensors)

    @staticmethod
    def read(path: Path) -> "Checkpoint":
        """Read a local file.

        Args:
            path: A checkpoint of this or an earlier format.

        Returns:
            The checkpoint, in the current format.

        Raises:
            CheckpointError: If the file is missing, corrupt or of an unknown format.
        """
        try:
            with safetensors.safe_open(path, "pt") as file:
                header = file.metadata() or {}
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - `file` is not a dict
        except FileNotFoundError:
            raise CheckpointError(f"the checkpoint {path} does not exist") from None
        except (OSError, SafetensorError) as error:
            raise CheckpointError(f"{path} is corrupt, or is not a checkpoint: {error}") from error
        if (version := header.get("vae_format")) not in _READABLE_FORMATS:
            raise CheckpointError(
                f"{path} has checkpoint format {version}, but this version of vae-sweep supports formats 1 to {FORMAT}"
            )
        if header.get("crc32") != _compute_checksum(header.get("facts", ""), tensors):
            raise CheckpointError(f"{path} is corrupt: its checksum does not match its contents")
        return Checkpoint(migrate_metadata(json.loads(header["facts"]), int(header["vae_format"])), tensors)

    def write(self, path: Path) -> None:
        """Write the checkpoint to `path` atomically. Raise WriteError if that fails."""
        serialized = json.dumps(self.metadata)
        header = {"vae_format": str(FORMAT), "facts": serialized, "crc32": _compute_checksum(serialized, self.tensors)}
        with atomic_write(path) as staging_path:
            staging_path.touch()
            default_mode = staging_path.stat().st_mode
            try:
                safetensors.torch.save_file(self.tensors, staging_path, header)
            except SafetensorError as error:
                raise OSError(str(error)) from error
            staging_path.chmod(default_mode)  # safetensors sets mode 0600, regardless of the umask

    def parse_settings(self, network: UserFunction | None) -> Settings:
        """Parse the stored settings.

        Args:
            network: The caller's network function. The file is untrusted, so the code that it names is never run.

        Returns:
            The resolved settings of the model.

        Raises:
            InputError: If the model has a custom network and `network` is None.
        """
        settings = Settings(**self.metadata["settings"])
        if settings.has_custom_network and network is None:
            raise InputError(
                f"this checkpoint requires the custom network {settings.network}. If you trust that code, pass "
                f'network="{settings.network}" in Python, or --network {settings.network}'
            )
        return settings

    def get_tensors(self, prefix: str) -> dict[str, Tensor]:
        """Return the tensors whose names start with `prefix`, with the prefix removed."""
        return {name.removeprefix(prefix): tensor for name, tensor in self.tensors.items() if name.startswith(prefix)}

    def create_model(self, network: UserFunction | None = None) -> Vae:
        """Build the stored model.

        Args:
            network: The function that builds a custom network.

        Returns:
            The model on the CPU, in evaluation mode and without gradients.

        Raises:
            InputError: If the model has a custom network, and `network` is None or invalid.
            CheckpointError: If the network does not match the stored weights.
        """
        module = Autoencoder(
            self.parse_settings(network),
            self.schema,
            class_count=len(self.metadata["classes"]),
            network=network,
            seed=self.metadata["seed"],
        )
        return self.load_into(module).eval().requires_grad_(False)

    def load_into(self, module: Autoencoder) -> Vae:
        """Copy the stored weights into an existing module.

        Args:
            module: An autoencoder that was built from the stored settings.

        Returns:
            A model of `module`, with the stored schema, samplers and calibration scores.

        Raises:
            CheckpointError: If `module` does not match the stored weights.
        """
        try:
            module.load_state_dict(self.get_tensors(_MODULE_PREFIX))
        except RuntimeError as error:
            raise CheckpointError(
                f"the network does not match the checkpoint's weights: {' '.join(str(error).split())}"
            ) from error
        class_samplers = {
            name: self._create_sampler(f"class.{index}.", module)
            for index, name in enumerate(self.metadata["sampled_classes"])
        }
        return Vae(
            module,
            self.schema,
            classes=self.metadata["classes"],
            sampler=self._create_sampler("", module),
            class_samplers=class_samplers,
            calibration_scores=self.tensors.get(_CALIBRATION_SCORES_KEY),
        )

    def _create_sampler(self, prefix: str, module: Autoencoder) -> Sampler | None:
        if tensors := self.get_tensors(prefix + _SAMPLER_PREFIXES[GaussianMixtureSampler]):
            return GaussianMixtureSampler(**tensors)
        if tensors := self.get_tensors(prefix + _SAMPLER_PREFIXES[FlowSampler]):
            return FlowSampler.from_tensors(tensors, module.grid)
        return None


def load(path: str | os.PathLike[str], network: UserFunction | None = None) -> Vae:
    """Load a model from a checkpoint that `vae.save`, `Trainer.save` or a sweep wrote.

    Args:
        path: A checkpoint file, or an `s3://` URI.
        network: For a custom network, its function or `module:function`. It is required, because code that a
            checkpoint names is never imported automatically.

    Returns:
        The model on the CPU, in evaluation mode and without gradients.

    Raises:
        CheckpointError: If the checkpoint cannot be read, or does not match the network.
        InputError: If the model has a custom network, and `network` is None or invalid.
    """
    return fetch_checkpoint(path).create_model(network)


def save(model: Vae, path: str | os.PathLike[str]) -> None:
    """Save a model, with its settings, data schema and samplers, as a safetensors file that `load` reads.

    Args:
        model: The model, on any device.
        path: The file to create or replace.

    Raises:
        WriteError: If the file cannot be written.
    """
    Checkpoint.from_model(model, {}).write(Path(path))


def fetch_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    """Read a checkpoint from a file or an `s3://` URI. Raise CheckpointError if that fails."""
    if not is_s3_uri(path):
        return Checkpoint.read(Path(path))
    try:
        with temporary_path(str(path)) as local_path:
            download_s3_file(str(path), local_path)
            return Checkpoint.read(local_path)
    except (OSError, CheckpointError) as error:
        raise CheckpointError(f"cannot read {path}: {error}") from error


def _get_sampler_tensors(sampler: Sampler | None, prefix: str) -> dict[str, Tensor]:
    if sampler is None:
        return {}
    return {prefix + _SAMPLER_PREFIXES[type(sampler)] + name: tensor for name, tensor in sampler.to_tensors().items()}


def _compute_checksum(serialized_metadata: str, tensors: dict[str, Tensor]) -> str:
    checksum = zlib.crc32(serialized_metadata.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode(), checksum)
        checksum = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"
