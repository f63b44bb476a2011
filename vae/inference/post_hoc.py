"""Estimators that are fitted to a trained model without gradient steps: samplers, and calibration scores."""

import numpy as np
import torch
from torch import Tensor

from vae.data.dataset import Data
from vae.data.sparse import Items
from vae.errors import InputError
from vae.inference.batches import compute_posteriors, subsample_evenly
from vae.inference.scoring import score_stored_items
from vae.model.autoencoder import Autoencoder
from vae.model.posterior import Posterior
from vae.samplers.flow import FlowSampler
from vae.samplers.gaussian_mixture import GaussianMixtureSampler

Sampler = GaussianMixtureSampler | FlowSampler

_MAX_SAMPLER_ITEMS = 3000
_MAX_TOTAL_CLASS_ITEMS, _MIN_ITEMS_PER_CLASS = 10_000, 30
_MAX_CALIBRATION_ITEMS = 1000


def fit_sampler(module: Autoencoder, items: Items | Tensor) -> Sampler | None:
    """Fit a sampler to the latents of the training `items`. Return None if no latent is active."""
    posterior = compute_posteriors(module, subsample_evenly(items, _MAX_SAMPLER_ITEMS))
    return _fit_to_posterior(posterior, posterior.mu.var(0, correction=0))


def fit_class_samplers(module: Autoencoder, data: Data) -> dict[str, Sampler | None]:
    """Fit a sampler to the latents of each class.

    Args:
        module: The trained autoencoder.
        data: The data that it was trained on.

    Returns:
        The samplers by class name.

    Raises:
        InputError: If the training items have no labels.
    """
    if "train" not in data.labels:
        raise InputError(f"sampling by class requires labels, but {data.name} has none; set data.labels")
    labels = data.labels["train"]
    max_count = max(_MIN_ITEMS_PER_CLASS, _MAX_TOTAL_CLASS_ITEMS // len(data.classes))
    class_posteriors = {
        data.classes[label]: compute_posteriors(
            module, data.train[subsample_evenly(np.flatnonzero(labels == label), max_count)]
        )
        for label in np.unique(labels)
    }
    variances = torch.cat([posterior.mu for posterior in class_posteriors.values()]).var(0, correction=0)
    return {name: _fit_to_posterior(posterior, variances) for name, posterior in class_posteriors.items()}


def compute_calibration_scores(module: Autoencoder, items: Items | Tensor) -> Tensor:
    """Return the sorted -ELBOs of a subset of the validation `items`, which define the percentiles."""
    return score_stored_items(module, subsample_evenly(items, _MAX_CALIBRATION_ITEMS)).sort().values


def _fit_to_posterior(posterior: Posterior, variances: Tensor) -> Sampler | None:
    """Fit a Gaussian mixture if the `variances` of the posterior means allow it, and otherwise one Gaussian."""
    if GaussianMixtureSampler.can_fit(variances):
        return GaussianMixtureSampler.fit(*posterior, variances)
    return FlowSampler.fit(posterior)
