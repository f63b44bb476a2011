"""The beta-TCVAE loss, which penalizes the dependence between latents (Chen et al. 2018, arXiv:1802.04942).

The total correlation is one of the three terms of the KL. With `beta` at 1, the paper's beta is 1 + `tc_weight`.
"""

import math

import torch
from torch import Tensor

from vae.model.autoencoder import Autoencoder
from vae.model.losses.base import LossValue
from vae.model.losses.beta import compute_beta_loss
from vae.model.posterior import Posterior

_MAX_GROUP_SIZE = 64  # the cost is quadratic in the group size
_MIN_LOG_DENSITY = -60.0  # exp is slow where it underflows


def compute_tc_loss(model: Autoencoder, x: Tensor, posterior: Posterior, noise: Tensor, beta: Tensor) -> LossValue:
    """Return the beta-VAE loss plus `tc_weight` times the total correlation of the latents."""
    tc = estimate_total_correlation(posterior, posterior.draw(noise))
    return compute_beta_loss(model, x, posterior, noise, beta).with_term("tc", model.settings.tc_weight, tc)


def estimate_total_correlation(posterior: Posterior, z: Tensor) -> Tensor:
    """Estimate E[log q(z) - sum_j log q(z_j)] from one sample `z` (N, D) of each posterior.

    The batch is split into G groups of M items, and each group approximates q(z) by the mean of its posteriors.
    """
    group_count = math.ceil(len(z) / _MAX_GROUP_SIZE)
    group_size = len(z) // group_count
    z, mu, logvar = (
        tensor[: group_count * group_size].unflatten(0, (group_count, group_size)).mT for tensor in (z, *posterior)
    )  # (G, D, M)
    inverse_std = (-logvar / 2).exp()
    standardized = (z[..., None] - mu[:, :, None]) * inverse_std[:, :, None]  # (G, D, M samples, M posteriors)
    # log q(z_j | x), without the constant log(2 pi) / 2, which cancels
    log_densities = torch.addcmul(-logvar[:, :, None] / 2, standardized, standardized, value=-0.5)
    log_joint = log_densities.sum(1).logsumexp(-1) - math.log(group_size)  # (G, M)
    log_marginals = log_densities.clamp(min=_MIN_LOG_DENSITY).exp().mean(-1).log()  # (G, D, M)
    return (log_joint - log_marginals.sum(1)).mean()
