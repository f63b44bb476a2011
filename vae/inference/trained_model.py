"""The trained model that `vae.train` and `vae.load` return."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, override

import numpy as np
import torch
from torch import Tensor, nn

from vae.config.resnet_layout import GridShape
from vae.config.settings import Settings
from vae.data.modality import Modality, Shape
from vae.data.preprocessing import PreprocessingConfig
from vae.data.schema import DataSchema
from vae.data.transform import FeatureTransform
from vae.errors import InputError
from vae.inference import post_hoc
from vae.inference.post_hoc import Sampler
from vae.inference.scoring import ItemScores, score_items
from vae.model.autoencoder import EVAL_BATCH_SIZE, Autoencoder
from vae.model.likelihoods.base import Likelihood
from vae.model.posterior import Posterior
from vae.model.priors.base import Prior
from vae.support.formatting import format_names

if TYPE_CHECKING:
    from pandas import DataFrame

    from vae.data.dataset import Data
    from vae.data.sparse import Items

_TABLE_ATTRIBUTES = ("columns", "obs_names", "tocsr")  # of a DataFrame, an AnnData and a sparse matrix


def _add_module_prefix(model: nn.Module, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    """Rename the keys of `Vae.state_dict` to the submodule paths, which `named_parameters` already has."""
    tensors = {key.removeprefix(prefix): state_dict.pop(key) for key in list(state_dict) if key.startswith(prefix)}
    state_dict.update({f"{prefix}module.{key.removeprefix('module.')}": tensor for key, tensor in tensors.items()})


class Vae(nn.Module):
    """A trained VAE, with the schema of its training data, its latent samplers and its validation scores.

    Items are float tensors (N, *shape), such as images (N, C, H, W) in [0, 1]. Other modalities keep their
    original units. `items_of` and `table_of` convert between a DataFrame and items. Latents are (N, z_dim).

    Args:
        module: The autoencoder. It is not copied.
        schema: The schema of the training data.
        classes: The class names of a `conditional` model.
        sampler: The distribution that replaces the prior in `sample`.
        class_samplers: A sampler for each class name.
        calibration_scores: The sorted -ELBOs of validation items.
    """

    def __init__(
        self,
        module: Autoencoder,
        schema: DataSchema,
        *,
        classes: Sequence[str] = (),
        sampler: Sampler | None = None,
        class_samplers: Mapping[str, Sampler | None] | None = None,
        calibration_scores: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.module, self.training = module, module.training
        self._schema, self._classes = schema, list(classes)
        self._sampler, self._class_samplers = sampler, dict(class_samplers or {})
        self._calibration_scores = calibration_scores
        self.register_load_state_dict_pre_hook(_add_module_prefix)  # type: ignore[no-untyped-call]

    @override
    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Return the autoencoder's state dict, whose keys have no `module.` prefix."""
        return self.module.state_dict(*args, **kwargs)

    # Encoding, decoding and scoring

    def encode(self, x: "Tensor | DataFrame") -> Posterior:
        """Compute the posterior q(z | x) of each item.

        Args:
            x: A float tensor (N, *shape). A model of rows also accepts anything that `items_of` accepts.

        Returns:
            The mean `mu` and the log variance `logvar`, each (N, z_dim).

        Raises:
            InputError: If `x` does not match the schema of the training data.
        """
        return self.module.encode(self._convert_to_items(x))

    def decode(self, z: Tensor) -> Tensor:
        """Decode latents to items.

        Args:
            z: The latents, (N, z_dim), on the model's device.

        Returns:
            The mean of p(x | z), (N, *shape). For a table, the most probable value of each cell.
        """
        return self.module.decode(z)

    def reconstruct(self, x: "Tensor | DataFrame") -> Tensor:
        """Encode each item, and decode its posterior mean.

        Args:
            x: A float tensor (N, *shape). A model of rows also accepts anything that `items_of` accepts.

        Returns:
            The reconstructions, (N, *shape).

        Raises:
            InputError: If `x` does not match the schema of the training data.
        """
        return self.decode(self.encode(x).mu)

    def score(self, x: "Tensor | DataFrame") -> Tensor:
        """Compute the negative ELBO of each item, which can serve as an anomaly score.

        Args:
            x: A float tensor (N, *shape). A model of rows also accepts anything that `items_of` accepts.

        Returns:
            The -ELBO in nats, (N,). It is `scores(x).neg_elbo`.

        Raises:
            InputError: If `x` does not match the schema of the training data.
        """
        return self.scores(x).neg_elbo

    def scores(self, x: "Tensor | DataFrame") -> ItemScores:
        """Compute the negative ELBO of each item, with its terms and its percentile. The result is deterministic.

        Args:
            x: A float tensor (N, *shape). A model of rows also accepts anything that `items_of` accepts.

        Returns:
            The -ELBO, the reconstruction NLL, the KL, and the -ELBO's percentile among the validation items.

        Raises:
            InputError: If `x` does not match the schema of the training data.
        """
        return score_items(self.module, self._convert_to_items(x), self._calibration_scores)

    def elbo_terms(self, x: Tensor, posterior: Posterior, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Estimate the two terms of -ELBO = E_q[-log p(x | z)] + KL(q(z | x) || p(z)), averaged over a batch.

        Args:
            x: A float tensor (N, *shape).
            posterior: The result of `encode(x)`.
            noise: Standard normal noise (N, z_dim), for the reparameterization.

        Returns:
            The reconstruction NLL, a scalar, and the KL of each latent dimension, (z_dim,), in nats per item.
        """
        return self.module.elbo_terms(x, posterior, noise)

    def forward(self, x: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Encode `x`, and return the two `elbo_terms` and the posterior means."""
        outputs: tuple[Tensor, Tensor, Tensor] = self.module(self._convert_to_items(x), noise)
        return outputs

    def _convert_to_items(self, x: "Tensor | DataFrame") -> Tensor:
        """Return `x` as a float tensor (N, *shape), converting tables and arrays. Raise InputError otherwise."""
        if any(hasattr(x, name) for name in _TABLE_ATTRIBUTES):
            x = self.items_of(x)
        is_normalized = self.schema.transform.is_normalized
        accepts_numpy = not (is_normalized or self.schema.modality.requires_dataframe)
        if isinstance(x, np.ndarray) and accepts_numpy:
            x = torch.tensor(x, dtype=torch.float32, device=self.device)
        if not (isinstance(x, Tensor) and x.shape[1:] == self.shape and x.is_floating_point()):
            expected = f"{' in [0, 1]' if is_normalized else ''} of shape (N, {', '.join(map(str, self.shape))})"
            details = f" of {x.dtype} {tuple(x.shape)}" if isinstance(x, Tensor | np.ndarray) else ""
            raise InputError(f"x must be a float tensor{expected}, got {type(x).__name__}{details}")
        return x

    # Sampling

    def sample(
        self, count: int, seed: int | None = None, temperature: float | None = None, label: str | int | None = None
    ) -> Tensor:
        """Generate items. The latents come from the fitted sampler, or from the prior if there is none.

        Args:
            count: The number of items to generate.
            seed: The random seed. By default torch's global generator is used.
            temperature: Sample from the prior, with its standard deviation scaled by this factor.
            label: Sample from the class with this name. It requires class samplers, which a `conditional` model has.

        Returns:
            The items, (count, *shape).

        Raises:
            InputError: If `label` is unknown, or is combined with `temperature`.
        """
        items = self.module.logit_offset.new_empty(count, *self.shape)
        chunks = self.sample_in_chunks(count, seed, temperature, label)
        for destination, chunk in zip(items.split(min(EVAL_BATCH_SIZE, self.eval_batch_size)), chunks, strict=False):
            destination.copy_(chunk)
        return items

    @torch.inference_mode()
    def sample_in_chunks(
        self, count: int, seed: int | None = None, temperature: float | None = None, label: str | int | None = None
    ) -> Iterator[Tensor]:
        """Yield the items of `sample` in batches, in bounded memory.

        For a given `seed`, the sequence of latents is independent of `count` and of the device.
        """
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        sampler = self.select_sampler(temperature, label)
        for start in range(0, count, EVAL_BATCH_SIZE):
            noise = torch.randn(EVAL_BATCH_SIZE, self.settings.z_dim, generator=generator)
            z = self.prior.sample((noise if temperature is None else noise * temperature).to(self.device), generator)
            z = sampler.sample_latents(z[: count - start], noise, generator) if sampler else z[: count - start]
            for batch in z.to(self.module.logit_offset).split(self.eval_batch_size):
                items = self.likelihood.generate(self.module.decode_params(batch), generator)
                if label is not None:
                    items = torch.from_numpy(self.schema.transform.set_label(items.cpu().numpy(), str(label))).to(items)
                yield items

    def select_sampler(self, temperature: float | None, label: str | int | None) -> Sampler | None:
        """Select the sampler for the arguments of `sample`.

        Args:
            temperature: If not None, the prior is selected.
            label: If not None, the sampler of this class is selected.

        Returns:
            The sampler, or None for the prior.

        Raises:
            InputError: If `label` is unknown, or is combined with `temperature`.
        """
        if label is None:
            return self._sampler if temperature is None else None
        if temperature is not None:
            raise InputError(
                f"label and temperature are mutually exclusive, got label={label!r} and temperature={temperature}"
            )
        if not self._class_samplers:
            raise InputError(
                f"label={label!r} requires class samplers, but this model has none; "
                "train with conditional=True, or generate from its sweep: python -m sweep.generate --label"
            )
        if str(label) not in self._class_samplers:
            raise InputError(f"unknown label {label!r}; the classes are {format_names(self._class_samplers, 20)}")
        return self._class_samplers[str(label)]

    # Tables. These modules are imported on demand, since pandas and pyarrow are slow to import.

    def items_of(self, table: "DataFrame") -> Tensor:
        """Transform a table to model inputs, with the transform that was fitted to the training data.

        Args:
            table: A DataFrame with its columns in any order, an AnnData or a sparse matrix.

        Returns:
            The items, (N, *shape), on the model's device.

        Raises:
            InputError: If `table` does not match the schema of the training data.
        """
        from vae.inference.dataframes import transform_table

        return transform_table(table, self.schema).to(self.device)

    def table_of(self, items: Tensor) -> "DataFrame":
        """Transform items back to a table. This is the inverse of `items_of`.

        Args:
            items: A tensor (N, *shape), such as the result of `sample` or `decode`.

        Returns:
            A DataFrame with the columns, dtypes and categories of the training table.

        Raises:
            InputError: If the model's items are not flat rows, for example images.
        """
        from vae.inference.dataframes import inverse_transform_items

        return inverse_transform_items(items, self.schema)

    def impute(self, table: "DataFrame") -> "DataFrame":
        """Impute the missing cells of a table.

        Args:
            table: A DataFrame with the columns of the training table.

        Returns:
            A copy of `table`, with the most likely value in each missing cell.

        Raises:
            InputError: If the model was not trained on a table, or `table` does not match the schema.
        """
        from vae.inference.imputation import impute_frame

        return impute_frame(self.module, self.schema, table)

    # Post-hoc estimators. Each `fit_` method does nothing if its estimator exists, and returns the model.

    def fit_post_hoc_estimators(self, data: "Data") -> Self:
        """Fit the sampler, the calibration scores and a `conditional` model's class samplers to the training `data`."""
        self.fit_sampler(data.train).fit_calibration_scores(data.validation)
        return self.fit_class_samplers(data) if self.settings.conditional else self

    def fit_sampler(self, items: "Items | Tensor") -> Self:
        """Fit a Gaussian or a Gaussian mixture to the latents of the training `items`."""
        # A learned prior has ten times as many components. A coarser mixture puts mass between the clusters of latents,
        # which decodes to visibly wrong rows.
        prefers_prior = self.schema.modality.is_flat and bool(list(self.prior.parameters()))
        if self._sampler is None and not prefers_prior:
            self._sampler = post_hoc.fit_sampler(self.module, items)
        return self

    def fit_calibration_scores(self, items: "Items | Tensor") -> Self:
        """Score the validation `items`, which define the percentiles of `scores`."""
        if self._calibration_scores is None:
            self._calibration_scores = post_hoc.compute_calibration_scores(self.module, items)
        return self

    def fit_class_samplers(self, data: "Data") -> Self:
        """Fit a sampler to each class of the training `data`. Raise InputError if it has no labels."""
        if not self._class_samplers:
            self._class_samplers = post_hoc.fit_class_samplers(self.module, data)
        return self

    def clear_post_hoc_estimators(self) -> None:
        """Discard the samplers and the calibration scores, which are stale once the weights change."""
        self._sampler, self._class_samplers, self._calibration_scores = None, {}, None

    def with_sampler(self, sampler: Sampler) -> "Vae":
        """Return a model that shares this one's weights, and samples from `sampler`."""
        return self._replace(self.schema, sampler)

    def with_preprocessing(self, preprocessing: PreprocessingConfig) -> "Vae":
        """Return a model that shares this one's weights, and preprocesses inference inputs with `preprocessing`."""
        return self._replace(replace(self.schema, preprocessing=preprocessing), self._sampler)

    def _replace(self, schema: DataSchema, sampler: Sampler | None) -> "Vae":
        return Vae(
            self.module,
            schema,
            classes=self._classes,
            sampler=sampler,
            class_samplers=self._class_samplers,
            calibration_scores=self._calibration_scores,
        )

    # Read-only attributes

    def __setattr__(self, name: str, value: Any) -> None:
        # nn.Module would silently register a submodule under the property's name, and the property would hide it.
        if isinstance(getattr(type(self), name, None), property):
            raise AttributeError(f"Vae.{name} is read-only")
        super().__setattr__(name, value)

    @property
    def schema(self) -> DataSchema:
        """The schema of the training data, which every input must match."""
        return self._schema

    @property
    def classes(self) -> list[str]:
        """The class names of a `conditional` model."""
        return list(self._classes)

    @property
    def sampler(self) -> Sampler | None:
        """The distribution that replaces the prior in `sample`."""
        return self._sampler

    @property
    def class_samplers(self) -> Mapping[str, Sampler | None]:
        """The sampler of each class name."""
        return MappingProxyType(self._class_samplers)

    @property
    def calibration_scores(self) -> Tensor | None:
        """The sorted -ELBOs of validation items."""
        return self._calibration_scores

    @property
    def settings(self) -> Settings:
        """The resolved settings."""
        return self.module.settings

    @property
    def shape(self) -> Shape:
        """The shape of one item."""
        return self.module.shape

    @property
    def grid(self) -> GridShape:
        """The height and width of the latent grid, which `z` stores channel by channel. (1, 1) for a flat latent."""
        return self.module.grid

    @property
    def device(self) -> torch.device:
        """The device of the weights."""
        return self.module.device

    @property
    def eval_batch_size(self) -> int:
        """The number of items to encode or decode at once."""
        return self.module.eval_batch_size

    @property
    def encoder(self) -> nn.Module:
        """The encoder network, without the input transform and offset."""
        return self.module.encoder

    @property
    def decoder(self) -> nn.Module:
        """The decoder network, without the output offset and the likelihood."""
        return self.module.decoder

    @property
    def prior(self) -> Prior:
        """The prior p(z)."""
        return self.module.prior

    @property
    def likelihood(self) -> Likelihood:
        """The likelihood p(x | z)."""
        return self.module.likelihood

    # These aliases must stay, because the code stored in logged MLflow models reads them.

    @property
    def chunk(self) -> int:
        """An alias of `eval_batch_size`."""
        return self.eval_batch_size

    @property
    def kind(self) -> Modality:
        """An alias of `schema.modality`."""
        return self.schema.modality

    @property
    def units(self) -> FeatureTransform | None:
        """An alias of `schema.transform`, but None for pixels."""
        return None if self.schema.transform.is_normalized else self.schema.transform
