"""`Trainer`, the training loop for all networks, devices and precisions."""

import math
import os
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vae.config.defaults import resolve_settings
from vae.config.losses import LOSSES
from vae.config.network_arguments import validate_parameter_names
from vae.config.settings import Settings
from vae.config.user_functions import UserFunction, import_function_parameters
from vae.data.dataset import Data
from vae.data.preprocessing import PreprocessingConfig
from vae.data.sparse import Items, SparseRows
from vae.errors import CheckpointError, InputError
from vae.evaluation.metrics import RECON
from vae.evaluation.validation import compute_baseline_nll, evaluate_elbo, to_bits_per_dim
from vae.inference.batches import as_floats, as_tensor, binarize_pixels
from vae.inference.checkpoint import Checkpoint
from vae.inference.trained_model import Vae
from vae.model.autoencoder import Autoencoder
from vae.support.randomness import temporary_seed
from vae.training import hardware
from vae.training.augmentation import augment_images
from vae.training.batch_norm import get_batch_norm_layers, recompute_batch_norm_statistics
from vae.training.default_selection import select_defaults
from vae.training.epoch import Epoch
from vae.training.step import Batch, TrainingStep

Metrics = dict[str, float]


class Trainer:
    """A resumable training loop for a single VAE. Each call of `run_epoch` trains one more epoch.

    Args:
        settings: The hyperparameters. Those that are unset or `auto` get the defaults for `data`.
        data: The dataset, with its training and validation splits.
        seed: The random seed.
        device: The torch device.
        network: The function that builds a custom network. By default `settings.network` is imported.
        loss: The function that computes a custom loss. By default `settings.loss` is imported.

    Attributes:
        model: The float32 model that is validated and saved. It has the EMA weights if `average_weights` is set.
        history: The result of each epoch so far.

    Raises:
        InputError: If `settings` are incompatible with `data`, or a custom function is invalid.
    """

    def __init__(
        self,
        settings: Settings,
        data: Data,
        seed: int = 0,
        device: str = "cpu",
        network: UserFunction | None = None,
        loss: UserFunction | None = None,
    ) -> None:
        settings = resolve_settings(settings, select_defaults(data), len(data.train))
        if settings.has_custom_network:
            validate_parameter_names(settings, import_function_parameters(network or settings.network))
        if settings.conditional and "train" not in data.labels:
            raise InputError(f"conditional=True requires labels, but {data.name} has none; set data.labels")
        hardware.raise_malloc_trim_threshold()
        self.settings, self.data, self.seed, self.device = settings, data, seed, torch.device(device)
        self.history: list[Epoch] = []
        self._epoch = 0
        self._train_metrics: Metrics = {}
        self._train_items, self._validation_items = self._load_items(data.train), self._load_items(data.validation)
        self._data_device = self._train_items.device if isinstance(self._train_items, Tensor) else torch.device("cpu")
        mean_item = torch.from_numpy(data.mean_item)
        self._labels = as_tensor(data.labels["train"]).to(self._data_device) if settings.conditional else None
        classes = data.classes if settings.conditional else []
        module = Autoencoder(
            settings, data.schema, class_count=len(classes), network=network, seed=seed, mean_item=mean_item
        ).to(device)
        self.dtype = hardware.select_compute_dtype(settings, self.device, data.schema.modality.spatial_axis_count)
        self._step = TrainingStep(module, self.dtype, loss)
        self.model = Vae(module, data.schema, classes=classes).eval().requires_grad_(False)
        self._baseline_nll = (
            None if self.model.likelihood.max_bits_per_dim else compute_baseline_nll(self.model, data, data.train)
        )

    def _load_items(self, items: Items) -> Tensor | SparseRows:
        """Move `items` to the device. If they are sparse or do not fit, they stay memory-mapped and load per batch."""
        if isinstance(items, SparseRows):
            return items
        return as_tensor(items).to(self.device if hardware.fits_in_gpu_memory(items.nbytes, self.device) else "cpu")

    def run_epoch(self) -> Epoch:
        """Train for one epoch, and evaluate the model on the validation split.

        Returns:
            The metrics and the duration of the epoch. The result is also appended to `history`.
        """
        start_time = time.perf_counter()
        train_loss = self.train_epoch()
        validation_metrics, kl_by_latent = evaluate_elbo(self.model, self._validation_items)
        epoch = Epoch(
            metrics={"train_loss": train_loss} | self._train_metrics | validation_metrics,
            seconds=time.perf_counter() - start_time,
            device=self.device.type,
            precision=str(self.dtype).removeprefix("torch."),
            threads=torch.get_num_threads(),
            kl_by_latent=kl_by_latent,
        )
        self.history.append(epoch)
        return epoch

    @hardware.flush_denormals()
    @torch.enable_grad()
    def train_epoch(self) -> float:
        """Train for one epoch without validation, and return the mean training loss."""
        self._epoch += 1
        # The RNG state is derived from the seed and the epoch, so a checkpoint stores none and resumes on any device.
        batch_seed, dropout_seed = np.random.SeedSequence([self.seed, self._epoch]).generate_state(2).tolist()
        generator = torch.Generator(self.device).manual_seed(batch_seed)
        totals = torch.zeros(1, dtype=torch.float64, device=self.device)
        batches = self._sample_batch_indices(generator)
        with temporary_seed(dropout_seed, str(self.device)):
            for batch_number, indices in enumerate(batches, start=1):
                beta = self._compute_beta(self._epoch - 1 + batch_number / len(batches))
                terms = self._step.train_step(self._load_batch(indices, generator), beta)
                totals = totals.add(terms, alpha=len(indices))
        self._step.sync_eval_model(self.model.module)
        self.model.clear_post_hoc_estimators()
        if self.settings.average_weights:
            recompute_batch_norm_statistics(self.model.module, self._train_items)
        means = zip(self._step.term_names, (totals / len(self._train_items)).tolist(), strict=True)
        self._train_metrics = {f"train_{name}": mean for name, mean in means}
        return self._train_metrics["train_loss"]

    def _sample_batch_indices(self, generator: torch.Generator) -> list[Tensor]:
        order = torch.randperm(len(self._train_items), generator=generator, device=self.device).to(self._data_device)
        is_batch_size_doubled = 0 < int(self.settings.double_batch_after) <= self._step.global_step
        batches = list(order.split(int(self.settings.batch_size) * (2 if is_batch_size_doubled else 1)))
        if len(batches[-1]) == 1 and get_batch_norm_layers(self.model):  # BatchNorm needs at least two items
            batches[-2:] = [torch.cat(batches[-2:])]
        return batches

    def _load_batch(self, indices: Tensor, generator: torch.Generator) -> Batch:
        """Fill the step's input buffers with the preprocessed training items at `indices`, and with new noise."""
        batch = self._step.get_batch_buffers(len(indices))
        items = self._train_items
        selected = items.index_select(0, indices) if isinstance(items, Tensor) else as_tensor(items[indices])
        augmented = augment_images(selected.to(self.device), self.settings.augment, generator)
        as_floats(augmented, self.data.schema.transform, out=batch.x)
        batch.noise.normal_(generator=generator)
        if self._labels is not None:
            batch.labels.copy_(self._labels.index_select(0, indices))
        if self.settings.binarise:
            batch.x.copy_(binarize_pixels(batch.x, generator))
        return batch

    def _compute_beta(self, elapsed_epochs: float) -> float:
        """Return the KL weight of the next step: `beta` plus the decaying `extra_beta`, scaled by the KL warmup."""
        warmup_epochs = self.settings.kl_warmup_epochs
        extra_beta = self.settings.extra_beta * max(0, 1 - self._step.global_step / self.settings.extra_beta_steps)
        return (self.settings.beta + extra_beta) * (min(1, elapsed_epochs / warmup_epochs) if warmup_epochs else 1)

    def has_diverged(self, metrics: Metrics) -> bool:
        """Return True if a metric is not finite, or the reconstruction NLL is clearly worse than a trivial model's."""
        if not all(map(math.isfinite, metrics.values())):
            return True
        is_warming_up = self._step.global_step < int(self.settings.warmup_steps)
        tolerance = 2 if is_warming_up else 1  # an untrained model can be slightly worse than the trivial one
        if max_bits_per_dim := self.model.likelihood.max_bits_per_dim:
            return to_bits_per_dim(metrics[RECON.name], self.model) > tolerance * max_bits_per_dim
        # With unbounded values, a few validation outliers can have any NLL, so the training NLL must be high too.
        reconstruction_nll = min(metrics[RECON.name], metrics.get("train_recon", math.inf))
        return reconstruction_nll > tolerance * (2 * abs(self._baseline_nll or 0) + 1)

    def fitted_model(self) -> Vae:
        """Prepare the current model for `Vae.sample` and `Vae.scores`.

        This fits a latent sampler, which needs no gradient steps, and computes the validation scores that define the
        percentiles. The next epoch discards both.

        Returns:
            `model`. It is not a copy, so further training changes it.
        """
        return self.model.fit_post_hoc_estimators(self.data)

    def create_model_checkpoint(self) -> Checkpoint:
        """Return a checkpoint with a copy of the current model, without the optimizer state."""
        return Checkpoint.from_model(self.model, self._get_metadata())

    def create_training_state(self) -> Checkpoint:
        """Return a checkpoint from which training can resume. Its tensors may share memory with the trainer."""
        metadata = self._get_metadata() | {"step": self._step.global_step}
        return Checkpoint.from_model(self.model, metadata, self._step.get_state())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the model, the optimizer state and the history, for `restore`. `vae.load` can read the file too.

        Args:
            path: The safetensors file to create or replace.

        Raises:
            WriteError: If the file cannot be written.
        """
        self.create_training_state().write(Path(path))

    @staticmethod
    def restore(
        path: str | os.PathLike[str],
        data: Data,
        device: str = "cpu",
        network: UserFunction | None = None,
        loss: UserFunction | None = None,
    ) -> "Trainer":
        """Create a trainer from a saved training state.

        Args:
            path: A file that `save` wrote.
            data: The data that it was trained on.
            device: The torch device, which may differ from the original one.
            network: For a custom network, its function or `module:function`.
            loss: For a custom loss, its function or `module:function`.

        Returns:
            A trainer that continues exactly where the saved one stopped.

        Raises:
            CheckpointError: If the file is unreadable, has no training state, or was trained on other data.
            InputError: If a custom `network` or `loss` is required but is None.
        """
        return Trainer.from_state(Checkpoint.read(Path(path)), str(path), data, device, network, loss)

    @staticmethod
    def from_state(
        state: Checkpoint, name: str, data: Data, device: str, network: UserFunction | None, loss: UserFunction | None
    ) -> "Trainer":
        """Create a trainer from a loaded checkpoint, like `restore`. `name` identifies `state` in error messages."""
        metadata = state.metadata
        if "step" not in metadata:
            raise CheckpointError(f"cannot resume from {name}: it contains only a model, and no training state")
        if state.data_fingerprint != data.fingerprint:
            raise CheckpointError(
                f"{name} was trained on different {data.schema.modality.plural} than {data.name} now contains"
            )
        settings = state.parse_settings(network)
        if settings.conditional and metadata["labels"] != data.labels_fingerprint:
            raise CheckpointError(f"{name} was trained on different labels than {data.name} now contains")
        if settings.loss not in LOSSES and loss is None:  # the file is untrusted, so never import the code it names
            raise InputError(
                f"{name} was trained with the custom loss {settings.loss}. "
                f'If you trust that code, pass loss="{settings.loss}"'
            )
        trainer = Trainer(settings, data, metadata["seed"], device, network, loss)
        trainer.history, trainer._epoch = [Epoch(**epoch) for epoch in metadata["history"]], state.epoch
        trainer.model = state.load_into(trainer.model.module)
        if state.schema.preprocessing == PreprocessingConfig():  # an older checkpoint has no preprocessing config
            trainer.model = trainer.model.with_preprocessing(data.preprocessing)
        trainer._step.load_state(state.tensors, metadata["step"])
        return trainer

    def _get_metadata(self) -> dict[str, object]:
        metadata = {"epoch": self._epoch, "data": self.data.fingerprint, "history": list(map(vars, self.history))}
        return metadata | ({"labels": self.data.labels_fingerprint} if self.settings.conditional else {})
