"""The importance-weighted autoencoder (IWAE) loss (Burda et al. 2016, arXiv:1509.00519)."""

import math

import torch
from torch import Tensor

from vae.model.autoencoder import Autoencoder
from vae.model.losses.base import LossValue
from vae.model.posterior import Posterior


def compute_iwae_loss(model: Autoencoder, x: Tensor, posterior: Posterior, noise: Tensor, beta: Tensor) -> LossValue:
    """Return the importance-weighted bound with K = `iwae_draws`. With K = 1 its expectation is the beta-VAE loss."""
    sample_count = model.settings.iwae_draws
    noise = torch.stack([noise, *(torch.randn_like(noise) for _ in range(sample_count - 1))], dim=1)  # (N, K, z_dim)
    reconstruction_nll, log_density_ratio = model.compute_log_weight_terms(x, posterior, noise)  # (N, K)
    log_weights = -reconstruction_nll - beta * log_density_ratio
    bound = math.log(sample_count) - log_weights.logsumexp(1)
    return LossValue(bound.mean(), {"recon": reconstruction_nll.mean(), "kl": log_density_ratio.mean()})
