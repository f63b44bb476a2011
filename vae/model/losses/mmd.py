"""The InfoVAE loss, which matches the aggregate posterior to the prior (Zhao et al. 2019, arXiv:1706.02262).

The paper's 1 - alpha is `beta`, and its alpha + lambda - 1 is `mmd_weight`.
"""

import torch
from torch import Tensor

from vae.model.autoencoder import Autoencoder
from vae.model.losses.base import LossValue
from vae.model.losses.beta import compute_beta_loss
from vae.model.posterior import Posterior


def compute_mmd_loss(model: Autoencoder, x: Tensor, posterior: Posterior, noise: Tensor, beta: Tensor) -> LossValue:
    """Return the beta-VAE loss plus `mmd_weight` times the squared MMD between posterior and prior samples."""
    squared_mmd = estimate_squared_mmd(posterior.draw(noise), model.prior.sample(torch.randn_like(noise), None))
    return compute_beta_loss(model, x, posterior, noise, beta).with_term("mmd", model.settings.mmd_weight, squared_mmd)


def estimate_squared_mmd(first: Tensor, second: Tensor) -> Tensor:
    """Return the unbiased estimate for two samples (N, z_dim), with the RBF kernel exp(-|a - b|^2 / z_dim)."""
    point_count, z_dim = first.shape

    def compute_kernel(a: Tensor, b: Tensor) -> Tensor:
        return ((2 * a @ b.T - a.square().sum(1, keepdim=True) - b.square().sum(1)) / z_dim).exp()

    pair_terms = compute_kernel(first, first) + compute_kernel(second, second) - 2 * compute_kernel(first, second)
    return (pair_terms.sum() - pair_terms.diagonal().sum()) / max(1, point_count * (point_count - 1))
