"""The beta-VAE loss (Higgins et al. 2017)."""

from torch import Tensor

from vae.model.autoencoder import Autoencoder
from vae.model.losses.base import LossValue
from vae.model.posterior import Posterior


def compute_beta_loss(model: Autoencoder, x: Tensor, posterior: Posterior, noise: Tensor, beta: Tensor) -> LossValue:
    """Return reconstruction loss + beta x KL, with the mean KL of each latent clamped to at least `free_bits`."""
    reconstruction_nll, kl_by_latent = model.elbo_terms(x, posterior, noise)
    free_bits = model.settings.free_bits
    kl = (kl_by_latent.clamp(min=free_bits) if free_bits else kl_by_latent).sum()
    return LossValue(reconstruction_nll.addcmul(beta, kl), {"recon": reconstruction_nll, "kl": kl})
