"""The interface of a prior."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from vae.model.posterior import Posterior


class Prior(nn.Module, ABC):
    """The distribution p(z). Its parameters, if any, are trained with the networks.

    During training the parameters can be bfloat16 while the latents are float32, so cast them with `.float()`.

    Args:
        z_dim: The number of latent dimensions.
    """

    def __init__(self, z_dim: int) -> None:
        super().__init__()
        self.z_dim = z_dim

    @abstractmethod
    def log_prob(self, z: Tensor) -> Tensor:
        """Compute the log density.

        Args:
            z: The latents (..., z_dim).

        Returns:
            log p(z), of shape (...).
        """

    @abstractmethod
    def kl(self, posterior: Posterior, z: Tensor) -> Tensor:
        """Compute KL(q(z | x) || p(z)), split by latent dimension.

        Args:
            posterior: The posteriors of N items.
            z: One sample (N, z_dim) of `posterior`, for a Monte Carlo estimate if the KL has no closed form.

        Returns:
            The KL of each item and latent (N, z_dim), in nats.
        """

    @abstractmethod
    def sample(self, noise: Tensor, generator: torch.Generator | None) -> Tensor:
        """Transform noise into samples of the prior.

        Args:
            noise: Standard normal noise (N, z_dim).
            generator: A CPU generator for any additional randomness, or None for the global generator.

        Returns:
            The latents (N, z_dim).
        """

    @abstractmethod
    def unstandardize(self, standardized: Tensor) -> Tensor:
        """Map standard scores to latents. Latent traversals and manifold plots use this.

        Args:
            standardized: Offsets (..., z_dim) from the prior's mean, in standard deviations of each latent.

        Returns:
            The latents (..., z_dim).
        """
