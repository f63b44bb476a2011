"""The approximate posterior q(z | x)."""

import math
from typing import NamedTuple

from torch import Tensor

LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2
ACTIVE_VARIANCE_THRESHOLD = 0.01  # a latent is active if the variance of its mean across items is above this


class Posterior(NamedTuple):
    """A diagonal Gaussian over the latents of each item."""

    mu: Tensor
    """The means, of shape (N, z_dim)."""
    logvar: Tensor
    """The log variances, of shape (N, z_dim)."""

    def draw(self, noise: Tensor) -> Tensor:
        """Sample latents with the reparameterization trick.

        Args:
            noise: Standard normal noise with the shape of `mu`.

        Returns:
            `mu + exp(logvar / 2) * noise`, which is differentiable in `mu` and `logvar`.
        """
        return self.mu.addcmul((self.logvar / 2).exp(), noise)

    def log_prob_from_noise(self, noise: Tensor) -> Tensor:
        """Return log q(z | x) at `z = draw(noise)`, summed over the latents."""
        return -((noise * noise + self.logvar) / 2 + LOG_SQRT_TWO_PI).sum(-1)
